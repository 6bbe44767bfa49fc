#include "skillbank/agent_skills/skill_md.h"

#include "skillbank/agent_skills/front_matter.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/memory_file.h"

static void add_trimmed(cJSON *skill, const char *name, const char *text, size_t n_bytes) {
    AUTO_FREE char *trimmed = text_trim(text, n_bytes);
    cJSON_AddStringToObject(skill, name, trimmed);
}

/* Anyone's skill. Its description is worded unlike any task, so it is a topic and no key. */
static void read_foreign(cJSON *skill, const char *name, const char *description,
                         const char *body) {
    AUTO_FREE char *text = text_trim(body, strlen(body));
    bool has_heading = text_starts_with(text, SKILL_MD_TITLE);
    const char *title = has_heading ? text + strlen(SKILL_MD_TITLE) : name;
    const char *rest = has_heading ? strchrnul(text, '\n') : text;
    const char *principle = *rest ? rest : description;
    add_trimmed(skill, "skill_id", name, strlen(name));
    add_trimmed(skill, "title", title, strcspn(title, "\n"));
    add_trimmed(skill, "principle", principle, strlen(principle));
    add_trimmed(skill, "when_to_apply", description, strlen(description));
    add_trimmed(skill, TOPIC_MEMBER, description, strlen(description));
}

/* One that `skills export` wrote, and a person may have edited */

typedef enum { PART_PRINCIPLE, PART_TITLE, PART_WHEN, PART_TOPIC, PART_KEY, N_PARTS } Part;

static const struct {
    const char *lead, *member;
} PARTS[N_PARTS] = {
    [PART_PRINCIPLE] = {SKILL_MD_PRINCIPLE, "principle"},
    [PART_TITLE] = {SKILL_MD_TITLE, "title"},
    [PART_WHEN] = {SKILL_MD_WHEN, "when_to_apply"},
    [PART_TOPIC] = {SKILL_MD_TOPIC, TOPIC_MEMBER},
    [PART_KEY] = {SKILL_MD_KEY, KEY_MEMBER},
};

static void add_unescaped(Text *text, const char *line) {
    if (text->n) text_add(text, " ");
    for (const char *at = line; *at; at++) {
        if (at[0] == '\\' && at[1] && strchr(SKILL_MD_ESCAPED, at[1])) at++;
        text_add_bytes(text, at, 1);
    }
}

/* A paragraph may be wrapped. One with no lead, or with a second of a kind, joins the principle. */
static void split_body(Text parts[N_PARTS], const char *body) {
    AUTO_FREE char *copy = alloc_string(body);
    Part part = PART_PRINCIPLE;
    for (char *rest = copy; rest;) {
        const char *raw = strsep(&rest, "\n");
        AUTO_FREE char *line = text_trim(raw, strlen(raw));
        if (!*line || part == PART_TITLE) part = PART_PRINCIPLE;
        size_t n_lead_bytes = 0;
        for (Part each = 0; each < N_PARTS; each++)
            if (!parts[each].n && text_starts_with(line, PARTS[each].lead))
                part = each, n_lead_bytes = strlen(PARTS[each].lead);
        if (*line) add_unescaped(&parts[part], line + n_lead_bytes);
    }
}

/* The file has the key on one line. */
static void restore_mark(Text *key) {
    AUTO_FREE char *flat = text_format(" %s", &OBSERVATION_MARK[strspn(OBSERVATION_MARK, "\n")]);
    const char *mark = key->n ? strstr(key->items, flat) : NULL;
    if (!mark) return;
    AUTO_FREE char *line = text_take(key);
    text_addf(key, "%.*s" OBSERVATION_MARK "%s", (int)(mark - line), line, mark + strlen(flat));
}

static bool add_number(cJSON *skill, const char *member, const cJSON *metadata, const char *name,
                       Error *err) {
    if (!json_get(metadata, name)) return true;
    cJSON *number = cJSON_ParseWithOpts(json_string(metadata, name, ""), NULL, true);
    cJSON_AddItemToObject(skill, member, number);
    return cJSON_IsNumber(number) || error_set(err, "%s must be a number", name);
}

static bool read_metadata(cJSON *skill, PoolKind *pool, const cJSON *metadata, Error *err) {
    const char *version = json_string(metadata, SKILL_MD_VERSION, "");
    if (!text_equal(version, SKILL_MD_OUR_VERSION))
        return error_set(
            err, SKILL_MD_VERSION " is \"%.20s\", and this program reads " SKILL_MD_OUR_VERSION,
            version);
    const char *name = json_string(metadata, SKILL_MD_POOL, pool_name(POOL_TASK));
    *pool = text_equal(name, pool_name(POOL_STEP)) ? POOL_STEP : POOL_TASK;
    if (!text_equal(name, pool_name(*pool)))
        return error_set(err, SKILL_MD_POOL " must be task or step, and is \"%.100s\"", name);
    const char *only_for = json_string(metadata, SKILL_MD_ONLY_FOR, NULL);
    if (only_for) cJSON_AddStringToObject(skill, "only_for", only_for);
    return add_number(skill, "utility", metadata, SKILL_MD_UTILITY, err) &&
           add_number(skill, "retrieval_count", metadata, SKILL_MD_CREDITS, err);
}

/* With neither a key nor a topic left, the description is its topic. */
static void read_ours(cJSON *skill, PoolKind pool, const char *description, const char *body) {
    Text parts[N_PARTS] = {0};
    split_body(parts, body);
    if (pool == POOL_STEP) restore_mark(&parts[PART_KEY]);
    if (!parts[PART_KEY].n && !parts[PART_TOPIC].n) text_add(&parts[PART_TOPIC], description);
    for (Part part = 0; part < N_PARTS; part++) {
        AUTO_FREE char *text = text_take(&parts[part]);
        if (*text || part < PART_TOPIC) cJSON_AddStringToObject(skill, PARTS[part].member, text);
    }
}

/* The specification's rules on a name's spelling and on lengths go unchecked, as its guide for
 * readers advises. */
bool skill_md_parse(cJSON *skill, PoolKind *pool, const char *markdown, Error *err) {
    AUTO_JSON cJSON *front = NULL;
    const char *body = "", *name = "", *description = "";
    if (!front_matter_parse(&front, &body, markdown, err) ||
        !member_read_words(&name, front, "name", err) ||
        !member_read_words(&description, front, "description", err))
        return false;
    const cJSON *metadata = json_get(front, "metadata");
    if (!json_get(metadata, SKILL_MD_VERSION)) {
        *pool = POOL_TASK;
        read_foreign(skill, name, description, body);
        return true;
    }
    cJSON_AddStringToObject(skill, "skill_id", json_string(metadata, SKILL_MD_ID, name));
    if (!read_metadata(skill, pool, metadata, err)) return error_wrap(err, "metadata");
    read_ours(skill, *pool, description, body);
    return true;
}
