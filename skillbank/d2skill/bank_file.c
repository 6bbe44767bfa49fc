#include "skillbank/d2skill/bank_file.h"

#include "engine/base/json_changes.h"
#include "skillbank/memory_file.h"

/* One skill */

static const char *key_member(const Skill *skill) {
    return skill->has_topic ? TOPIC_MEMBER : KEY_MEMBER;
}

void origin_to_json(cJSON *json, const SkillOrigin *origin) {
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
    cJSON_AddStringToObject(object, "title", skill->text.title);
    cJSON_AddStringToObject(object, "principle", skill->text.principle);
    cJSON_AddStringToObject(object, "when_to_apply", skill->text.when_to_apply);
    cJSON_AddStringToObject(object, key_member(skill), key);
    if (skill->only_for) cJSON_AddStringToObject(object, "only_for", skill->only_for);
    cJSON_AddNumberToObject(object, "utility", skill->utility);
    cJSON_AddNumberToObject(object, "retrieval_count", (double)skill->retrieval_count);
    cJSON_AddNumberToObject(object, "last_retrieval_step", (double)skill->last_retrieval_step);
    cJSON_AddNumberToObject(object, "created_at_step", (double)skill->created_at_step);
    if (skill->origin.task_id)
        origin_to_json(cJSON_AddObjectToObject(object, "origin"), &skill->origin);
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
    const char *title = "", *principle = "", *when = "", *only_for = NULL;
    if (!member_read_text(&title, object, "title", err) ||
        !member_read_text(&principle, object, "principle", err) ||
        (json_get(object, "when_to_apply") &&
         !member_read_text(&when, object, "when_to_apply", err)) ||
        !member_read_text(key, object, key_member(skill), err) ||
        (json_get(object, "only_for") && !member_read_text(&only_for, object, "only_for", err)) ||
        !member_read_number(&skill->utility, object, "utility", err) ||
        !member_read_count(&skill->retrieval_count, object, "retrieval_count", err) ||
        !member_read_count(&skill->last_retrieval_step, object, "last_retrieval_step", err) ||
        !member_read_count(&skill->created_at_step, object, "created_at_step", err) ||
        !read_origin(&skill->origin, json_get(object, "origin"), err))
        return false;
    skill->text = (SkillText){alloc_string(title), alloc_string(principle), alloc_string(when)};
    if (only_for) skill->only_for = alloc_string(only_for);
    return true;
}

/* The banks of D2Skill's and SkillRL's own code, turned into our layout */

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
static void stringify_texts(cJSON *skill) {
    static const char *const NAMES[] = {"skill_id", "title", "principle", "when_to_apply"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        const cJSON *value = json_get(skill, NAMES[i]);
        if (value && !cJSON_IsString(value)) set_text(skill, NAMES[i], json_print(value, false));
    }
}

/* A missing or repeated id gets the skill's number in the file. */
static void assign_unique_id(cJSON *skill, StringMap *ids) {
    Text id = {0};
    text_add(&id, json_string(skill, "skill_id", ""));
    while (id.n == 0 || string_map_get(ids, id.items, id.n) >= 0)
        text_addf(&id, "#%zu", ids->n + 1);
    string_map_put(ids, id.items, id.n, 0);
    set_text(skill, "skill_id", text_take(&id));
}

static char *default_key(const cJSON *skill) {
    const char *name = has_text(skill, "when_to_apply") ? "when_to_apply" : "principle";
    return alloc_string(json_string(skill, name, ""));
}

static void repair_pool(cJSON *skills, StringMap *ids) {
    for (cJSON *skill = cJSON_IsArray(skills) ? skills->child : NULL; skill; skill = skill->next) {
        if (!cJSON_IsObject(skill)) continue;
        stringify_texts(skill);
        assign_unique_id(skill, ids);
        cJSON_DeleteItemFromObjectCaseSensitive(skill, "origin"); /* theirs, and not ours */
        if (!has_text(skill, KEY_MEMBER) && !json_get(skill, TOPIC_MEMBER))
            set_text(skill, KEY_MEMBER, default_key(skill));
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
    set_text(skill, TOPIC_MEMBER, default_key(skill));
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
        stringify_texts(list->child);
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
    AUTO(string_map_free) StringMap ids = {0};
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        repair_pool(member_of(json, POOL_MEMBERS[kind]), &ids);
    return true;
}

/* A whole bank */

const char *const POOL_MEMBERS[N_POOLS] = {"task_skills", "step_skills"};

cJSON *bank_to_json(const Bank *bank) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", BANK_FILE_VERSION);
    cJSON_AddNumberToObject(json, "next_id", (double)(bank->last_id + 1));
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        const SkillPool *pool = &bank->pools[kind];
        cJSON *skills = cJSON_AddArrayToObject(json, POOL_MEMBERS[kind]);
        for (size_t i = 0; i < pool->skills.n; i++)
            skill_to_json(json_add_object(skills), &pool->skills.items[i],
                          pool_key_of(pool, &pool->skills.items[i]));
    }
    return json;
}

static void take_pool_changes(cJSON *changes, SkillPool *pool) {
    for (size_t i = 0; i < pool->pruned_ids.n; i++)
        json_changes_add_removal(changes, pool->pruned_ids.items[i]);
    strings_free(&pool->pruned_ids);
    for (size_t i = 0; i < pool->skills.n; i++) {
        Skill *skill = &pool->skills.items[i];
        if (skill->has_changed)
            skill_to_json(json_changes_add_item(changes, ITEM_PUT), skill,
                          pool_key_of(pool, skill));
        skill->has_changed = false;
    }
}

cJSON *bank_take_changes(Bank *bank) {
    cJSON *changes = cJSON_CreateObject();
    cJSON_AddNumberToObject(changes, "next_id", (double)(bank->last_id + 1));
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        take_pool_changes(json_changes_add_list(changes, POOL_MEMBERS[kind], "skill_id"),
                          &bank->pools[kind]);
    return changes;
}

/* Keeps bank_add from giving out an id such as "task_012" a second time. */
static bool reserve_id(Bank *bank, const char *id, Error *err) {
    if (!*id) return error_set(err, "skill_id is empty");
    if (bank_find(&(PoolKind){0}, bank, id)) return error_set(err, "its skill_id is used twice");
    if (!text_starts_with(id, "task_") && !text_starts_with(id, "step_")) return true;
    const char *digits = strchr(id, '_') + 1;
    if (digits[strspn(digits, "0123456789")]) return true;
    int64_t number = strtoll(digits, NULL, 10);
    if ((double)number >= MAX_STORED_COUNT)
        return error_set(err, "the number in its skill_id must be below %g", MAX_STORED_COUNT);
    bank->last_id = MAX(bank->last_id, number);
    return true;
}

static bool read_skill(Bank *bank, PoolKind kind, const cJSON *json, Error *err) {
    if (!cJSON_IsObject(json)) return error_set(err, "a skill must be an object");
    Skill skill;
    const char *id = "", *key = "";
    if (!member_read_text(&id, json, "skill_id", err) || !reserve_id(bank, id, err) ||
        !skill_from_json(&skill, &key, json, err))
        return false;
    skill.id = alloc_string(id);
    pool_insert(&bank->pools[kind], skill, key);
    return true;
}

static bool error_other_schema(const cJSON *json, const char *missing, Error *err) {
    AUTO_FREE Text members = {0};
    for (const cJSON *member = json->child; member && members.n < 200; member = member->next)
        text_addf(&members, "%s%.100s", members.n ? ", " : "", member->string);
    error_write(err, "not a skill bank: it has no \"%s\" list (its keys: %s)", missing,
                members.n ? members.items : "none");
    return false;
}

static bool read_pool(Bank *bank, PoolKind kind, const cJSON *json, Error *err) {
    const cJSON *skills = json_get(json, POOL_MEMBERS[kind]), *skill = NULL;
    if (!cJSON_IsArray(skills)) return error_other_schema(json, POOL_MEMBERS[kind], err);
    for (const cJSON *later = skills->next; later; later = later->next)
        if (text_equal(later->string, skills->string))
            return error_set(err, "%s comes twice: join the two lists", skills->string);
    cJSON_ArrayForEach (skill, skills) {
        if (read_skill(bank, kind, skill, err)) continue;
        const char *id = json_string(skill, "skill_id", "");
        if (*id) error_prepend(err, "skill \"%.100s\"", id);
        return error_wrap(err, "%s[%zu]", POOL_MEMBERS[kind], bank->pools[kind].skills.n);
    }
    return true;
}

static bool read_header(Bank *bank, const cJSON *json, Error *err) {
    if (!cJSON_IsObject(json)) return error_set(err, "not a skill bank: not a JSON object");
    /* Another file, such as a run's config, may have a version of its own. */
    if (cJSON_IsString(json_get(json, "version")) && !json_get(json, POOL_MEMBERS[POOL_TASK]))
        return error_other_schema(json, POOL_MEMBERS[POOL_TASK], err);
    int64_t version = BANK_FILE_VERSION, next_id = 1;
    if (!member_read_count(&version, json, "version", err)) return false;
    if (version != BANK_FILE_VERSION)
        return error_set(err, "the bank has format version %lld, and this program reads version %d",
                         (long long)version, BANK_FILE_VERSION);
    if (!member_read_count(&next_id, json, "next_id", err)) return false;
    bank->last_id = MAX(next_id - 1, 0);
    return true;
}

bool bank_from_json(Bank *bank, const cJSON *json, Error *err) {
    Bank loaded = {0};
    if (!read_header(&loaded, json, err) || !read_pool(&loaded, POOL_TASK, json, err) ||
        !read_pool(&loaded, POOL_STEP, json, err)) {
        bank_free(&loaded);
        return false;
    }
    bank_free(bank);
    *bank = loaded;
    return true;
}
