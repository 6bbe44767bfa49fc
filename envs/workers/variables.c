#include "envs/workers/variables.h"

#include <unistd.h>

#include "engine/base/secret.h"

#define HASH_SEED "PYTHONHASHSEED"
#define PYTHON_PATH "PYTHONPATH"

static bool is_named(const char *variable, const char *name) {
    return text_starts_with(variable, name) && variable[strlen(name)] == '=';
}

static bool is_withheld(const char *variable, const Strings *passed, const char *key_env,
                        const Strings *keys) {
    for (size_t i = 0; i < passed->n; i++)
        if (is_named(variable, passed->items[i])) return false;
    return is_named(variable, key_env) || is_named(variable, SECRET_USUAL_VARIABLE) ||
           secret_is_in(variable, keys);
}

static void append_python_path(Strings *variables, const char *folder) {
    for (size_t i = 0; i < variables->n; i++) {
        char *own = variables->items[i];
        if (!is_named(own, PYTHON_PATH)) continue;
        /* An empty entry would stand for the working folder. */
        variables->items[i] =
            text_format("%s%s%s", own, text_equal(own, PYTHON_PATH "=") ? "" : ":", folder);
        free(own);
        return;
    }
    VEC_PUSH(variables, text_format(PYTHON_PATH "=%s", folder));
}

Strings variables_for_worker(const Strings *passed, const char *python_path, const char *key_env,
                             const Strings *keys) {
    Strings variables = {0};
    for (char **each = environ; *each; each++)
        if (!is_withheld(*each, passed, key_env, keys) && !is_named(*each, HASH_SEED))
            strings_add(&variables, *each);
    if (python_path) append_python_path(&variables, python_path);

    /* A Python set must have one order in every worker and rank. */
    const char *seed = getenv(HASH_SEED);
    bool is_number = seed && *seed && !seed[strspn(seed, "0123456789")];
    VEC_PUSH(&variables, text_format(HASH_SEED "=%s", is_number ? seed : "0"));
    return variables;
}
