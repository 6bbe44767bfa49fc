#include "skillbank/reflectors/prompt_variables.h"

#include "engine/base/string_map.h"

enum { LEAST_TASK_CHARACTERS = 200, MAX_ADMISSIBLE_CHARACTERS = 100 };

static const char *const QUESTION_NAMES[N_QUESTIONS] = {[QUESTION_REVIEW] = "review",
                                                        [QUESTION_TASK_LABELS] = "task_labels",
                                                        [QUESTION_STEP] = "step",
                                                        [QUESTION_STEP_LABELS] = "step_labels"};

static cJSON *excerpt_to_json(const char *string, size_t n_characters) {
    Text text = {0};
    excerpt_add(&text, string, n_characters);
    AUTO_FREE char *line = text_take(&text);
    return cJSON_CreateString(line);
}

static void add_excerpt(cJSON *object, const char *name, const char *string, size_t n_characters) {
    cJSON_AddItemToObject(object, name, excerpt_to_json(string, n_characters));
}

/* In the order in which they get a place. Most of a long list is the same on every turn, and the
 * new actions are those that the situation offers. */
typedef enum { ACTION_TAKEN, ACTION_NEW, ACTION_OLD, N_PRIORITIES } ActionPriority;

/* A new array that marks up to `limit` of the turn's admissible actions. */
static bool *choose_admissible(const Transcript *transcript, size_t turn, size_t limit) {
    const Strings *actions = transcript->admissible.items[turn];
    const Strings *earlier = turn ? transcript->admissible.items[turn - 1] : &(Strings){0};
    AUTO(string_map_free) StringMap old = {0};
    for (size_t i = 0; limit && i < earlier->n; i++)
        string_map_put(&old, earlier->items[i], strlen(earlier->items[i]), 0);
    bool *is_chosen = NEW_ARRAY(bool, actions->n);
    for (ActionPriority wanted = 0; wanted < N_PRIORITIES; wanted++) {
        for (size_t i = 0; limit && i < actions->n; i++) {
            const char *action = actions->items[i];
            ActionPriority priority =
                strcasecmp(action, transcript->actions.items[turn]) == 0 ? ACTION_TAKEN
                : string_map_get(&old, action, strlen(action)) < 0       ? ACTION_NEW
                                                                         : ACTION_OLD;
            if (priority != wanted) continue;
            is_chosen[i] = true;
            limit--;
        }
    }
    return is_chosen;
}

static void add_admissible(cJSON *json, const Transcript *transcript, size_t turn, size_t limit) {
    const Strings *actions = transcript->admissible.items[turn];
    AUTO_FREE bool *is_chosen = choose_admissible(transcript, turn, limit);
    cJSON *list = cJSON_AddArrayToObject(json, "admissible");
    for (size_t i = 0; i < actions->n; i++)
        if (is_chosen[i])
            cJSON_AddItemToArray(list,
                                 excerpt_to_json(actions->items[i], MAX_ADMISSIBLE_CHARACTERS));
    cJSON_AddNumberToObject(json, "unlisted", (double)(actions->n - MIN(actions->n, limit)));
}

/* A difference of scores may be 0.30000000000000004. */
static double round_reward(double reward) {
    AUTO_FREE char *digits = text_format("%.6g", reward);
    return strtod(digits, NULL);
}

/* Its first `end` turns. */
static cJSON *transcript_to_json(const Transcript *transcript, size_t end,
                                 TranscriptDetail detail) {
    cJSON *json = cJSON_CreateObject(), *turns = cJSON_AddArrayToObject(json, "turns");
    for (size_t t = end - MIN(end, detail.n_turns); t < end; t++) {
        cJSON *turn = json_add_object(turns);
        cJSON_AddNumberToObject(turn, "number", (double)t + 1);
        add_excerpt(turn, "observation", transcript->observations.items[t], detail.n_characters);
        add_admissible(turn, transcript, t, detail.n_admissible);
        add_excerpt(turn, "action", transcript->actions.items[t], detail.n_characters);
        cJSON_AddNumberToObject(turn, "reward", round_reward(transcript->rewards.items[t]));
    }
    add_excerpt(json, "last_observation", transcript->observations.items[end], detail.n_characters);
    cJSON_AddBoolToObject(json, "out_of_turns", transcript->out_of_turns);
    return json;
}

cJSON *prompt_variables(const Question *question, TranscriptDetail detail) {
    const RolloutPair *pair = question->pair;
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "question", QUESTION_NAMES[question->kind]);
    add_excerpt(json, "instructions", pair->instructions, detail.n_instruction_characters);
    add_excerpt(json, "task", pair->task, MAX(detail.n_characters, LEAST_TASK_CHARACTERS));
    size_t end = question->kind >= QUESTION_STEP ? (size_t)question->wrong_turn + 1
                                                 : pair->failure.actions.n;
    cJSON_AddItemToObject(json, "failure", transcript_to_json(&pair->failure, end, detail));
    size_t n_turns = pair->success.actions.n;
    cJSON_AddItemToObject(json, "success",
                          n_turns ? transcript_to_json(&pair->success, n_turns, detail)
                                  : cJSON_CreateNull());
    if (question->advice) add_excerpt(json, "advice", question->advice, detail.n_characters);
    return json;
}
