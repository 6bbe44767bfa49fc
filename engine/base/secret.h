/* secret.h: finds the reflector's key, and keeps it out of text that comes from other programs. */
#ifndef BASE_SECRET_H
#define BASE_SECRET_H
#include "engine/base/json.h"

/* The variable that is secret even where api.key_env names another. */
#define SECRET_USUAL_VARIABLE "OPENAI_API_KEY"

/* The variable's value as a new string; empty if it has none. */
char *secret_read(const char *variable);

/* The keys in the variable `key_env` and the usual variable, for the caller to free. A placeholder
 * for a local server, such as "EMPTY" or "anything", is left out, since other text may hold it by
 * chance. */
Strings secret_list_keys(const char *key_env);
/* In a time that does not tell how much of a guess is right. */
bool secret_equal(const char *guess, const char *key);
bool secret_is_in(const char *string, const Strings *keys);

/* A new string with "***" in place of the key and of any long piece of it. A key of a few letters
 * is hidden only where it is a whole word. The key may be empty. */
char *secret_hide(const char *string, const char *key);
char *secret_hide_all(const char *string, const Strings *keys);
/* Hides only whole keys, since a piece of a placeholder such as "sk-1111..." may be a task's own
 * text. In each string and member name of a tree that owns them. Returns whether it found one. */
bool secret_hide_in_json(cJSON *json, const Strings *keys);
/* Likewise, for the keys of secret_list_keys. Accepts NULL. */
bool secret_hide_keys(cJSON *json, const char *key_env);

#endif
