/* export.c: `twinroll skills export`. It replaces nothing, and after a failure leaves no skill. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <utf8proc.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "skillbank/agent_skills/skill_md.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/transcript.h"
#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/print.h"
#include "tools/twinroll/skills/source.h"

/* CSV (RFC 4180), in which no spreadsheet finds a formula */

/* Members of entry_to_json, and then of its origin. */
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
                                      "wrong_turn",
                                      "only_for"};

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
    AUTO_FREE char *escaped = escape_line(line);
    for (const char *at = escaped; *at; at++) {
        if ((at == escaped || at[-1] == ';') && starts_formula(at)) text_add(csv, "'");
        if (*at == '"') text_add(csv, "\"");
        text_add_bytes(csv, at, 1);
    }
}

static void add_text(Text *csv, const char *text) {
    AUTO_FREE char *copy = alloc_string(text);
    text_add(csv, "\"");
    for (char *rest = copy; rest;) {
        add_line(csv, strsep(&rest, "\n"));
        text_add(csv, rest ? "\n" : "\"");
    }
}

static void add_field(Text *csv, const cJSON *skill, const char *name) {
    const cJSON *value = json_get(skill, name);
    if (!value) value = json_get(json_get(skill, "origin"), name);
    if (!value) return;
    if (cJSON_IsString(value)) {
        add_text(csv, value->valuestring);
        return;
    }
    AUTO_FREE char *number = json_print(value, false);
    text_add(csv, number);
}

static const char *separator_after(size_t column) {
    return column + 1 < COUNT_OF(COLUMNS) ? "," : "\r\n";
}

/* A new string: a header, and a row for each entry. */
static char *csv_write(const BankEntries *entries) {
    Text csv = {0};
    for (size_t c = 0; c < COUNT_OF(COLUMNS); c++)
        text_addf(&csv, "%s%s", COLUMNS[c], separator_after(c));
    for (size_t i = 0; i < entries->n; i++) {
        AUTO_JSON cJSON *skill = entry_to_json(&entries->items[i]);
        for (size_t c = 0; c < COUNT_OF(COLUMNS); c++) {
            add_field(&csv, skill, COLUMNS[c]);
            text_add(&csv, separator_after(c));
        }
    }
    return text_take(&csv);
}

/* The Agent Skills format (agentskills.io/specification) */

enum {
    MAX_STEM_BYTES = 54, /* of a name's 64, which leaves room for a number */
    MAX_DESCRIPTION_CHARACTERS = 1024,
};

static char *stem_of(const Skill *skill) {
    AUTO_FREE char *words = text_format("%s %s", skill->id, skill->text.title);
    Text stem = {0};
    bool is_new_word = false;
    for (const char *at = words; *at && stem.n + is_new_word < MAX_STEM_BYTES; at++) {
        bool is_letter = isascii((unsigned char)*at) && isalnum((unsigned char)*at);
        if (is_letter)
            text_addf(&stem, "%s%c", is_new_word ? "-" : "", tolower((unsigned char)*at));
        is_new_word = !is_letter && stem.n > 0;
    }
    return stem.n ? text_take(&stem) : alloc_string("skill");
}

/* A name for each entry, from its id and title, and no two alike: at most 64 of a-z, 0-9 and single
 * hyphens between them. It is its folder's too. For the caller to free. */
static Strings skill_md_names(const BankEntries *entries) {
    Strings names = {0};
    AUTO(string_map_free) StringMap last_numbers = {0}; /* for each name that is taken */
    for (size_t i = 0; i < entries->n; i++) {
        char *stem = stem_of(entries->items[i].skill), *name = alloc_string(stem);
        int64_t number = MAX(string_map_get(&last_numbers, stem, strlen(stem)), 1);
        while (string_map_get(&last_numbers, name, strlen(name)) >= 0) {
            free(name);
            name = text_format("%s-%" PRId64, stem, ++number);
        }
        string_map_put(&last_numbers, name, strlen(name), 1);
        string_map_put(&last_numbers, stem, strlen(stem), number);
        VEC_PUSH(&names, name);
        free(stem);
    }
    return names;
}

/* In YAML's double quotes. The format's own parser ends the front matter at any "---", even here.
 */
static void add_member(Text *text, const char *key, const char *value) {
    text_addf(text, "%s: \"", key);
    for (const char *at = value; *at;) {
        int32_t character = 0;
        size_t n_bytes = (size_t)utf8proc_iterate((const uint8_t *)at, -1, &character);
        if (character == '"' || character == '\\') text_add(text, "\\");
        if (escape_is_needed(character) || text_starts_with(at, "---"))
            text_addf(text, character > 0xffff ? "\\U%08x" : "\\u%04x", (unsigned)character);
        else
            text_add_bytes(text, at, n_bytes);
        at += n_bytes;
    }
    text_add(text, "\"\n");
}

static void add_description(Text *text, const SkillText *skill_text) {
    AUTO_FREE Text whole = {0};
    text_addf(&whole, "%s: %s", skill_text->title, skill_text->principle);
    if (*skill_text->when_to_apply)
        text_addf(&whole, " (when to apply: %s)", skill_text->when_to_apply);
    AUTO_FREE char *description = excerpt_normalise(whole.items, MAX_DESCRIPTION_CHARACTERS);
    add_member(text, "description", description);
}

/* On one line after `lead`, so that it starts no block. Agents also give meaning to ` and $. */
static void add_paragraph(Text *text, const char *lead, const char *string) {
    AUTO_FREE char *clean = excerpt_normalise(string, SIZE_MAX), *line = escape_line(clean);
    if (*line) text_addf(text, "\n%s", lead);
    for (const char *at = line; *at; at++) {
        if (strchr(SKILL_MD_ESCAPED, *at)) text_add(text, "\\");
        text_add_bytes(text, at, 1);
    }
    if (*line) text_add(text, "\n");
}

/* A new string: the file. */
static char *skill_md_write(const BankEntry *entry, const char *name) {
    const Skill *skill = entry->skill;
    Text text = {0};
    text_add(&text, "---\n");
    add_member(&text, "name", name);
    add_description(&text, &skill->text);
    text_add(&text, "metadata:\n");
    add_member(&text, "  " SKILL_MD_VERSION, SKILL_MD_OUR_VERSION);
    add_member(&text, "  " SKILL_MD_ID, skill->id);
    add_member(&text, "  " SKILL_MD_POOL, pool_name(entry->kind));
    if (skill->only_for) add_member(&text, "  " SKILL_MD_ONLY_FOR, skill->only_for);
    text_addf(&text,
              "  " SKILL_MD_UTILITY ": \"%g\"\n  " SKILL_MD_CREDITS ": \"%" PRId64 "\"\n---\n",
              skill->utility, skill->retrieval_count);
    add_paragraph(&text, SKILL_MD_TITLE, skill->text.title);
    add_paragraph(&text, SKILL_MD_PRINCIPLE, skill->text.principle);
    add_paragraph(&text, SKILL_MD_WHEN, skill->text.when_to_apply);
    add_paragraph(&text, skill->has_topic ? SKILL_MD_TOPIC : SKILL_MD_KEY, entry->key);
    return text_take(&text);
}

/* The action */

static int refuse_creation(const char *path, Error *err) {
    if (errno == EEXIST)
        error_write(err, "%s is already there, and stays; remove it, or name another place", path);
    else
        error_write(err, "cannot create %s: %s", path, strerror(errno));
    return errno == ENOSPC || errno == EDQUOT ? STATUS_FAILED : STATUS_BAD_INPUT;
}

/* Not file_write, which replaces. Takes over `text`. */
static int write_new_file(const char *path, char *text, Error *err) {
    FILE *file = fopen(path, "wbxe");
    int status = file ? STATUS_DONE : refuse_creation(path, err);
    bool is_written = file && fputs(text, file) >= 0;
    if (file && (fclose(file) != 0 || !is_written)) {
        error_write(err, "cannot write %s: %s", path, strerror(errno));
        status = STATUS_FAILED;
        remove(path);
    }
    free(text);
    return status;
}

/* Takes over `json`. */
static int write_new_json(const char *path, cJSON *json, Error *err) {
    AUTO_FREE char *printed = json_print(json, true);
    cJSON_Delete(json);
    return write_new_file(path, text_format("%s\n", printed), err);
}

static int write_json(const char *path, const Bank *bank, Error *err) {
    return write_new_json(path, bank_to_json(bank), err);
}

static int write_csv(const char *path, const Bank *bank, Error *err) {
    AUTO_FREE BankEntries entries = entries_of(bank);
    entries_rank(&entries);
    return write_new_file(path, csv_write(&entries), err);
}

/* Adds the folder to those `made`, and takes it over. */
static int write_folder(Strings *made, char *folder, const BankEntry *entry, const char *name,
                        Error *err) {
    if (mkdir(folder, 0777) != 0) {
        int status = refuse_creation(folder, err);
        free(folder);
        return status;
    }
    VEC_PUSH(made, folder);
    AUTO_FREE char *path = path_join(folder, SKILL_MD_FILE);
    return write_new_file(path, skill_md_write(entry, name), err);
}

/* `path` may hold other skills. */
static int write_folders(const char *path, const Bank *bank, Error *err) {
    if (!folder_make(path, err)) return STATUS_BAD_INPUT;
    AUTO_FREE BankEntries entries = entries_of(bank);
    AUTO(strings_free) Strings names = skill_md_names(&entries), made = {0};
    int status = STATUS_DONE;
    for (size_t i = 0; status == STATUS_DONE && i < entries.n; i++)
        status = write_folder(&made, path_join(path, names.items[i]), &entries.items[i],
                              names.items[i], err);
    for (size_t i = 0; status != STATUS_DONE && i < made.n; i++)
        path_remove(made.items[i], &(Error){0});
    return status;
}

static const struct {
    const char *name, *ending;
    int (*write)(const char *path, const Bank *bank, Error *err);
} FORMATS[] = {
    {"json", ".json", write_json},
    {"csv", ".csv", write_csv},
    {"skill-md", NULL, write_folders},
};

static bool is_chosen(size_t format, const SkillsArgs *args) {
    if (args->format) return text_equal(args->format, FORMATS[format].name);
    return FORMATS[format].ending && text_ends_with(args->operand, FORMATS[format].ending);
}

int skills_export(BankSource *source, const SkillsArgs *args, Error *err) {
    const char *path = args->operand;
    size_t format = 0;
    while (format < COUNT_OF(FORMATS) && !is_chosen(format, args)) format++;
    if (format == COUNT_OF(FORMATS) || !*path) {
        error_write(err, "skills export needs a PATH and --format json, csv or skill-md; one that "
                         "ends in .json or .csv needs no --format");
        return STATUS_BAD_INPUT;
    }
    if (source->has_tips && FORMATS[format].write != write_json) {
        error_write(err, "%s holds EMPO²'s tips, which skills export writes only as json",
                    source->file);
        return STATUS_BAD_INPUT;
    }
    int status = source->has_tips ? write_new_json(path, buffers_to_json(&source->tips), err)
                                  : FORMATS[format].write(path, &source->bank, err);
    if (status == STATUS_DONE)
        log_info("wrote %zu %s(s) to %s",
                 bank_count_skills(&source->bank) + buffers_count_tips(&source->tips),
                 source->has_tips ? "tip" : "skill", path);
    return status;
}
