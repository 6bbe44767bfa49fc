#include "envs/search/search.h"

bool search_create(Env **out, const Settings *settings, uv_loop_t *loop, Error *err) {
    (void)out, (void)settings, (void)loop;
    return error_set(err, "env.name=search is not implemented");
}
