#include "skillbank/reflectors/api_settings.h"

#include <ctype.h>

#include "engine/base/http.h"
#include "engine/base/secret.h"

static bool check_key(const ApiOptions *options, Error *err) {
    if (!*options->key_env) return true;
    char *key = secret_read(options->key_env);
    size_t n_plain = 0;
    while (isgraph((unsigned char)key[n_plain])) n_plain++;
    bool is_empty = !*key, is_plain = !key[n_plain];
    free(key);
    if (is_empty)
        return error_set(err,
                         "the api reflector needs its key in the environment variable %s; for a "
                         "server that takes none, set api.key_env=",
                         options->key_env);
    return is_plain || error_set(err, "the key in %s holds a space, a line break or non-ASCII text",
                                 options->key_env);
}

bool api_check(const ApiOptions *options, Error *err) {
    if (!*options->url || !*options->model)
        return error_set(err, "the api reflector needs %s",
                         *options->url ? "api.model" : "api.url");
    return (http_check_url(options->url, err) || error_wrap(err, "api.url")) &&
           check_key(options, err);
}
