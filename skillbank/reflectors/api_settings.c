#include "skillbank/reflectors/api_settings.h"

#include <ctype.h>

#include "engine/base/http.h"

/* Trimmed, since a key that was read from a file may end in a carriage return. */
char *api_read_key(const Settings *settings) {
    const char *key = getenv(settings->api_key_env);
    return key ? text_trim(key, strlen(key)) : alloc_string("");
}

/* Anything else that names no variable may be the key itself, even if it is in capitals. */
static bool is_usual_name(const char *name) {
    return !name[strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")] &&
           (text_ends_with(name, "_KEY") || text_ends_with(name, "_TOKEN"));
}

bool api_check_secrets(const Settings *settings, Error *err) {
    if (http_url_may_hold_secret(settings->api_url))
        return error_set(err, "api.url may not hold a password, a query or a fragment, as it is "
                              "saved with the run: give the key in the variable of api.key_env");
    const char *name = settings->api_key_env;
    return !*name || is_usual_name(name) || getenv(name) ||
           error_set(err, "api.key_env must be the name of an environment variable that is set, "
                          "and not the key itself; if no key is needed, set api.key_env=");
}

static bool check_key(const Settings *settings, Error *err) {
    if (!*settings->api_key_env) return true;
    char *key = api_read_key(settings);
    size_t n_plain = 0;
    while (isgraph((unsigned char)key[n_plain])) n_plain++;
    bool is_empty = !*key, is_plain = !key[n_plain];
    free(key);
    if (is_empty)
        return error_set(err,
                         "the api reflector needs its key in the environment variable %s; for a "
                         "server that takes none, set api.key_env=",
                         settings->api_key_env);
    return is_plain || error_set(err, "the key in %s holds a space, a line break or non-ASCII text",
                                 settings->api_key_env);
}

bool api_check(const Settings *settings, Error *err) {
    if (!*settings->api_url || !*settings->api_model)
        return error_set(err, "the api reflector needs %s",
                         *settings->api_url ? "api.model" : "api.url");
    return (http_check_url(settings->api_url, err) || error_wrap(err, "api.url")) &&
           check_key(settings, err);
}
