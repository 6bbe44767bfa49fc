#include "envs/search/exact_match.h"

#include <ctype.h>

#include "envs/search/characters.h"

enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };

/* Unicode's Case_Ignorable: marks, modifiers, and punctuation that may stand inside a word. */
static bool is_case_ignorable(int32_t character) {
    static const int32_t INSIDE_WORDS[] = {'\'',   '.',    ':',    0xb7,   0x387,  0x55f,
                                           0x5f4,  0x2018, 0x2019, 0x2024, 0x2027, 0xfe13,
                                           0xfe52, 0xfe55, 0xff07, 0xff0e, 0xff1a};
    for (size_t i = 0; i < COUNT_OF(INSIDE_WORDS); i++)
        if (character == INSIDE_WORDS[i]) return true;
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK;
}

/* Unicode's Cased, which takes in the ordinal signs and three boxed alphabets. */
static bool is_cased(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    bool is_boxed = character >= 0x1f130 && character < 0x1f190 && (character - 0x1f130) % 32 < 26;
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
           utf8proc_tolower(character) != utf8proc_toupper(character) || character == 0xaa ||
           character == 0xba || is_boxed;
}

/* Whether the nearest character on one side that is not case-ignorable has a case. */
static bool has_cased_neighbour(const Ids *characters, size_t at, int direction) {
    do {
        at += (size_t)direction;
    } while (at < characters->n && is_case_ignorable(characters->items[at]));
    return at < characters->n && is_cased(characters->items[at]);
}

static Ids lower_without_punctuation(const Ids *characters) {
    Ids lower = {0};
    for (size_t i = 0; i < characters->n; i++) {
        int32_t character = characters->items[i];
        if (character < 0x80 && ispunct(character)) continue;
        bool is_final_sigma = character == CAPITAL_SIGMA &&
                              has_cased_neighbour(characters, i, -1) &&
                              !has_cased_neighbour(characters, i, 1);
        VEC_PUSH(&lower, is_final_sigma ? FINAL_SIGMA : utf8proc_tolower(character));
        if (character == DOTTED_CAPITAL_I) VEC_PUSH(&lower, DOT_ABOVE);
    }
    return lower;
}

static bool is_article(const char *word) {
    return text_equal(word, "a") || text_equal(word, "an") || text_equal(word, "the");
}

static char *normalise(const char *answer, bool keeps_articles) {
    AUTO_FREE Ids characters = characters_decode(answer),
                  lower = lower_without_punctuation(&characters);
    Text normal = {0};
    bool after_gap = false;
    /* A piece is a whole word, or one character that is in none. */
    for (size_t start = 0, end = 0; start < lower.n; start = end) {
        while (end < lower.n && character_is_alphanumeric(lower.items[end])) end++;
        end = MAX(end, start + 1);
        AUTO_FREE char *piece = characters_encode(lower.items + start, end - start);
        bool is_gap = is_python_space(lower.items[start]) || (!keeps_articles && is_article(piece));
        if (!is_gap) text_addf(&normal, "%s%s", after_gap && normal.n ? " " : "", piece);
        after_gap = is_gap;
    }
    return text_take(&normal);
}

char *answer_normalise(const char *answer) { return normalise(answer, false); }

/* The first that is not empty of ever milder normal forms. None can equal one of another kind,
 * since the second has only articles, and the third only punctuation. */
static char *comparable_form(const char *answer) {
    for (int keeps_articles = 0; keeps_articles <= 1; keeps_articles++) {
        char *normal = normalise(answer, keeps_articles);
        if (*normal) return normal;
        free(normal);
    }
    return text_fold(answer, strlen(answer));
}

bool answer_matches(const char *answer, const Strings *golden_answers) {
    AUTO_FREE char *given = comparable_form(answer);
    bool matches = false;
    for (size_t i = 0; *given && !matches && i < golden_answers->n; i++) {
        AUTO_FREE char *golden = comparable_form(golden_answers->items[i]);
        matches = text_equal(given, golden);
    }
    return matches;
}
