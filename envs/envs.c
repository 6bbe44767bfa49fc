#include "envs/envs.h"

#include "envs/alfworld/alfworld.h"
#include "envs/chores/chores.h"
#include "envs/search/search.h"
#include "envs/workers/shipped_worker.h"
#include "envs/workers/worker_pool.h"

static const struct {
    const char *name;
    bool (*create)(Env **out, const Settings *settings, uv_loop_t *loop, Error *err);
} ENVIRONMENTS[] = {
    {"chores", chores_create},
    {"alfworld", alfworld_create},
    {"alfworld-official", alfworld_official_create},
    {"search", search_create},
    {"webshop", webshop_create},
    {"scienceworld", scienceworld_create},
    {"python", python_class_create},
    {"worker", worker_pool_create_custom},
};

bool env_create(Env **out, const Settings *settings, uv_loop_t *loop, Error *err) {
    *out = NULL;
    for (size_t i = 0; i < COUNT_OF(ENVIRONMENTS); i++)
        if (text_equal(settings->env_name, ENVIRONMENTS[i].name))
            return ENVIRONMENTS[i].create(out, settings, loop, err);

    Text known = {0};
    for (size_t i = 0; i < COUNT_OF(ENVIRONMENTS); i++)
        text_addf(&known, "%s%s", i ? ", " : "", ENVIRONMENTS[i].name);
    error_write(err, "env.name: unknown environment \"%s\"; the known ones are %s",
                settings->env_name, known.items);
    VEC_FREE(&known);
    return false;
}
