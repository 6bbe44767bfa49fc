#include "skillbank/d2skill/bank_import.h"

#include "skillbank/d2skill/bank_file.h"
#include "skillbank/member.h"

static cJSON *member_of(cJSON *object, const char *name) {
    return json_get(object, name) ? cJSON_GetObjectItemCaseSensitive(object, name) : NULL;
}

/* Takes over `text`. */
static void set_text(cJSON *object, const char *name, char *text) {
    cJSON_DeleteItemFromObjectCaseSensitive(object, name);
    cJSON_AddStringToObject(object, name, text);
    free(text);
}

static bool has_text(const cJSON *object, const char *name) {
    return member_read_words(&(const char *){0}, object, name, &(Error){0});
}

/* Both programs store what a language model answered, where a text may be a list or a number. */
static void spell_out(cJSON *skill) {
    static const char *const NAMES[] = {"skill_id", "title", "principle", "when_to_apply"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        const cJSON *value = json_get(skill, NAMES[i]);
        if (value && !cJSON_IsString(value)) set_text(skill, NAMES[i], json_print(value, false));
    }
}

/* A missing or repeated id gets the skill's number in the file. */
static void claim_id(cJSON *skill, StringMap *ids) {
    Text id = {0};
    text_add(&id, json_string(skill, "skill_id", ""));
    while (id.n == 0 || string_map_get(ids, id.items, id.n) >= 0)
        text_addf(&id, "#%zu", ids->n + 1);
    string_map_put(ids, id.items, id.n, 0);
    set_text(skill, "skill_id", text_take(&id));
}

static char *occasion_of(const cJSON *skill) {
    const char *name = has_text(skill, "when_to_apply") ? "when_to_apply" : "principle";
    return alloc_string(json_string(skill, name, ""));
}

static void mend_pool(cJSON *skills, StringMap *ids) {
    for (cJSON *skill = cJSON_IsArray(skills) ? skills->child : NULL; skill; skill = skill->next) {
        if (!cJSON_IsObject(skill)) continue;
        spell_out(skill);
        claim_id(skill, ids);
        cJSON_DeleteItemFromObjectCaseSensitive(skill, "origin"); /* theirs, and not ours */
        if (!has_text(skill, KEY_MEMBER) && !json_get(skill, TOPIC_MEMBER))
            set_text(skill, KEY_MEMBER, occasion_of(skill));
    }
}

static bool require_texts(const cJSON *item, const char *first, const char *second, Error *err) {
    const char *text = "";
    return member_read_words(&text, item, first, err) &&
           member_read_words(&text, item, second, err);
}

/* Each of these makes an item of one of SkillRL's lists a skill with a topic. */
typedef bool Convert(cJSON *item, const char *list_name, Error *err);

static bool convert_general(cJSON *skill, const char *list_name, Error *err) {
    (void)list_name;
    if (!require_texts(skill, "title", "principle", err)) return false;
    set_text(skill, TOPIC_MEMBER, occasion_of(skill));
    return true;
}

static bool convert_specific(cJSON *skill, const char *category, Error *err) {
    if (!require_texts(skill, "title", "principle", err)) return false;
    char *topic = alloc_string(category);
    for (char *at = topic; (at = strchr(at, '_'));) *at = ' ';
    set_text(skill, TOPIC_MEMBER, topic);
    return true;
}

static bool convert_mistake(cJSON *mistake, const char *list_name, Error *err) {
    (void)list_name;
    if (!require_texts(mistake, "description", "how_to_avoid", err)) return false;
    const char *description = json_string(mistake, "description", "");
    set_text(mistake, "skill_id", alloc_string(json_string(mistake, "mistake_id", "")));
    set_text(mistake, "title", alloc_string("Common mistake"));
    set_text(mistake, "principle",
             text_format("%s %s", description, json_string(mistake, "how_to_avoid", "")));
    set_text(mistake, TOPIC_MEMBER, alloc_string(description));
    return true;
}

/* `list` is a member of an object, or NULL. */
static bool move_list(cJSON *pool, cJSON *list, Convert *convert, Error *err) {
    if (!list) return true;
    if (!cJSON_IsArray(list)) return error_set(err, "%.100s must be a list", list->string);
    for (size_t i = 0; list->child; i++) {
        if (!cJSON_IsObject(list->child))
            return error_set(err, "%.100s[%zu] must be an object", list->string, i);
        spell_out(list->child);
        if (!convert(list->child, list->string, err))
            return error_wrap(err, "%.100s[%zu]", list->string, i);
        cJSON_AddItemToArray(pool, cJSON_DetachItemFromArray(list, 0));
    }
    return true;
}

static bool convert_skillrl(cJSON *json, Error *err) {
    cJSON *categories = member_of(json, "task_specific_skills");
    if (!categories) categories = member_of(json, "query_type_skills");
    if (!categories || !cJSON_IsObject(categories))
        return error_set(err, "a SkillRL bank needs an object of categories, named "
                              "task_specific_skills or query_type_skills");
    cJSON *task_pool = cJSON_AddArrayToObject(json, POOL_MEMBERS[POOL_TASK]);
    cJSON *step_pool = cJSON_AddArrayToObject(json, POOL_MEMBERS[POOL_STEP]);
    for (cJSON *list = categories->child; list; list = list->next)
        if (!move_list(task_pool, list, convert_specific, err))
            return error_wrap(err, "%s", categories->string);
    return move_list(step_pool, member_of(json, "general_skills"), convert_general, err) &&
           move_list(step_pool, member_of(json, "common_mistakes"), convert_mistake, err);
}

bool bank_import(cJSON *json, Error *err) {
    if (json_get(json, "version")) return true;
    if (json_get(json, "general_skills")) {
        for (PoolKind kind = 0; kind < N_POOLS; kind++)
            if (cJSON_HasObjectItem(json, POOL_MEMBERS[kind]))
                return error_set(err, "it has both SkillRL's general_skills and D2Skill's %s",
                                 POOL_MEMBERS[kind]);
        if (!convert_skillrl(json, err)) return false;
    }
    StringMap ids = {0};
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        mend_pool(member_of(json, POOL_MEMBERS[kind]), &ids);
    string_map_free(&ids);
    return true;
}
