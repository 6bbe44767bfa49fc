#include "tools/twinroll/skills/skill_md.h"

#include <ctype.h>
#include <inttypes.h>
#include <utf8proc.h>

#include "skillbank/excerpt.h"
#include "tools/twinroll/skills/escape.h"

enum {
    FORMAT_VERSION = 1,
    MAX_STEM_BYTES = 54, /* of a name's 64, which leaves room for a number */
    MAX_DESCRIPTION_CHARACTERS = 1024,
};

static char *stem_of(const Skill *skill) {
    char *words = text_format("%s %s", skill->id, skill->advice.title);
    Text stem = {0};
    bool is_new_word = false;
    for (const char *at = words; *at && stem.n + is_new_word < MAX_STEM_BYTES; at++) {
        bool is_letter = isascii((unsigned char)*at) && isalnum((unsigned char)*at);
        if (is_letter)
            text_addf(&stem, "%s%c", is_new_word ? "-" : "", tolower((unsigned char)*at));
        is_new_word = !is_letter && stem.n > 0;
    }
    free(words);
    return stem.n ? text_take(&stem) : alloc_string("skill");
}

Strings skill_md_names(const Cards *cards) {
    Strings names = {0};
    StringMap last_numbers = {0}; /* for each name that is taken */
    for (size_t i = 0; i < cards->n; i++) {
        char *stem = stem_of(cards->items[i].skill), *name = alloc_string(stem);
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
    string_map_free(&last_numbers);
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

static void add_description(Text *text, const Advice *advice) {
    Text whole = {0};
    text_addf(&whole, "%s: %s", advice->title, advice->principle);
    if (*advice->when_to_apply) text_addf(&whole, " (when to apply: %s)", advice->when_to_apply);
    char *description = excerpt_tidy(whole.items, MAX_DESCRIPTION_CHARACTERS);
    add_member(text, "description", description);
    free(description);
    VEC_FREE(&whole);
}

/* On one line after `lead`, so that it starts no block. Agents also give meaning to ` and $. */
static void add_paragraph(Text *text, const char *lead, const char *string) {
    char *tidy = excerpt_tidy(string, SIZE_MAX), *line = escape_line(tidy);
    if (*line) text_addf(text, "\n%s ", lead);
    for (const char *at = line; *at; at++) {
        if (strchr("\\`*_[]<>&~#$@", *at)) text_add(text, "\\");
        text_add_bytes(text, at, 1);
    }
    if (*line) text_add(text, "\n");
    free(line);
    free(tidy);
}

char *skill_md_write(const Card *card, const char *name) {
    const Skill *skill = card->skill;
    Text text = {0};
    text_add(&text, "---\n");
    add_member(&text, "name", name);
    add_description(&text, &skill->advice);
    text_addf(&text, "metadata:\n  twinroll-version: \"%d\"\n", FORMAT_VERSION);
    add_member(&text, "  twinroll-id", skill->id);
    add_member(&text, "  twinroll-pool", pool_name(card->kind));
    text_addf(&text, "  twinroll-utility: \"%g\"\n  twinroll-credits: \"%" PRId64 "\"\n---\n",
              skill->utility, skill->retrieval_count);
    add_paragraph(&text, "#", skill->advice.title);
    add_paragraph(&text, "**Principle:**", skill->advice.principle);
    add_paragraph(&text, "**When to apply:**", skill->advice.when_to_apply);
    add_paragraph(&text, skill->has_topic ? "**Topic:**" : "**Learnt in:**", card->key);
    return text_take(&text);
}
