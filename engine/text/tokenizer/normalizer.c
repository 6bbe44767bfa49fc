#include "engine/text/tokenizer/normalizer.h"

#include <assert.h>
#include <utf8proc.h>

typedef VEC(int32_t) Characters;

enum {
    MAX_DECOMPOSITION = 4,
    CAPITAL_I_WITH_DOT = 0x130,
    COMBINING_DOT = 0x307,
    HANGUL_VOWEL_O_YAE = 0x11A7,
    REPLACEMENT_CHARACTER = 0xFFFD,
};

bool normalizer_load(Normalizer *normalizer, const cJSON *json, Error *err) {
    *normalizer = (Normalizer){0};
    if (!json) return true;
    const char *type = json_string(json, "type", "");
    if (text_equal(type, "NFC")) {
        normalizer->compose = true;
    } else if (text_equal(type, "BertNormalizer")) {
        normalizer->clean = json_bool(json, "clean_text", true);
        normalizer->space_ideographs = json_bool(json, "handle_chinese_chars", true);
        normalizer->lowercase = json_bool(json, "lowercase", true);
        normalizer->strip_accents = json_bool(json, "strip_accents", normalizer->lowercase);
    } else {
        return error_set(err, "the normalizer \"%s\" is not supported", type);
    }
    return true;
}

static int combining_class(int32_t character) {
    return utf8proc_get_property(character)->combining_class;
}

/* A stable sort by combining class. utf8proc's own takes quadratic time on a long run. */
static void order_marks(int32_t *marks, size_t n_marks) {
    enum { CHARACTER_BITS = 21, CLASS_SHIFT = 56 };
    AUTO_FREE uint64_t *keys = NEW_ARRAY(uint64_t, n_marks);
    for (size_t i = 0; i < n_marks; i++)
        keys[i] = (uint64_t)combining_class(marks[i]) << CLASS_SHIFT | i << CHARACTER_BITS |
                  (uint64_t)marks[i];
    qsort(keys, n_marks, sizeof *keys, compare_uint64);
    for (size_t i = 0; i < n_marks; i++) marks[i] = (int32_t)(keys[i] % (1U << CHARACTER_BITS));
}

/* To NFD. */
static void decompose(Characters *characters) {
    Characters parts = {0};
    for (size_t i = 0; i < characters->n; i++) {
        VEC_RESERVE(&parts, parts.n + MAX_DECOMPOSITION);
        utf8proc_ssize_t n_parts =
            utf8proc_decompose_char(characters->items[i], parts.items + parts.n, MAX_DECOMPOSITION,
                                    UTF8PROC_DECOMPOSE, NULL);
        assert(n_parts > 0 && n_parts <= MAX_DECOMPOSITION);
        parts.n += (size_t)n_parts;
    }
    for (size_t start = 0, end = 0; start < parts.n; start = ++end) {
        while (end < parts.n && combining_class(parts.items[end]) != 0) end++;
        if (end - start > 1) order_marks(parts.items + start, end - start);
    }
    VEC_FREE(characters);
    *characters = parts;
}

/* From NFD to NFC. utf8proc would lose U+11A7 after a syllable, so a new run starts at each. */
static void compose(Characters *characters) {
    int32_t *items = characters->items;
    size_t n_composed = 0;
    for (size_t start = 0, end = 0; start < characters->n; start = end) {
        for (end++; end < characters->n && items[end] != HANGUL_VOWEL_O_YAE;) end++;
        size_t n_run = (size_t)utf8proc_normalize_utf32(
            items + start, (utf8proc_ssize_t)(end - start), UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        memmove(items + n_composed, items + start, n_run * sizeof *items);
        n_composed += n_run;
    }
    characters->n = n_composed;
}

static bool is_invisible(int32_t character) {
    if (character == '\t' || character == '\n' || character == '\r') return false;
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO || character == REPLACEMENT_CHARACTER;
}

static bool is_ideograph(int32_t character) {
    static const int32_t ranges[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                        {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                        {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (character >= ranges[i][0] && character <= ranges[i][1]) return true;
    return false;
}

static void read_character(const Normalizer *normalizer, Characters *out, int32_t character) {
    if (normalizer->clean && is_invisible(character)) return;
    if (normalizer->clean && is_white_space(character)) character = ' ';
    bool spaced = normalizer->space_ideographs && is_ideograph(character);
    if (spaced) VEC_PUSH(out, ' ');
    VEC_PUSH(out, character);
    if (spaced) VEC_PUSH(out, ' ');
}

static void write_character(const Normalizer *normalizer, Text *out, int32_t character) {
    if (normalizer->strip_accents && utf8proc_category(character) == UTF8PROC_CATEGORY_MN) return;
    text_add_character(out, normalizer->lowercase ? utf8proc_tolower(character) : character);
    if (normalizer->lowercase && character == CAPITAL_I_WITH_DOT)
        text_add_character(out, COMBINING_DOT);
}

static bool is_ascii(Slice text) {
    for (size_t i = 0; i < text.n; i++)
        if ((uint8_t)text.bytes[i] >= 0x80) return false;
    return true;
}

Slice normalizer_apply(const Normalizer *normalizer, Text *buffer, Slice text) {
    bool composes = normalizer->compose && !is_ascii(text);
    if (!composes && !normalizer->clean && !normalizer->space_ideographs &&
        !normalizer->strip_accents && !normalizer->lowercase)
        return text;

    AUTO_FREE Characters characters = {0};
    while (text.n > 0) read_character(normalizer, &characters, slice_next(&text));
    if (composes || normalizer->strip_accents) decompose(&characters);
    if (composes) compose(&characters);
    buffer->n = 0;
    for (size_t i = 0; i < characters.n; i++)
        write_character(normalizer, buffer, characters.items[i]);
    return slice_of_text(buffer);
}
