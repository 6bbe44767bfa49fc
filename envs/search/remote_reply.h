/* remote_reply.h: reads what a Search-R1 retrieval server answers, which has a list for each query:
 *     {"result": [[{"document": {"contents": "..."}, "score": 1.5}, ...], ...]} */
#ifndef ENVS_SEARCH_REMOTE_REPLY_H
#define ENVS_SEARCH_REMOTE_REPLY_H
#include "engine/base/http.h"
#include "engine/base/json.h"

/* The caller deletes *out, which starts as NULL, also after a failure. */
bool remote_reply_read(cJSON **out, const HttpReply *reply, size_t n_queries, Error *err);
/* Appends the best passages for one of the queries. */
bool remote_reply_passages(Strings *passages, const cJSON *json, size_t query, size_t max_passages,
                           Error *err);

#endif
