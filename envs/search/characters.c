#include "envs/search/characters.h"

Ids characters_decode(const char *text) {
    Ids characters = {0};
    for (int32_t character = 0; *text;) {
        utf8proc_ssize_t n_bytes = utf8proc_iterate((const uint8_t *)text, -1, &character);
        if (n_bytes < 0) break;
        VEC_PUSH(&characters, character);
        text += n_bytes;
    }
    return characters;
}

char *characters_encode(const int32_t *characters, size_t n_characters) {
    Text text = {0};
    for (size_t i = 0; i < n_characters; i++) text_add_character(&text, characters[i]);
    return text_take(&text);
}

bool character_is_alphanumeric(int32_t character) {
    char group = *utf8proc_category_string(character);
    return group == 'L' || group == 'N';
}

bool character_is_mark(int32_t character) { return *utf8proc_category_string(character) == 'M'; }

static bool is_within(int32_t character, const int32_t (*ranges)[2], size_t n_ranges) {
    for (size_t i = 0; i < n_ranges; i++)
        if (character >= ranges[i][0] && character <= ranges[i][1]) return true;
    return false;
}

bool character_is_ideograph(int32_t character) {
    static const int32_t RANGES[][2] = {
        {0x3005, 0x3007}, {0x3400, 0x9fff}, {0xf900, 0xfaff}, {0x20000, 0x3ffff}};
    return is_within(character, RANGES, COUNT_OF(RANGES));
}

/* Their digits are read as numbers are, not as letters. */
bool character_is_unspaced(int32_t character) {
    static const int32_t RANGES[][2] = {
        {0x0e00, 0x0eff} /* Thai, Lao */,      {0x1000, 0x109f} /* Burmese */,
        {0x1780, 0x17ff} /* Khmer */,          {0x3040, 0x312f} /* kana, Bopomofo */,
        {0x31f0, 0x31ff} /* small katakana */, {0xac00, 0xd7a3} /* Hangul */};
    return character_is_ideograph(character) || (is_within(character, RANGES, COUNT_OF(RANGES)) &&
                                                 *utf8proc_category_string(character) == 'L');
}

void characters_fold_width(Ids *characters) {
    enum { FIRST_FORM = 0xff00, LAST_FORM = 0xffef, VOICED = 0x3099, SEMI_VOICED = 0x309a };
    int32_t *items = characters->items;
    size_t n = 0;
    for (size_t i = 0; i < characters->n; i++) {
        int32_t character = items[i];
        if (character >= FIRST_FORM && character <= LAST_FORM)
            utf8proc_decompose_char(items[i], &character, 1, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT,
                                    NULL);
        items[n++] = character;
        if (n > 1 && (character == VOICED || character == SEMI_VOICED) &&
            utf8proc_normalize_utf32(items + n - 2, 2, UTF8PROC_COMPOSE) == 1)
            n--;
    }
    characters->n = n;
}
