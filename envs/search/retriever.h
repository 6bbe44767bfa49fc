/* retriever.h: what finds passages for a query, without holding up the event loop. */
#ifndef ENVS_SEARCH_RETRIEVER_H
#define ENVS_SEARCH_RETRIEVER_H
#include "engine/base/http.h"
#include "engine/base/json.h"
#include "envs/envs.h"

/* The caller owns it, and keeps it as it is until the answer or until it cancels. */
typedef struct Lookup Lookup;
struct Lookup {
    char *query;
    /* Called once, later, from the loop. Either `error` is set, or `passages` holds the best ones
     * first, as the corpus's "contents". Both are borrowed. It must not call the retriever. */
    void (*answer)(Lookup *, const Strings *passages, const char *error);
};

/* An implementation embeds this as its first member. */
typedef struct Retriever Retriever;
struct Retriever {
    void (*start)(Retriever *, Lookup *lookup);
    /* No answer comes afterwards. A lookup that is not under way is left alone. */
    void (*cancel)(Retriever *, Lookup *lookup);
    /* Once no lookup is under way. Leaves nothing on the loop. */
    void (*destroy)(Retriever *);
};

/* search.corpus, which need not exist, or else the corpus in env.data, for the caller to free; or
 * NULL. */
char *retriever_find_corpus(const EnvOptions *options, Error *err);

/* Both borrow `options` and `loop`. The first indexes the corpus if it must. */
bool local_retriever_create(Retriever **out, const EnvOptions *options, uv_loop_t *loop,
                            Error *err);
bool remote_retriever_create(Retriever **out, const EnvOptions *options, uv_loop_t *loop,
                             Error *err);

typedef VEC(Lookup *) Lookups;

/* Keeps the others in order. */
static inline void lookups_remove(Lookups *lookups, const Lookup *lookup) {
    size_t n_kept = 0;
    for (size_t i = 0; i < lookups->n; i++)
        if (lookups->items[i] != lookup) lookups->items[n_kept++] = lookups->items[i];
    lookups->n = n_kept;
}

/* The caller deletes *out, which starts as NULL, also after a failure. */
bool remote_reply_read(cJSON **out, const HttpReply *reply, size_t n_queries, Error *err);
/* Appends the best passages for one of the queries. */
bool remote_reply_passages(Strings *passages, const cJSON *json, size_t query, size_t max_passages,
                           Error *err);

#endif
