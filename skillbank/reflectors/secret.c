#include "skillbank/reflectors/secret.h"

#include <ctype.h>

#include "skillbank/excerpt.h"

/* Shorter pieces can be plain words, as in "sk-no-key-required". */
enum { LEAST_PIECE_BYTES = 12, LEAST_REAL_KEY_BYTES = 8 };

static bool is_word(const char *string, size_t at, size_t n_bytes) {
    return (at == 0 || !isalnum((unsigned char)string[at - 1])) &&
           !isalnum((unsigned char)string[at + n_bytes]);
}

char *secret_tidy(const char *string, const char *key, size_t max_characters) {
    size_t n_bytes = strlen(string), key_bytes = strlen(key);
    size_t piece = MIN(key_bytes, LEAST_PIECE_BYTES), hidden_until = 0;
    Text text = {0};
    for (size_t at = 0; at < n_bytes; at++) {
        if (piece && piece <= n_bytes - at && memmem(key, key_bytes, string + at, piece) &&
            (key_bytes >= LEAST_REAL_KEY_BYTES || is_word(string, at, piece))) {
            if (at >= hidden_until) text_add(&text, "***");
            hidden_until = at + piece;
        }
        if (at >= hidden_until) text_add_bytes(&text, string + at, 1);
    }
    char *tidy = excerpt_tidy(text.n ? text.items : "", max_characters);
    VEC_FREE(&text);
    return tidy;
}
