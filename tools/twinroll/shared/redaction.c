#include "tools/twinroll/shared/redaction.h"

#include "engine/base/http.h"

/* The least bytes of a value that is looked for: a shorter one, such as 3, is found all over a
 * text. An error is the likeliest to quote a setting. */
enum { REDACTION_IN_TEXT = 6, REDACTION_IN_ERROR = 3 };

static void seek(Redaction *redaction, const char *start, size_t n_bytes) {
    AUTO_FREE char *part = text_format("%.*s", (int)n_bytes, start);
    if (n_bytes) strings_intern(&redaction->sought, part);
}

/* The text, and what a program may take from it: a password in an address, or a value after "=". */
static void seek_parts(Redaction *redaction, const char *text) {
    seek(redaction, text, strlen(text));
    const char *at = strrchr(text, '@'), *start = at;
    while (at && start > text && !strchr(":/", start[-1])) start--;
    if (at) seek(redaction, start, (size_t)(at - start));
    for (const char *sign = text; (sign = strchr(sign, '=')); sign++)
        seek(redaction, sign + 1, strcspn(sign + 1, "&;# "));
}

static void seek_strings(Redaction *redaction, const cJSON *json) {
    if (cJSON_IsString(json)) seek_parts(redaction, json->valuestring);
    for (const cJSON *item = json->child; item; item = item->next) seek_strings(redaction, item);
}

/* All of the string but its first `n_shown` bytes. A worker reads an option's value as JSON. */
static void hide(Redaction *redaction, cJSON *string, size_t n_shown) {
    const char *value = string->valuestring + n_shown;
    seek_parts(redaction, value);
    cJSON *parsed = cJSON_Parse(value);
    if (parsed) seek_strings(redaction, parsed);
    cJSON_Delete(parsed);
    AUTO_FREE Text shown = {0};
    text_addf(&shown, "%.*s(hidden", (int)n_shown, string->valuestring);
    if (redaction->numbers)
        text_addf(&shown, " %zu", strings_intern(&redaction->hidden, value) + 1);
    text_add(&shown, ")");
    cJSON_SetValuestring(string, shown.items);
}

static void hide_addresses(Redaction *redaction, cJSON *json) {
    if (cJSON_IsString(json) && http_url_may_hold_secret(json->valuestring) &&
        (strstr(json->valuestring, "://") || (json->string && text_equal(json->string, "url"))))
        hide(redaction, json, 0);
    for (cJSON *item = json->child; item; item = item->next) hide_addresses(redaction, item);
}

void redaction_hide_settings(Redaction *redaction, cJSON *settings) {
    const cJSON *env = json_get(settings, "env"), *command = json_get(env, "command"),
                *options = json_get(env, "options");
    for (cJSON *option = options->child; option; option = option->next) {
        const char *sign = strchr(option->valuestring, '=');
        hide(redaction, option, sign ? (size_t)(sign + 1 - option->valuestring) : 0);
    }
    for (cJSON *word = command->child; word; word = word->next)
        if (word != command->child) hide(redaction, word, 0);
    hide_addresses(redaction, settings);
}

/* Sought texts may overlap, so all are marked before any is replaced. */
static char *redaction_apply(const Redaction *redaction, const char *text, size_t min_bytes) {
    size_t n_bytes = strlen(text);
    AUTO_FREE bool *is_hidden = NEW_ARRAY(bool, n_bytes + 1);
    for (size_t i = 0; i < redaction->sought.n; i++) {
        const char *sought = redaction->sought.items[i];
        if (strlen(sought) < min_bytes) continue;
        for (const char *at = text; (at = strstr(at, sought)); at++)
            memset(is_hidden + (at - text), true, strlen(sought));
    }
    Text shown = {0};
    for (size_t i = 0; i < n_bytes; i++) {
        if (!is_hidden[i]) text_add_bytes(&shown, text + i, 1);
        if (is_hidden[i] && !is_hidden[i + 1]) text_add(&shown, "(hidden)");
    }
    return text_take(&shown);
}

void redaction_free(Redaction *redaction) {
    strings_free(&redaction->hidden);
    strings_free(&redaction->sought);
}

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
void redaction_add_clipped(cJSON *object, const char *key, const char *text, size_t max_bytes,
                           const Redaction *redaction) {
    AUTO_FREE char *safe = redaction_apply(
        redaction, text, text_equal(key, "error") ? REDACTION_IN_ERROR : REDACTION_IN_TEXT);
    AUTO_FREE char *clipped = clip(safe, max_bytes);
    cJSON_AddStringToObject(object, key, clipped);
}
