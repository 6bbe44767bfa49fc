/* query.c: `twinroll skills query`. It runs training's retrieval with the embedder alone. */
#include "engine/cluster/devices.h"
#include "engine/model/embedder.h"
#include "skillbank/d2skill/d2skill.h"
#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/explanation.h"

typedef struct {
    ModelClient client; /* only `embed` */
    Device *device;
    Embedder *embedder;
} LoneEmbedder;

static bool embed(ModelClient *client, float *vectors, const char *const *texts, size_t n_texts,
                  Error *err) {
    return embedder_run(((LoneEmbedder *)client)->embedder, vectors, texts, n_texts,
                        OBSERVATION_MARK, err);
}

static bool open_embedder(LoneEmbedder *self, const Settings *settings, Error *err) {
    if (!device_open(&self->device, NULL, &settings->engine.device, err)) return false;
    if (!embedder_open(&self->embedder, self->device, settings->engine.embedder, err) ||
        !embedder_load(self->embedder, err))
        return error_wrap(err, "skills.embedder");
    self->client = (ModelClient){.embedding_width = embedder_width(self->embedder), .embed = embed};
    return true;
}

static char *repair(const char *text) { return text ? text_repair(text, strlen(text)) : NULL; }

/* Those of an episode's first turn. */
static Queries make_queries(const Inquiry *inquiry) {
    Episode episode = {.task = repair(inquiry->task), .kind = repair(inquiry->kind)};
    VEC_PUSH(&episode.turns, (Turn){.observation = repair(inquiry->observation)});
    Queries queries = {0};
    queries_add(&queries, POOL_TASK, &episode, 0);
    if (inquiry->observation) queries_add(&queries, POOL_STEP, &episode, 0);
    for (size_t q = 0; q < queries.n; q++) queries.items[q].explains = true;
    episode_free(&episode);
    return queries;
}

static bool answer(Source *source, const Inquiry *inquiry, ModelClient *client, Error *err) {
    d2skill_empty_unused_pools(&source->bank, &source->settings.method.skills);
    if (!inquiry->observation) pool_free(&source->bank.pools[POOL_STEP]); /* to embed less */
    Queries queries = make_queries(inquiry);
    EmbeddingCache cache = {.client = client, .max_bytes = EMBEDDING_CACHE_BYTES};
    bool ok =
        retrieval_answer(&queries, &source->bank, &cache, &source->settings.method.skills, err);
    if (ok && inquiry->json) explanation_print_json(&queries, source);
    if (ok && !inquiry->json) explanation_print(&queries, source, inquiry->all);
    embedding_cache_clear(&cache);
    queries_free(&queries);
    return ok;
}

int skills_query(Source *source, const Inquiry *inquiry, Error *err) {
    LoneEmbedder lone = {0};
    bool has_task = inquiry->task && *inquiry->task;
    if (!has_task) error_write(err, "skills query needs --task and the task's sentence");
    int status = !has_task || !open_embedder(&lone, &source->settings, err) ? STATUS_BAD_INPUT
                 : answer(source, inquiry, &lone.client, err)               ? STATUS_DONE
                                                                            : STATUS_FAILED;
    embedder_destroy(lone.embedder);
    if (lone.device) lone.device->close(lone.device);
    return status;
}
