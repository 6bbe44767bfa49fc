#include "skillbank/empo2/tip_writer.h"

#include "engine/base/rng.h"
#include "skillbank/empo2/tip_store.h"
#include "skillbank/fitting.h"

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
} Desk;

static double score_of(const Episode *episode) {
    return episode->has_score ? episode->score : episode->reward;
}

static void write_question(Text *message, const void *subject, Detail detail) {
    const Episode *episode = subject;
    Transcript transcript = transcript_of(episode);
    text_addf(message, "%s\nTask: %s\n", REQUEST, episode->task);
    transcript_write(message, &transcript, detail);
    text_addf(message, "%s, score %.4g.",
              episode->success           ? "Won"
              : episode->out_of_turns    ? "Out of turns"
              : episode->success_unknown ? "Ended"
                                         : "Lost",
              score_of(episode));
    transcript_free(&transcript);
}

static void add_question(Desk *desk, cJSON *tip, const Episode *episode, uint64_t key) {
    Fitting fitting = {.write = write_question,
                       .subject = episode,
                       .n_turns = episode->turns.n,
                       .begun = (const char *[]){BEGUN, NULL},
                       .max_tokens = desk->options->max_tokens};
    char *message = fitting_write(&(Detail){0}, &fitting, desk->client);
    if (!message) return;
    VEC_PUSH(&desk->messages, message);
    VEC_PUSH(&desk->questions, (ChatRequest){.message = message, .begun = BEGUN, .key = key});
    VEC_PUSH(&desk->tips, tip);
}

static cJSON *prepare_tips(Desk *desk, const Group *group, int step) {
    cJSON *tips = cJSON_CreateArray();
    uint64_t key = rng_derive(rng_derive_text(group->key, "tips"), (uint64_t)step);
    for (int e = 0; e < group->n_episodes; e++) {
        const Episode *episode = &group->episodes[e];
        if (episode->error) continue;
        cJSON *tip = cJSON_CreateObject();
        cJSON_AddItemToArray(tips, tip);
        char *situation = retrieval_key(episode->task, episode->last_observation);
        cJSON_AddStringToObject(tip, "buffer", buffer_name(episode, desk->options));
        cJSON_AddStringToObject(tip, "key", situation);
        cJSON_AddNumberToObject(tip, "score", score_of(episode));
        free(situation);
        add_question(desk, tip, episode, rng_derive(key, (uint64_t)e));
    }
    return tips;
}

bool tips_write(cJSON **out, const Groups *groups, int step, ModelClient *client,
                const TipOptions *options, Error *err) {
    Desk desk = {.client = client, .options = options};
    *out = cJSON_CreateArray();
    for (size_t g = 0; g < groups->n; g++)
        cJSON_AddItemToArray(*out, prepare_tips(&desk, &groups->items[g], step));
    ChatRequestOptions sampling = {.with_adapter = true,
                                   .temperature = (float)options->temperature,
                                   .max_tokens = options->max_tokens,
                                   .stops = STOPS};
    bool ok = client->generate(client, desk.questions.items, desk.questions.n, &sampling, err);
    for (size_t i = 0; ok && i < desk.questions.n; i++) {
        char *reply = desk.questions.items[i].reply, *text = text_trim(reply, strlen(reply));
        cJSON_AddStringToObject(desk.tips.items[i], "text", text);
        free(text);
        free(reply);
    }
    strings_free(&desk.messages);
    VEC_FREE(&desk.questions);
    VEC_FREE(&desk.tips);
    if (ok) return true;
    cJSON_Delete(*out);
    *out = NULL;
    return false;
}
