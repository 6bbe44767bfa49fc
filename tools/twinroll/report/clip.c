#include "tools/twinroll/report/clip.h"

static size_t start_of_character(const char *text, size_t at) {
    while (at && is_continuation_byte(text[at])) at--;
    return at;
}

static char *clip(const char *text, size_t max_bytes) {
    size_t n_bytes = strlen(text);
    if (n_bytes <= max_bytes) return alloc_string(text);
    size_t head = start_of_character(text, max_bytes / 2);
    size_t tail = start_of_character(text, n_bytes - max_bytes / 2);
    return text_format("%.*s […%zu bytes left out…] %s", (int)head, text, tail - head, text + tail);
}

/* Redaction comes first, since a cut could leave half of a secret. */
void clip_add(cJSON *object, const char *key, const char *text, size_t max_bytes,
              const Redaction *redaction) {
    char *safe = redaction_apply(redaction, text,
                                 text_equal(key, "error") ? REDACTION_IN_ERROR : REDACTION_IN_TEXT);
    char *clipped = clip(safe, max_bytes);
    cJSON_AddStringToObject(object, key, clipped);
    free(clipped);
    free(safe);
}
