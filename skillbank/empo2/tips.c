#include "skillbank/empo2/tips.h"

#include "engine/base/rng.h"
#include "skillbank/transcript.h"

/* Retrieval */

typedef struct {
    const TipBuffer *buffer; /* NULL if there are no tips to search */
    RetrievalKey key;
} TipQuery;

typedef struct {
    const Tip *tip;
    double cosine;
} TipMatch;

static int compare_matches(const void *left, const void *right) {
    const TipMatch *a = left, *b = right;
    if (a->tip->score != b->tip->score) return COMPARE(b->tip->score, a->tip->score);
    if (a->cosine != b->cosine) return COMPARE(b->cosine, a->cosine);
    return COMPARE(b->tip, a->tip);
}

static void show_tips(Turn *turn, const TipMatch *matches, size_t n_matches) {
    Text text = {0};
    text_add(&text, "Tips from earlier tries:");
    for (size_t i = 0; i < n_matches; i++) {
        const Tip *tip = matches[i].tip;
        text_addf(&text, "\n- Score %.4g: ", tip->score);
        text_add_in_line(&text, tip->text, strlen(tip->text));
        VEC_PUSH(&turn->step_skills, tip_name(tip));
    }
    turn->memory = text_take(&text);
}

static void answer(Turn *turn, const TipQuery *search, const TipStore *store) {
    const TipOptions *options = store->options;
    size_t width = (size_t)store->cache.client->embedding_width;
    AUTO_FREE VEC(TipMatch) matches = {0};
    for (size_t i = 0; i < search->buffer->tips.n; i++) {
        const Tip *tip = &search->buffer->tips.items[i];
        double cosine = key_cosine(&search->key, &tip->key, width);
        if (cosine > options->min_similarity) VEC_PUSH(&matches, (TipMatch){tip, cosine});
    }
    if (matches.n == 0) return;
    VEC_SORT(&matches, compare_matches);
    show_tips(turn, matches.items, MIN(matches.n, (size_t)options->top_k));
}

/* An episode of no known task, as `serve` has them, takes the buffer whose newest tip is nearest.
 */
static bool choose_buffer(TipBuffer **out, TipStore *store, const Episode *episode, Error *err) {
    *out = episode->task_id ? buffers_find(&store->buffers, buffer_name(episode, store->options))
                            : NULL;
    if (episode->task_id) return true;
    AUTO(key_free)
    RetrievalKey query = {.text =
                              retrieval_key(episode->task, VEC_LAST(&episode->turns).observation)};
    AUTO_FREE VEC(RetrievalKey *) keys = {0};
    VEC_PUSH(&keys, &query);
    TipBuffer *first = store->buffers.items.items, *end = first + store->buffers.items.n;
    for (TipBuffer *buffer = first; buffer < end; buffer++)
        if (buffer->tips.n) VEC_PUSH(&keys, &VEC_LAST(&buffer->tips).key);
    if (!embedding_cache_fill(&store->cache, keys.items, keys.n, err)) return false;
    double nearest = -2;
    size_t width = (size_t)store->cache.client->embedding_width;
    for (TipBuffer *buffer = first; buffer < end; buffer++) {
        double cosine =
            buffer->tips.n ? key_cosine(&query, &VEC_LAST(&buffer->tips).key, width) : -2;
        if (cosine > nearest) nearest = cosine, *out = buffer;
    }
    return true;
}

bool tip_store_recall(TipStore *store, Episode *const *episodes, size_t n_episodes, Error *err) {
    AUTO_FREE TipQuery *searches = NEW_ARRAY(TipQuery, n_episodes);
    AUTO_FREE VEC(RetrievalKey *) keys = {0};
    bool ok = true;
    for (size_t e = 0; ok && e < n_episodes; e++) {
        const Episode *episode = episodes[e];
        TipBuffer *buffer = NULL;
        ok = choose_buffer(&buffer, store, episode, err);
        if (!buffer || buffer->tips.n == 0) continue;
        searches[e] = (TipQuery){
            buffer, {.text = retrieval_key(episode->task, VEC_LAST(&episode->turns).observation)}};
        VEC_PUSH(&keys, &searches[e].key);
        for (size_t i = 0; i < buffer->tips.n; i++)
            if (!buffer->tips.items[i].key.vector) VEC_PUSH(&keys, &buffer->tips.items[i].key);
    }
    ok = ok && embedding_cache_fill(&store->cache, keys.items, keys.n, err);
    for (size_t e = 0; e < n_episodes; e++) {
        if (ok && searches[e].buffer) answer(&VEC_LAST(&episodes[e]->turns), &searches[e], store);
        key_free(&searches[e].key);
    }
    return ok;
}

/* Writing */

/* It comes first, so that all episodes share it. */
static const char REQUEST[] = "Read your try at a task. Write a tip for the next try, in one "
                              "sentence: what you found out, and how far you got.";
static const char BEGUN[] = "Tip:";
static const char *const STOPS[] = {"\n", NULL};

typedef struct {
    ModelClient *client;
    const TipOptions *options;
    Strings messages;
    VEC(ChatRequest) questions;
    VEC(cJSON *) tips; /* one for each question */
} TipRequests;

static double score_of(const Episode *episode) {
    return episode->has_score ? episode->score : episode->reward;
}

static void write_question(Text *message, const void *subject, TranscriptDetail detail) {
    const Episode *episode = subject;
    AUTO(transcript_free) Transcript transcript = transcript_of(episode);
    text_addf(message, "%s\nTask: %s\n", REQUEST, episode->task);
    transcript_write(message, &transcript, detail);
    text_addf(message, "%s, score %.4g.",
              episode->success           ? "Won"
              : episode->out_of_turns    ? "Out of turns"
              : episode->success_unknown ? "Ended"
                                         : "Lost",
              score_of(episode));
}

static void add_question(TipRequests *requests, cJSON *tip, const Episode *episode, uint64_t key) {
    PromptSpec spec = {.write = write_question,
                       .subject = episode,
                       .n_turns = episode->turns.n,
                       .begun = (const char *[]){BEGUN, NULL},
                       .max_tokens = requests->options->max_tokens};
    char *message = prompt_fit(&(TranscriptDetail){0}, &spec, requests->client);
    if (!message) return;
    VEC_PUSH(&requests->messages, message);
    VEC_PUSH(&requests->questions, (ChatRequest){.message = message, .begun = BEGUN, .key = key});
    VEC_PUSH(&requests->tips, tip);
}

static cJSON *prepare_tips(TipRequests *requests, const Group *group, int step) {
    cJSON *tips = cJSON_CreateArray();
    uint64_t key = rng_derive(rng_derive_text(group->key, "tips"), (uint64_t)step);
    for (int e = 0; e < group->n_episodes; e++) {
        const Episode *episode = &group->episodes[e];
        if (episode->error) continue;
        cJSON *tip = json_add_object(tips);
        AUTO_FREE char *situation = retrieval_key(episode->task, episode->last_observation);
        cJSON_AddStringToObject(tip, "buffer", buffer_name(episode, requests->options));
        cJSON_AddStringToObject(tip, "key", situation);
        cJSON_AddNumberToObject(tip, "score", score_of(episode));
        add_question(requests, tip, episode, rng_derive(key, (uint64_t)e));
    }
    return tips;
}

bool tips_write(cJSON **out, const Groups *groups, int step, ModelClient *client,
                const TipOptions *options, Error *err) {
    TipRequests requests = {.client = client, .options = options};
    *out = cJSON_CreateArray();
    for (size_t g = 0; g < groups->n; g++)
        cJSON_AddItemToArray(*out, prepare_tips(&requests, &groups->items[g], step));
    ChatRequestOptions sampling = {.with_adapter = true,
                                   .temperature = (float)options->temperature,
                                   .max_tokens = options->max_tokens,
                                   .stops = STOPS};
    bool ok =
        client->generate(client, requests.questions.items, requests.questions.n, &sampling, err);
    for (size_t i = 0; ok && i < requests.questions.n; i++) {
        AUTO_FREE char *reply = requests.questions.items[i].reply,
                       *text = text_trim(reply, strlen(reply));
        cJSON_AddStringToObject(requests.tips.items[i], "text", text);
    }
    strings_free(&requests.messages);
    VEC_FREE(&requests.questions);
    VEC_FREE(&requests.tips);
    if (ok) return true;
    cJSON_Delete(*out);
    *out = NULL;
    return false;
}
