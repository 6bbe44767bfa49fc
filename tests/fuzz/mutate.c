#include "tests/fuzz/mutate.h"

#include <ctype.h>

#include "engine/base/json.h"

enum { MAX_REPEATED_BYTES = 4096 };

static const char AWKWARD_VALUES[] =
    "null true false 0 1 2 3 8 16 -1 0.5 255 256 257 1024 65536 4194303 16777216 2147483647 "
    "2147483648 -2147483649 4294967296 1e12 9007199254740993 1e38 1e308 1e-320 1e999 -1e999 "
    "\"\" \"1\" \"\\n\" \"..\" \"\\ud83d\\ude00\" [] [[]] [null] [0] [\"\"] {} {\"\":{}}";
static const char AWKWARD_TEXTS[] =
    "\n \r\n \t \" ' \\ , : ( ) [ ] { } - 0 99999999999999999999 %s%n \\u0000 \\ud800 \xff \xc3 "
    "\xef\xbb\xbf \u00a0 \u0130 \u03a3 e\u0301\u0323 \u1100\u1161\u11a7 \u4e2d \U0001f600";

typedef struct {
    size_t start, end;
} Span;

static char *pick_word(const char *words, Rng *rng) {
    const char *at = words + rng_below(rng, strlen(words));
    while (at > words && at[-1] != ' ') at--;
    return text_format("%.*s", (int)strcspn(at, " "), at);
}

/* `bytes` may lie in the text. */
static void splice(Text *text, Span span, const char *bytes, size_t n_bytes) {
    Text spliced = {0};
    text_add_bytes(&spliced, text->items, span.start);
    text_add_bytes(&spliced, bytes, n_bytes);
    text_add_bytes(&spliced, text->items + span.end, text->n - span.end);
    VEC_FREE(text);
    *text = spliced;
}

static bool is_in_word(char byte) {
    return isalnum((unsigned char)byte) || byte == '_' || byte == '?';
}

static Span grow_to_brackets(const Text *text, size_t at) {
    while (at > 0 && !strchr("([{", text->items[at])) at--;
    Span span = {at, at};
    for (int depth = 0; span.end < text->n && (depth > 0 || span.end == at); span.end++)
        depth += !!strchr("([{", text->items[span.end]) - !!strchr(")]}", text->items[span.end]);
    return span;
}

typedef enum { UNIT_WORD, UNIT_BRACKETS, UNIT_LINE, UNIT_BYTES, N_UNITS } Unit;

static Span pick_span(const Text *text, Unit unit, Rng *rng) {
    size_t at = rng_below(rng, text->n + 1), n_bytes = rng_below(rng, 8);
    if (unit == UNIT_BRACKETS) return grow_to_brackets(text, at);
    if (unit == UNIT_BYTES) return (Span){at, MIN(text->n, at + n_bytes)};
    Span span = {at, at};
    const char *bytes = text->items;
    bool is_line = unit == UNIT_LINE;
    while (span.start &&
           (is_line ? bytes[span.start - 1] != '\n' : is_in_word(bytes[span.start - 1])))
        span.start--;
    while (span.end < text->n && (is_line ? bytes[span.end] != '\n' : is_in_word(bytes[span.end])))
        span.end++;
    return span;
}

static void mutate_text(Text *text, const char *words, Rng *rng) {
    enum { DELETE, COPY_OVER, COPY_BEFORE, REPEAT, OWN_WORD, AWKWARD_TEXT, BYTE, N_CHANGES };
    Unit unit = (Unit)rng_below(rng, N_UNITS);
    Span span = pick_span(text, unit, rng), source = pick_span(text, unit, rng);
    size_t change = rng_below(rng, N_CHANGES);
    Text put = {0};
    text_add(&put, "");
    if (change == COPY_OVER || change == COPY_BEFORE) {
        text_add_bytes(&put, text->items + source.start, source.end - source.start);
        if (change == COPY_BEFORE) span.end = span.start;
    } else if (change == REPEAT) {
        for (size_t n = 2U << rng_below(rng, 10); n && put.n < MAX_REPEATED_BYTES; n--)
            text_add_bytes(&put, text->items + span.start, span.end - span.start);
    } else if (change == OWN_WORD || change == AWKWARD_TEXT) {
        char *word = pick_word(change == OWN_WORD ? words : AWKWARD_TEXTS, rng);
        text_add(&put, word);
        free(word);
    } else if (change == BYTE) {
        text_add_bytes(&put, &(char){(char)rng_next(rng)}, 1);
    }
    splice(text, span, put.items, put.n);
    VEC_FREE(&put);
}

typedef struct {
    cJSON *parent, *node;
} Place;
typedef VEC(Place) Places;

static void list_places(Places *places, cJSON *parent) {
    for (cJSON *node = parent->child; node; node = node->next) {
        VEC_PUSH(places, (Place){parent, node});
        list_places(places, node);
    }
}

static char *change_string(const char *string, const char *words, Rng *rng) {
    if (rng_below(rng, 3) == 0) return pick_word(words, rng);
    Text text = {0};
    text_add(&text, string);
    mutate_text(&text, words, rng);
    char *repaired = text_repair(text.items, text.n);
    VEC_FREE(&text);
    return repaired;
}

static cJSON *make_value(const cJSON *old, const cJSON *other, const char *words, Rng *rng) {
    size_t choice = rng_below(rng, 4);
    if (choice == 0) return cJSON_Duplicate(other, true);
    bool keeps_type = choice > 1;
    if (keeps_type && cJSON_IsBool(old)) return cJSON_CreateBool(cJSON_IsFalse(old));
    if (keeps_type && cJSON_IsNumber(old) && choice == 2)
        return cJSON_CreateNumber(old->valuedouble + (double)rng_below(rng, 5) - 2);
    bool is_string = keeps_type && cJSON_IsString(old);
    char *text =
        is_string ? change_string(old->valuestring, words, rng) : pick_word(AWKWARD_VALUES, rng);
    cJSON *value = is_string ? cJSON_CreateString(text) : cJSON_CreateRaw(text);
    free(text);
    return value;
}

static void set_key(cJSON *node, char *key) {
    free(node->string);
    node->string = key;
}

static void mutate_place(Place place, const cJSON *other, const char *words, Rng *rng) {
    enum { DELETE, RENAME, REPEAT, ADD, N_CHANGES = 10 }; /* the others replace */
    const char *key = place.node->string ? place.node->string : "";
    size_t change = rng_below(rng, N_CHANGES);
    if (change == DELETE) {
        cJSON_Delete(cJSON_DetachItemViaPointer(place.parent, place.node));
    } else if (change == RENAME) {
        set_key(place.node, change_string(key, words, rng));
    } else if (change == REPEAT) {
        cJSON_AddItemToArray(place.parent, cJSON_Duplicate(place.node, true));
    } else {
        cJSON *value = make_value(place.node, other, words, rng);
        set_key(value, change == ADD ? pick_word(words, rng) : alloc_string(key));
        if (change == ADD)
            cJSON_AddItemToArray(place.parent, value);
        else
            cJSON_ReplaceItemViaPointer(place.parent, place.node, value);
    }
}

/* Returns whether the span was JSON with something in it. */
static bool mutate_json(Text *text, Span span, const char *words, Rng *rng) {
    cJSON *json = NULL;
    Error err;
    Places places = {0};
    if (json_parse(&json, text->items + span.start, span.end - span.start, &err))
        list_places(&places, json);
    bool is_json = places.n > 0;
    if (is_json) {
        Place place = places.items[rng_below(rng, places.n)];
        mutate_place(place, places.items[rng_below(rng, places.n)].node, words, rng);
        char *printed = cJSON_PrintUnformatted(json);
        splice(text, span, printed, strlen(printed));
        cJSON_free(printed);
    }
    VEC_FREE(&places);
    cJSON_Delete(json);
    return is_json;
}

/* Half by its size, and half whatever its size. */
static Text *pick_part(Input *input, Rng *rng) {
    size_t n_bytes = 0;
    for (size_t i = 0; i < input->n; i++) n_bytes += input->items[i].bytes.n;
    size_t n_even = 1 + n_bytes / MAX(input->n, 1);
    size_t at = rng_below(rng, n_bytes + input->n * n_even);
    Part *part = input->items;
    for (; at >= part->bytes.n + n_even; part++) at -= part->bytes.n + n_even;
    /* In an input of named parts, nothing reads the first. */
    return &(part == input->items && input->n > 1 && !part->bytes.n ? part + 1 : part)->bytes;
}

void mutate(Input *input, const char *words, Rng *rng) {
    Text *text = pick_part(input, rng);
    if (rng_below(rng, 8) == 0 || (!mutate_json(text, (Span){0, text->n}, words, rng) &&
                                   !mutate_json(text, pick_span(text, UNIT_LINE, rng), words, rng)))
        mutate_text(text, words, rng);
}
