/* local_retriever.c: searches the corpus's index on libuv's thread pool. */
#include <stdatomic.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "envs/search/index.h"
#include "envs/search/questions.h"
#include "envs/search/retriever.h"

/* The pool has four threads. */
enum { N_SEARCHERS = 4, OPS_PER_CHECK = 1000 };

/* A connection, and the search that it is running. The pool's thread never sees the lookup. */
typedef struct {
    uv_work_t work;
    struct LocalRetriever *local;
    sqlite3 *index;
    Lookup *lookup; /* NULL if idle or cancelled */
    char *query;    /* NULL if idle */
    atomic_bool is_cancelled;

    double deadline_s;
    bool ok;
    Strings passages;
    Error error;
} Searcher;

typedef struct LocalRetriever {
    Retriever retriever;
    const EnvOptions *options;
    uv_loop_t *loop;
    Searcher searchers[N_SEARCHERS];
    Lookups waiting;
} LocalRetriever;

static int should_stop(void *user) {
    Searcher *searcher = user;
    heartbeat();
    return searcher->is_cancelled || clock_seconds() > searcher->deadline_s;
}

static void search_on_pool(uv_work_t *work) {
    Searcher *searcher = work->data;
    const EnvOptions *options = searcher->local->options;
    searcher->deadline_s = clock_seconds() + options->timeout_s;
    searcher->ok = index_search(&searcher->passages, searcher->index, searcher->query,
                                options->search.passages, &searcher->error);
    if (!searcher->ok && clock_seconds() > searcher->deadline_s)
        error_write(&searcher->error, "a search took longer than env.timeout_s, %g s",
                    options->timeout_s);
}

static void on_searched(uv_work_t *work, int status);

static void dispatch_lookups(LocalRetriever *local) {
    for (size_t i = 0; i < N_SEARCHERS && local->waiting.n; i++) {
        Searcher *searcher = &local->searchers[i];
        if (searcher->query) continue;
        searcher->lookup = local->waiting.items[0];
        lookups_remove(&local->waiting, searcher->lookup);
        searcher->query = alloc_string(searcher->lookup->query);
        searcher->is_cancelled = false;
        uv_queue_work(local->loop, &searcher->work, search_on_pool, on_searched);
    }
}

static void on_searched(uv_work_t *work, int status) {
    (void)status;
    Searcher *searcher = work->data;
    if (searcher->lookup)
        searcher->lookup->answer(searcher->lookup, &searcher->passages,
                                 searcher->ok ? NULL : searcher->error.message);
    strings_free(&searcher->passages);
    free(searcher->query);
    searcher->query = NULL;
    searcher->lookup = NULL;
    dispatch_lookups(searcher->local);
}

static void start(Retriever *retriever, Lookup *lookup) {
    LocalRetriever *local = (LocalRetriever *)retriever;
    VEC_PUSH(&local->waiting, lookup);
    dispatch_lookups(local);
}

static void cancel(Retriever *retriever, Lookup *lookup) {
    LocalRetriever *local = (LocalRetriever *)retriever;
    lookups_remove(&local->waiting, lookup);
    for (size_t i = 0; i < N_SEARCHERS; i++) {
        if (local->searchers[i].lookup != lookup) continue;
        local->searchers[i].lookup = NULL;
        local->searchers[i].is_cancelled = true;
    }
}

static void destroy(Retriever *retriever) {
    AUTO_FREE LocalRetriever *local = (LocalRetriever *)retriever;
    for (size_t i = 0; i < N_SEARCHERS; i++) {
        while (local->searchers[i].query) uv_run(local->loop, UV_RUN_ONCE);
        sqlite3_close(local->searchers[i].index);
    }
    VEC_FREE(&local->waiting);
}

char *retriever_find_corpus(const EnvOptions *options, Error *err) {
    if (*options->search.corpus) return alloc_string(options->search.corpus);
    char *data = env_data_folder(options), *corpus = data_file_find(data, "corpus", err);
    if (!corpus) error_prepend(err, "search.corpus and search.url are not set");
    free(data);
    return corpus;
}

static bool open_index(sqlite3 **out, const EnvOptions *options, Error *err) {
    AUTO_FREE char *corpus = retriever_find_corpus(options, err);
    if (!corpus) return false;
    AUTO_FREE char *folder =
        *options->search.index ? alloc_string(options->search.index) : path_cache("search-index");
    return index_file_open(out, corpus, folder, err);
}

bool local_retriever_create(Retriever **out, const EnvOptions *options, uv_loop_t *loop,
                            Error *err) {
    *out = NULL;
    LocalRetriever *local = NEW(LocalRetriever);
    *local =
        (LocalRetriever){.retriever = {start, cancel, destroy}, .options = options, .loop = loop};
    /* All connections open now, so that an index that is rebuilt later cannot change this run. */
    for (size_t i = 0; i < N_SEARCHERS; i++) {
        Searcher *searcher = &local->searchers[i];
        if (!(i ? index_file_reopen(&searcher->index, local->searchers[0].index, err)
                : open_index(&searcher->index, options, err))) {
            destroy(&local->retriever);
            return false;
        }
        searcher->work.data = searcher;
        searcher->local = local;
        sqlite3_progress_handler(searcher->index, OPS_PER_CHECK, should_stop, searcher);
    }
    *out = &local->retriever;
    return true;
}
