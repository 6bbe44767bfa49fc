#include "engine/run/episode_log.h"

static cJSON *turn_to_json(const Turn *turn, const Tokenizer *tokenizer) {
    AUTO_FREE Text prompt = {0};
    text_add(&prompt, "");
    if (turn->prompt.n) tokenizer_decode(tokenizer, &prompt, turn->prompt.items, turn->prompt.n);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "observation", turn->observation);
    cJSON_AddItemToObject(json, "actions", json_from_strings(&turn->actions));
    if (turn->request) cJSON_AddItemToObject(json, "request", agent_request_to_json(turn->request));
    cJSON_AddStringToObject(json, "prompt", prompt.items);
    cJSON_AddStringToObject(json, "response", turn->response);
    cJSON_AddStringToObject(json, "action", turn->action);
    cJSON_AddBoolToObject(json, "valid", turn->valid);
    cJSON_AddNumberToObject(json, "reward", turn->reward);
    if (turn->info) cJSON_AddItemToObject(json, "info", cJSON_Duplicate(turn->info, true));
    cJSON_AddItemToObject(json, "step_skills", json_from_strings(&turn->step_skills));
    cJSON_AddNumberToObject(json, "advantage", turn->advantage);
    if (turn->unheard) cJSON_AddTrueToObject(json, "unheard");
    if (turn->distilled) cJSON_AddTrueToObject(json, "distilled");
    return json;
}

static void add_outcome(cJSON *json, const Episode *episode) {
    cJSON_AddItemToObject(json, "success",
                          episode->success_unknown ? cJSON_CreateNull()
                                                   : cJSON_CreateBool(episode->success));
    cJSON_AddNumberToObject(json, "reward", episode->reward);
    if (episode->has_score) cJSON_AddNumberToObject(json, "score", episode->score);
}

/* Of a twin, those from its fork on. */
static void add_turns(cJSON *json, const Episode *episode, const Tokenizer *tokenizer) {
    if (episode->error) cJSON_AddStringToObject(json, "error", episode->error);
    if (episode->forfeit) cJSON_AddTrueToObject(json, "forfeit");
    if (episode->last_observation)
        cJSON_AddStringToObject(json, "last_observation", episode->last_observation);
    cJSON *turns = cJSON_AddArrayToObject(json, "turns");
    for (size_t t = episode->fork.turn; t < episode->turns.n; t++)
        cJSON_AddItemToArray(turns, turn_to_json(&episode->turns.items[t], tokenizer));
}

static void add_episode(cJSON *json, const Episode *episode, const Tokenizer *tokenizer) {
    cJSON_AddStringToObject(json, "task", episode->task ? episode->task : "");
    if (episode->kind) cJSON_AddStringToObject(json, "kind", episode->kind);
    if (episode->instructions) cJSON_AddStringToObject(json, "instructions", episode->instructions);
    cJSON_AddStringToObject(json, "arm", episode->arm == ARM_SKILL ? "skill" : "baseline");
    add_outcome(json, episode);
    cJSON_AddNumberToObject(json, "intrinsic", episode->intrinsic);
    cJSON_AddItemToObject(json, "task_skills", json_from_strings(&episode->task_skills));
    add_turns(json, episode, tokenizer);
}

static void add_twin(cJSON *json, const Episode *twin, const Tokenizer *tokenizer) {
    const Fork *fork = &twin->fork;
    cJSON_AddNumberToObject(json, "turn", (double)fork->turn);
    if (fork->options.n) cJSON_AddItemToObject(json, "options", json_from_strings(&fork->options));
    if (fork->skill_id) cJSON_AddStringToObject(json, "skill", fork->skill_id);
    if (fork->dropped) cJSON_AddTrueToObject(json, "dropped");
    cJSON_AddBoolToObject(json, "won", fork->won);
    cJSON_AddBoolToObject(json, "kept", fork->kept);
    add_outcome(json, twin);
    add_turns(json, twin, tokenizer);
}

/* A twin stands in the line of the rollout that it descends from, so that a group has a line for
 * each rollout whatever the method. Twins are numbered on from the rollouts. */
static void add_twins(cJSON *json, const Group *group, const Episode *rollout,
                      const Tokenizer *tokenizer) {
    cJSON *twins = NULL;
    for (size_t t = 0; t < group->twins.n; t++) {
        const Episode *twin = group->twins.items[t], *root = twin;
        while (root->fork.parent) root = root->fork.parent;
        if (root != rollout) continue;
        if (!twins) twins = cJSON_AddArrayToObject(json, "twins");
        cJSON *item = json_add_object(twins);
        cJSON_AddNumberToObject(item, "rollout", group->n_episodes + (double)t);
        cJSON_AddNumberToObject(item, "parent",
                                (double)group_find_played(group, twin->fork.parent));
        add_twin(item, twin, tokenizer);
    }
}

cJSON *episode_log_group(const Group *group, const Tokenizer *tokenizer) {
    cJSON *episodes = cJSON_CreateArray();
    for (int e = 0; e < group->n_episodes; e++) {
        cJSON *json = json_add_object(episodes);
        cJSON_AddNumberToObject(json, "group", (double)group->index);
        cJSON_AddNumberToObject(json, "rollout", e);
        cJSON_AddStringToObject(json, "task_id", group->task_id);
        if (group->discarded) cJSON_AddTrueToObject(json, "discarded");
        add_episode(json, &group->episodes[e], tokenizer);
        add_twins(json, group, &group->episodes[e], tokenizer);
    }
    return episodes;
}

void episode_log_add(Text *lines, const Groups *groups, const Tokenizer *tokenizer) {
    for (size_t g = 0; g < groups->n; g++) {
        AUTO_JSON cJSON *episodes = episode_log_group(&groups->items[g], tokenizer);
        for (const cJSON *json = episodes->child; json; json = json->next)
            json_add_line(lines, json);
    }
}

static bool read_turn(Turn *turn, const cJSON *json, Error *err) {
    const char *observation = json_string(json, "observation", NULL);
    const char *action = json_string(json, "action", NULL);
    const cJSON *actions = json_get(json, "actions");
    if (!observation || !action)
        return error_set(err, "it needs an \"observation\" and an \"action\", both strings");
    const cJSON *response = json_get(json, "response"), *valid = json_get(json, "valid");
    if (response && !cJSON_IsString(response))
        return error_set(err, "\"response\" must be a string");
    if (valid && !cJSON_IsBool(valid)) return error_set(err, "\"valid\" must be true or false");
    turn->observation = alloc_string(observation);
    turn->action = alloc_string(action);
    turn->response = alloc_string(json_string(json, "response", action));
    turn->valid = json_bool(json, "valid", true) && *action && !json_bool(json, "unheard", false);
    if (json_get(json, "request")) {
        turn->request = NEW(AgentRequest);
        if (!agent_request_from_json(turn->request, json_get(json, "request"), err))
            return error_wrap(err, "\"request\"");
    }
    bool ok = !actions || cJSON_IsArray(actions);
    for (const cJSON *item = actions ? actions->child : NULL; ok && item; item = item->next)
        if ((ok = cJSON_IsString(item))) strings_add(&turn->actions, item->valuestring);
    return ok || error_set(err, "\"actions\" must be a list of strings");
}

bool episode_log_read(Episode *episode, const cJSON *json, Error *err) {
    const char *task = json_string(json, "task", NULL);
    const cJSON *turns = json_get(json, "turns"),
                *success = cJSON_GetObjectItemCaseSensitive(json, "success");
    if (!task || !turns || !cJSON_IsArray(turns) ||
        !(cJSON_IsBool(success) || cJSON_IsNull(success)))
        return error_set(err, "an episode needs a \"task\" string, a \"turns\" list, and "
                              "\"success\" as true or false, or null if it is unknown");
    const char *instructions = json_string(json, "instructions", NULL);
    if (!instructions && json_get(json, "instructions"))
        return error_set(err, "\"instructions\" must be a string");
    if (instructions) episode->instructions = alloc_string(instructions);
    episode->task = alloc_string(task);
    episode->success = cJSON_IsTrue(success);
    if (json_get(json, "error")) episode_fail(episode, json_string(json, "error", ""));
    for (const cJSON *turn = turns->child; turn; turn = turn->next) {
        VEC_PUSH(&episode->turns, (Turn){0});
        if (!read_turn(&VEC_LAST(&episode->turns), turn, err))
            return error_wrap(err, "turn %zu", episode->turns.n);
    }
    return true;
}
