#include "engine/train/episode_log.h"

static cJSON *turn_to_json(const Turn *turn, const Tokenizer *tokenizer) {
    Text prompt = {0};
    text_add(&prompt, "");
    tokenizer_decode(tokenizer, &prompt, turn->prompt.items, turn->prompt.n);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "observation", turn->observation);
    cJSON_AddStringToObject(json, "prompt", prompt.items);
    cJSON_AddStringToObject(json, "response", turn->response);
    cJSON_AddStringToObject(json, "action", turn->action);
    cJSON_AddBoolToObject(json, "valid", turn->valid);
    cJSON_AddItemToObject(json, "step_skills", json_from_strings(&turn->step_skills));
    cJSON_AddNumberToObject(json, "advantage", turn->advantage);
    VEC_FREE(&prompt);
    return json;
}

static void add_episode(cJSON *json, const Episode *episode, const Tokenizer *tokenizer) {
    cJSON_AddStringToObject(json, "task", episode->task ? episode->task : "");
    cJSON_AddStringToObject(json, "arm", episode->arm == ARM_SKILL ? "skill" : "baseline");
    cJSON_AddBoolToObject(json, "success", episode->success);
    cJSON_AddNumberToObject(json, "reward", episode->reward);
    cJSON_AddNumberToObject(json, "intrinsic", episode->intrinsic);
    cJSON_AddItemToObject(json, "task_skills", json_from_strings(&episode->task_skills));
    if (episode->error) cJSON_AddStringToObject(json, "error", episode->error);
    cJSON *turns = cJSON_AddArrayToObject(json, "turns");
    for (size_t t = 0; t < episode->turns.n; t++)
        cJSON_AddItemToArray(turns, turn_to_json(&episode->turns.items[t], tokenizer));
}

void episode_log_add(Text *lines, const Groups *groups, const Tokenizer *tokenizer) {
    for (size_t g = 0; g < groups->n; g++) {
        const Group *group = &groups->items[g];
        for (int e = 0; e < group->n_episodes; e++) {
            cJSON *json = cJSON_CreateObject();
            cJSON_AddNumberToObject(json, "group", (double)group->index);
            cJSON_AddNumberToObject(json, "rollout", e);
            cJSON_AddStringToObject(json, "task_id", group->task_id);
            add_episode(json, &group->episodes[e], tokenizer);
            json_add_line(lines, json);
            cJSON_Delete(json);
        }
    }
}
