#include "skillbank/d2skill/skill_json.h"

#include "skillbank/member.h"

static const char *key_member(const Skill *skill) {
    return skill->has_topic ? TOPIC_MEMBER : KEY_MEMBER;
}

static void add_origin(cJSON *json, const SkillOrigin *origin) {
    cJSON_AddStringToObject(json, "reflector", origin->reflector);
    cJSON_AddStringToObject(json, "task_id", origin->task_id);
    cJSON_AddNumberToObject(json, "group", (double)origin->group);
    cJSON_AddNumberToObject(json, "failed_rollout", (double)origin->failed_rollout);
    if (origin->successful_rollout >= 0)
        cJSON_AddNumberToObject(json, "successful_rollout", (double)origin->successful_rollout);
    if (origin->wrong_turn >= 0)
        cJSON_AddNumberToObject(json, "wrong_turn", (double)origin->wrong_turn);
}

void skill_to_json(cJSON *object, const Skill *skill, const char *key) {
    if (skill->id) cJSON_AddStringToObject(object, "skill_id", skill->id);
    cJSON_AddStringToObject(object, "title", skill->advice.title);
    cJSON_AddStringToObject(object, "principle", skill->advice.principle);
    cJSON_AddStringToObject(object, "when_to_apply", skill->advice.when_to_apply);
    cJSON_AddStringToObject(object, key_member(skill), key);
    cJSON_AddNumberToObject(object, "utility", skill->utility);
    cJSON_AddNumberToObject(object, "retrieval_count", (double)skill->retrieval_count);
    cJSON_AddNumberToObject(object, "last_retrieval_step", (double)skill->last_retrieval_step);
    cJSON_AddNumberToObject(object, "created_at_step", (double)skill->created_at_step);
    if (skill->origin.task_id)
        add_origin(cJSON_AddObjectToObject(object, "origin"), &skill->origin);
}

static bool read_origin(SkillOrigin *origin, const cJSON *json, Error *err) {
    if (!json) return true;
    if (!cJSON_IsObject(json)) return error_set(err, "origin must be an object");
    const char *reflector = "", *task_id = "";
    *origin = (SkillOrigin){.successful_rollout = -1, .wrong_turn = -1};
    if (!member_read_text(&reflector, json, "reflector", err) ||
        !member_read_text(&task_id, json, "task_id", err) || !member_require(json, "group", err) ||
        !member_read_count(&origin->group, json, "group", err) ||
        !member_require(json, "failed_rollout", err) ||
        !member_read_count(&origin->failed_rollout, json, "failed_rollout", err) ||
        !member_read_count(&origin->successful_rollout, json, "successful_rollout", err) ||
        !member_read_count(&origin->wrong_turn, json, "wrong_turn", err))
        return error_wrap(err, "origin");
    origin->reflector = alloc_string(reflector);
    origin->task_id = alloc_string(task_id);
    return true;
}

bool skill_from_json(Skill *skill, const char **key, const cJSON *object, Error *err) {
    *skill = (Skill){.has_topic = json_get(object, TOPIC_MEMBER)};
    const char *title = "", *principle = "", *when = "";
    if (!member_read_text(&title, object, "title", err) ||
        !member_read_text(&principle, object, "principle", err) ||
        (json_get(object, "when_to_apply") &&
         !member_read_text(&when, object, "when_to_apply", err)) ||
        !member_read_text(key, object, key_member(skill), err) ||
        !member_read_number(&skill->utility, object, "utility", err) ||
        !member_read_count(&skill->retrieval_count, object, "retrieval_count", err) ||
        !member_read_count(&skill->last_retrieval_step, object, "last_retrieval_step", err) ||
        !member_read_count(&skill->created_at_step, object, "created_at_step", err) ||
        !read_origin(&skill->origin, json_get(object, "origin"), err))
        return false;
    skill->advice = (Advice){alloc_string(title), alloc_string(principle), alloc_string(when)};
    return true;
}
