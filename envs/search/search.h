/* search.h: question answering with a search engine, in SearchEnv-R1's protocol. */
#ifndef ENVS_SEARCH_SEARCH_H
#define ENVS_SEARCH_SEARCH_H
#include "envs/envs.h"

bool search_create(Env **out, const EnvOptions *options, const RunInfo *run, uv_loop_t *loop,
                   Error *err);

#endif
