#include "engine/base/secret.h"

#include <ctype.h>

/* Shorter pieces can be plain words, as in "sk-no-key-required". */
enum { LEAST_PIECE_BYTES = 12, LEAST_REAL_KEY_BYTES = 8 };

/* Trimmed, since a key that was read from a file may end in a carriage return. */
char *secret_read(const char *variable) {
    const char *key = getenv(variable);
    return key ? text_trim(key, strlen(key)) : alloc_string("");
}

Strings secret_list_keys(const char *key_env) {
    const char *variables[] = {key_env, SECRET_USUAL_VARIABLE};
    Strings keys = {0};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        AUTO_FREE char *key = secret_read(variables[i]);
        size_t least = strpbrk(key, "0123456789") ? LEAST_REAL_KEY_BYTES : LEAST_PIECE_BYTES;
        if (strlen(key) >= least) strings_add(&keys, key);
    }
    return keys;
}

bool secret_equal(const char *guess, const char *key) {
    size_t length = strlen(key), differences = strlen(guess) ^ length;
    for (size_t i = 0; length && guess[i]; i++)
        differences |= (uint8_t)(guess[i] ^ key[i % length]);
    return differences == 0;
}

bool secret_is_in(const char *string, const Strings *keys) {
    for (size_t i = 0; i < keys->n; i++)
        if (strstr(string, keys->items[i])) return true;
    return false;
}

static bool is_word(const char *string, size_t at, size_t n_bytes) {
    return (at == 0 || !isalnum((unsigned char)string[at - 1])) &&
           !isalnum((unsigned char)string[at + n_bytes]);
}

char *secret_hide(const char *string, const char *key) {
    size_t key_bytes = strlen(key), piece = MIN(key_bytes, LEAST_PIECE_BYTES);
    size_t taken = 0; /* the bytes before this are copied or hidden */
    Text text = {0};
    /* Only a run of the key's characters can hold a piece of it, and prose has few long ones. */
    for (size_t at = 0; string[at += strcspn(string + at, key)];) {
        size_t run_end = at + strspn(string + at, key);
        for (; at + piece <= run_end; at++) {
            if (!memmem(key, key_bytes, string + at, piece) ||
                (key_bytes < LEAST_REAL_KEY_BYTES && !is_word(string, at, piece)))
                continue;
            if (at >= taken) {
                text_add_bytes(&text, string + taken, at - taken);
                text_add(&text, "***");
            }
            taken = at + piece;
        }
        at = run_end;
    }
    text_add(&text, string + taken);
    return text_take(&text);
}

char *secret_hide_all(const char *string, const Strings *keys) {
    char *hidden = alloc_string(string);
    for (size_t i = 0; i < keys->n; i++) {
        AUTO_FREE char *before = hidden;
        hidden = secret_hide(before, keys->items[i]);
    }
    return hidden;
}

static bool hide_whole(char **string, const Strings *keys) {
    if (!*string || !secret_is_in(*string, keys)) return false;
    for (size_t i = 0; i < keys->n; i++) {
        Text text = {0};
        const char *rest = *string, *key = keys->items[i];
        for (const char *at = NULL; (at = strstr(rest, key)); rest = at + strlen(key))
            text_addf(&text, "%.*s***", (int)(at - rest), rest);
        text_add(&text, rest);
        free(*string);
        *string = text_take(&text);
    }
    return true;
}

bool secret_hide_in_json(cJSON *json, const Strings *keys) {
    bool found = hide_whole(&json->string, keys);
    found |= hide_whole(&json->valuestring, keys);
    for (cJSON *item = json->child; item; item = item->next)
        found |= secret_hide_in_json(item, keys);
    return found;
}

bool secret_hide_keys(cJSON *json, const char *key_env) {
    AUTO(strings_free) Strings keys = secret_list_keys(key_env);
    return json && secret_hide_in_json(json, &keys);
}
