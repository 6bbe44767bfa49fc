#include "envs/search/remote_reply.h"

enum { MAX_QUOTED_BYTES = 200 };

bool remote_reply_read(cJSON **out, const HttpReply *reply, size_t n_queries, Error *err) {
    if (reply->error) return error_set(err, "%s", reply->error);
    if (reply->status != 200) {
        char *start = text_fold(reply->body, MIN(reply->n_bytes, MAX_QUOTED_BYTES));
        error_write(err, "status %d%s%s", reply->status, *start ? ": " : "", start);
        free(start);
        return false;
    }
    if (!json_parse(out, reply->body, reply->n_bytes, err)) return error_wrap(err, "its reply");
    const cJSON *result = json_get(*out, "result");
    return (cJSON_IsArray(result) && (size_t)cJSON_GetArraySize(result) == n_queries) ||
           error_set(err, "its reply has no \"result\" with a list for each query");
}

bool remote_reply_passages(Strings *passages, const cJSON *json, size_t query, size_t max_passages,
                           Error *err) {
    const cJSON *hits = cJSON_GetArrayItem(json_get(json, "result"), (int)query);
    if (!cJSON_IsArray(hits)) return error_set(err, "a query's result is not a list");
    for (const cJSON *hit = hits->child; hit && passages->n < max_passages; hit = hit->next) {
        /* The server that reranks gives the contents as the document itself. */
        const char *contents =
            json_string(json_get(hit, "document"), "contents", json_string(hit, "document", NULL));
        if (!contents) return error_set(err, "a result has no \"document\" with \"contents\"");
        strings_add(passages, contents);
    }
    return true;
}
