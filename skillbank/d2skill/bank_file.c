#include "skillbank/d2skill/bank_file.h"

#include "engine/base/secret.h"
#include "skillbank/d2skill/bank_import.h"
#include "skillbank/member.h"

const char *const POOL_MEMBERS[N_POOLS] = {"task_skills", "step_skills"};

cJSON *bank_to_json(const Bank *bank) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "version", BANK_FILE_VERSION);
    cJSON_AddNumberToObject(json, "next_id", (double)(bank->last_id + 1));
    for (PoolKind kind = 0; kind < N_POOLS; kind++) {
        const SkillPool *pool = &bank->pools[kind];
        cJSON *skills = cJSON_AddArrayToObject(json, POOL_MEMBERS[kind]);
        for (size_t i = 0; i < pool->skills.n; i++) {
            cJSON *item = cJSON_CreateObject();
            skill_to_json(item, &pool->skills.items[i], pool_key_of(pool, &pool->skills.items[i]));
            cJSON_AddItemToArray(skills, item);
        }
    }
    return json;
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
    Text members = {0};
    for (const cJSON *member = json->child; member && members.n < 200; member = member->next)
        text_addf(&members, "%s%.100s", members.n ? ", " : "", member->string);
    error_write(err, "not a skill bank: it has no \"%s\" list (its keys: %s)", missing,
                members.n ? members.items : "none");
    VEC_FREE(&members);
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

bool bank_read(Bank *bank, const char *path, const char *key_env, Error *err) {
    cJSON *json = NULL;
    bool ok = json_read(&json, path, err);
    secret_hide_keys(json, key_env);
    ok = ok && ((bank_import(json, err) && bank_from_json(bank, json, err)) ||
                error_wrap(err, "%s", path));
    cJSON_Delete(json);
    return ok;
}
