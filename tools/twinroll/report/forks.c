#include "tools/twinroll/report/forks.h"

#include <limits.h>

static const cJSON *find_played(const cJSON *line, double number) {
    if (json_number(line, "rollout", -1) == number) return line;
    const cJSON *twins = json_get(line, "twins"), *twin = NULL;
    cJSON_ArrayForEach (twin, twins)
        if (json_number(twin, "rollout", -1) == number &&
            json_is_integer(json_get(twin, "turn"), 0, INT_MAX) &&
            cJSON_IsArray(json_get(twin, "turns")))
            return twin;
    return NULL;
}

/* Appends the turns of `played` that come before turn `end`. A parent has the lower number. */
static bool add_turns(cJSON *turns, const cJSON *line, const cJSON *played, int end) {
    int t = played == line ? 0 : json_get(played, "turn")->valueint;
    if (played != line) {
        double number = json_number(played, "parent", -1);
        const cJSON *parent = find_played(line, number);
        if (!parent || number >= json_number(played, "rollout", -1) ||
            !add_turns(turns, line, parent, MIN(t, end)) || cJSON_GetArraySize(turns) < MIN(t, end))
            return false;
    }
    for (const cJSON *turn = json_get(played, "turns")->child; turn && t < end;
         turn = turn->next, t++)
        cJSON_AddItemToArray(turns, cJSON_Duplicate(turn, true));
    return true;
}

static void copy_member(cJSON *to, const cJSON *member) {
    if (member && !json_get(to, member->string))
        cJSON_AddItemToObject(to, member->string, cJSON_Duplicate(member, true));
}

cJSON *forks_unfold(const cJSON *line, double number) {
    const cJSON *played = find_played(line, number), *skill = json_get(played, "skill");
    cJSON *episode = cJSON_CreateObject();
    if (!played || !add_turns(cJSON_AddArrayToObject(episode, "turns"), line, played, INT_MAX)) {
        cJSON_Delete(episode);
        return NULL;
    }
    for (const cJSON *member = played->child; member; member = member->next)
        if (!text_equal(member->string, "twins")) copy_member(episode, member);
    static const char *const SHARED[] = {"group", "task", "task_id"};
    for (size_t i = 0; i < COUNT_OF(SHARED); i++) copy_member(episode, json_get(line, SHARED[i]));
    if (skill)
        cJSON_AddItemToArray(cJSON_AddArrayToObject(episode, "task_skills"),
                             cJSON_Duplicate(skill, true));
    return episode;
}
