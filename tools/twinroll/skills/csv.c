#include "tools/twinroll/skills/csv.h"

#include "skillbank/d2skill/skill_json.h"
#include "tools/twinroll/skills/escape.h"

/* Members of card_to_json, and then of its origin. */
static const char *const COLUMNS[] = {"pool",
                                      "skill_id",
                                      "title",
                                      "principle",
                                      "when_to_apply",
                                      KEY_MEMBER,
                                      TOPIC_MEMBER,
                                      "utility",
                                      "retrieval_count",
                                      "last_retrieval_step",
                                      "created_at_step",
                                      "reflector",
                                      "task_id",
                                      "group",
                                      "failed_rollout",
                                      "successful_rollout",
                                      "wrong_turn"};

/* Some spreadsheets take the full-width signs too. */
static bool starts_formula(const char *text) {
    static const char *const SIGNS[] = {"=", "+", "-", "@", "＝", "＋", "－", "＠"};
    text += strspn(text, " \"");
    for (size_t i = 0; i < COUNT_OF(SIGNS); i++)
        if (text_starts_with(text, SIGNS[i])) return true;
    return false;
}

/* Where the locale's separator is the semicolon, a spreadsheet sees no quotes around a field, and
 * starts a cell after each semicolon and line break in it. */
static void add_line(Text *csv, const char *line) {
    char *escaped = escape_line(line);
    for (const char *at = escaped; *at; at++) {
        if ((at == escaped || at[-1] == ';') && starts_formula(at)) text_add(csv, "'");
        if (*at == '"') text_add(csv, "\"");
        text_add_bytes(csv, at, 1);
    }
    free(escaped);
}

static void add_text(Text *csv, const char *text) {
    char *copy = alloc_string(text);
    text_add(csv, "\"");
    for (char *rest = copy; rest;) {
        add_line(csv, strsep(&rest, "\n"));
        text_add(csv, rest ? "\n" : "\"");
    }
    free(copy);
}

static void add_field(Text *csv, const cJSON *skill, const char *name) {
    const cJSON *value = json_get(skill, name);
    if (!value) value = json_get(json_get(skill, "origin"), name);
    if (!value) return;
    if (cJSON_IsString(value)) {
        add_text(csv, value->valuestring);
        return;
    }
    char *number = json_print(value, false);
    text_add(csv, number);
    free(number);
}

static const char *separator_after(size_t column) {
    return column + 1 < COUNT_OF(COLUMNS) ? "," : "\r\n";
}

char *csv_write(const Cards *cards) {
    Text csv = {0};
    for (size_t c = 0; c < COUNT_OF(COLUMNS); c++)
        text_addf(&csv, "%s%s", COLUMNS[c], separator_after(c));
    for (size_t i = 0; i < cards->n; i++) {
        cJSON *skill = card_to_json(&cards->items[i]);
        for (size_t c = 0; c < COUNT_OF(COLUMNS); c++) {
            add_field(&csv, skill, COLUMNS[c]);
            text_add(&csv, separator_after(c));
        }
        cJSON_Delete(skill);
    }
    return text_take(&csv);
}
