/* query.c: `twinroll skills query`. It runs training's retrieval with the embedder alone. */
#include "engine/cluster/devices.h"
#include "engine/model/embedder.h"
#include "skillbank/d2skill/bank.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/d2skill/d2skill.h"
#include "skillbank/d2skill/retrieval.h"
#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/print.h"
#include "tools/twinroll/skills/source.h"

/* What retrieval made of each skill */

/* Both take the task pool's query and perhaps the step pool's, answered and explained. */

enum { N_NEAR_MISSES = 3 }; /* for each rule */

static const char *const VERDICTS[] = {[VERDICT_RETRIEVED] = "retrieved",
                                       [VERDICT_TOP_K] = "top_k",
                                       [VERDICT_CANDIDATES] = "candidates",
                                       [VERDICT_THRESHOLD] = "threshold",
                                       [VERDICT_TOPIC] = "topic"};

/* A new string, or NULL. */
static char *render_hints(const Queries *queries, const Bank *bank) {
    return hints_render(bank, &queries->items[POOL_TASK].ids,
                        queries->n > POOL_STEP ? &queries->items[POOL_STEP].ids : &(Strings){0});
}

static void print_rules(const Source *source) {
    const Settings *settings = &source->settings;
    print_field("Bank", "%s, with %s", source->file,
                source->run_dir ? "its run's settings" : "the default settings");
    print_field("Embedder", "%s", settings->engine.embedder);
    print_field("Rules",
                "threshold: a cosine of at least %g; candidates: the nearest %d; top_k: "
                "the best %d by score",
                settings->method.skills.min_similarity, settings->method.skills.candidates,
                settings->method.skills.top_k);
    double alpha = retrieval_similarity_weight(&settings->method.skills);
    print_field("Score", "%g (cosine + 1) / 2 + %g (utility + bonus)", alpha, 1 - alpha);
}

static void add_row(Table *table, const Match *match, const SkillPool *pool,
                    const Settings *settings) {
    const Skill *skill = &pool->skills.items[match->index];
    char *line = advice_line(&skill->advice);
    table_add(table, "%s", skill->id);
    table_add(table, "%.4f", match->cosine);
    table_add(table, "%.3f", skill->utility);
    table_add(table, "%.3f", pool_bonus(pool, skill, settings->method.skills.ucb));
    table_add(table, "%.4f", match->score);
    table_add(table, "%s%s",
              match->verdict == VERDICT_RETRIEVED ? "" : "cut: ", VERDICTS[match->verdict]);
    table_add(table, "%s", line);
    free(line);
}

static void print_query(const Query *query, const Source *source, size_t max_misses) {
    print_line("%s pool: %zu of %zu skill(s) retrieved", pool_name(query->pool), query->ids.n,
               query->explanation.n);
    if (query->explanation.n == 0) return;
    Table table = {.alignments = "lrrrrll"};
    table_add_titles(
        &table, (const char *[]){"id", "cosine", "utility", "bonus", "score", "verdict", "skill"});
    size_t counts[COUNT_OF(VERDICTS)] = {0};
    for (size_t i = 0; i < query->explanation.n; i++) {
        const Match *match = &query->explanation.items[i];
        if (counts[match->verdict]++ < max_misses || match->verdict == VERDICT_RETRIEVED)
            add_row(&table, match, &source->bank.pools[query->pool], &source->settings);
    }
    table_print(&table);
    for (size_t v = VERDICT_TOP_K; v < COUNT_OF(VERDICTS); v++)
        if (counts[v] > max_misses)
            print_line("  and %zu more cut by %s", counts[v] - max_misses, VERDICTS[v]);
}

/* Unless it prints `all`, only the nearest few that each rule cut. */
static void explanation_print(const Queries *queries, const Source *source, bool all) {
    print_rules(source);
    for (size_t q = 0; q < N_POOLS; q++) {
        print_gap();
        if (q < queries->n)
            print_query(&queries->items[q], source, all ? SIZE_MAX : N_NEAR_MISSES);
        else
            print_line("step pool: not searched without --observation");
    }
    char *hints = render_hints(queries, &source->bank);
    print_gap();
    print_field("Prompt", "%s", hints ? hints : "(no hints)");
    free(hints);
}

static cJSON *match_to_json(const Match *match, PoolKind kind, const Source *source) {
    const SkillPool *pool = &source->bank.pools[kind];
    Card card = card_of(&source->bank, kind, &pool->skills.items[match->index]);
    cJSON *json = card_to_json(&card);
    cJSON_AddNumberToObject(json, "cosine", match->cosine);
    cJSON_AddNumberToObject(json, "bonus",
                            pool_bonus(pool, card.skill, source->settings.method.skills.ucb));
    cJSON_AddNumberToObject(json, "score", match->score);
    cJSON_AddStringToObject(json, "verdict", VERDICTS[match->verdict]);
    return json;
}

static void explanation_print_json(const Queries *queries, const Source *source) {
    cJSON *json = cJSON_CreateObject();
    char *hints = render_hints(queries, &source->bank);
    cJSON_AddStringToObject(json, "hints", hints ? hints : "");
    free(hints);
    for (const Query *query = queries->items; query < queries->items + queries->n; query++) {
        cJSON *matches = cJSON_AddArrayToObject(json, POOL_MEMBERS[query->pool]);
        for (size_t i = 0; i < query->explanation.n; i++)
            cJSON_AddItemToArray(matches,
                                 match_to_json(&query->explanation.items[i], query->pool, source));
    }
    print_json(json);
}

/* The action */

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
