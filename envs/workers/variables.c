#include "envs/workers/variables.h"

#include <unistd.h>

#include "engine/base/log.h"
#include "engine/base/secret.h"

#define HASH_SEED "PYTHONHASHSEED"

static bool is_named(const char *variable, const char *name) {
    return text_starts_with(variable, name) && variable[strlen(name)] == '=';
}

static bool is_withheld(const char *variable, const EnvOptions *options, const char *key_env,
                        const Strings *keys) {
    for (size_t i = 0; i < options->pass_variables.n; i++)
        if (is_named(variable, options->pass_variables.items[i])) return false;
    return is_named(variable, key_env) || is_named(variable, SECRET_USUAL_VARIABLE) ||
           secret_is_in(variable, keys);
}

Strings variables_for_worker(const EnvOptions *options, const char *key_env, const Strings *keys) {
    Strings variables = {0};
    for (char **each = environ; *each; each++)
        if (!is_withheld(*each, options, key_env, keys) && !is_named(*each, HASH_SEED))
            strings_add(&variables, *each);

    /* A Python set must have one order in every worker and rank. */
    const char *seed = getenv(HASH_SEED);
    bool is_number = seed && *seed && !seed[strspn(seed, "0123456789")];
    VEC_PUSH(&variables, text_format(HASH_SEED "=%s", is_number ? seed : "0"));

    for (size_t i = 0; i < options->pass_variables.n; i++)
        if (!getenv(options->pass_variables.items[i]))
            log_warning("name %zu in env.pass_variables is not that of a variable that is set",
                        i + 1);
    return variables;
}
