#include "skillbank/d2skill/credit.h"

#include <math.h>

void credit_add(cJSON *credits, const char *id, double credit) {
    cJSON *update = json_add_object(credits);
    cJSON_AddStringToObject(update, "skill_id", id);
    cJSON_AddNumberToObject(update, "credit", credit);
}

/* Credits those of `ids` that are not yet in `credited`. */
static void add_credits(cJSON *credits, StringMap *credited, const Strings *ids, double credit) {
    for (size_t i = 0; i < ids->n; i++) {
        const char *id = ids->items[i];
        if (string_map_get(credited, id, strlen(id)) >= 0) continue;
        string_map_put(credited, id, strlen(id), 0);
        credit_add(credits, id, credit);
    }
}

cJSON *credit_review(const Group *group, const SkillOptions *options) {
    cJSON *credits = cJSON_CreateArray();
    bool is_relative = has_baseline_arm(options);
    if (!keeps_utilities(options) || (is_relative && !group->paired)) return credits;
    double of_group = is_relative ? group->credit : skill_arm_success(group);
    const Episode *end = group->episodes + group->n_episodes;
    StringMap credited = {0};
    for (const Episode *episode = group->episodes; episode < end; episode++)
        if (counts_in_skill_arm(episode))
            add_credits(credits, &credited, &episode->task_skills, of_group);
    string_map_free(&credited);

    for (const Episode *episode = group->episodes; episode < end; episode++) {
        if (!counts_in_skill_arm(episode)) continue;
        double of_episode = is_relative ? episode->credit : episode_outcome(episode, group);
        for (size_t t = 0; t < episode->turns.n; t++)
            add_credits(credits, &credited, &episode->turns.items[t].step_skills, of_episode);
        string_map_free(&credited);
    }
    return credits;
}

bool credit_apply(Bank *bank, size_t *n_credited, const cJSON *credits, double beta, int step,
                  Error *err) {
    const cJSON *update = NULL;
    cJSON_ArrayForEach (update, credits) {
        const char *id = json_string(update, "skill_id", "");
        double credit = json_number(update, "credit", NAN);
        if (!isfinite(credit)) return error_set(err, "skill \"%s\" has no finite credit", id);
        /* A skill that a carried episode saw may have been pruned since. */
        *n_credited += pool_credit(&bank->pools[POOL_TASK], id, credit, beta, step) ||
                       pool_credit(&bank->pools[POOL_STEP], id, credit, beta, step);
    }
    return true;
}
