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
