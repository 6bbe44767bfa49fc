#include "envs/search/index.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/records.h"
#include "engine/base/rng.h"
#include "envs/search/characters.h"

/* Building */

/* Raise the version with any change to what the file holds. */
enum { INDEX_VERSION = 2, PASSAGES_PER_REPORT = 1000000, LOCK_POLL_MS = 50, OPS_PER_BEAT = 10000 };

/* A file that fails is thrown away, so it needs no journal. `original` is the passage as it was
 * written, where the indexed text differs from that. */
static const char SCHEMA[] =
    "PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE source(stamp TEXT);"
    "CREATE VIRTUAL TABLE passages USING"
    " fts5(title, body, original UNINDEXED, tokenize = 'porter unicode61 remove_diacritics 2')";

typedef struct {
    const char *corpus;
    char *path;  /* of the index */
    char *stamp; /* the version, and the corpus's size and time */
} IndexTarget;

typedef struct {
    sqlite3 *db;
    sqlite3_stmt *insert;
    size_t n_passages;
} IndexBuilder;

/* One process writes a file and none reads it until then, so SQLite's own locks are left out. */
static bool open_database(sqlite3 **out, const char *path, int flags, Error *err) {
    if (sqlite3_open_v2(path, out, flags, "unix-none") == SQLITE_OK) return true;
    error_write(err, "cannot open %s: %s", path, sqlite3_errmsg(*out));
    sqlite3_close(*out);
    *out = NULL;
    return false;
}

static bool write_error(const IndexBuilder *builder, Error *err) {
    return error_set(err, "cannot write %s: %s", sqlite3_db_filename(builder->db, "main"),
                     sqlite3_errmsg(builder->db));
}

static bool execute(const IndexBuilder *builder, const char *sql, Error *err) {
    return sqlite3_exec(builder->db, sql, NULL, NULL, NULL) == SQLITE_OK ||
           write_error(builder, err);
}

/* FTS5 skips punctuation, and would find a pair across it. This private-use character is a word
 * that no query asks for. */
#define CLAUSE_END "\ue000"

/* FTS5 would take a whole clause of Chinese for one word. So each such character is indexed as a
 * word of its own, and a query asks for adjacent ones. Returns NULL if nothing changes. */
static char *space_out(const char *contents) {
    const char *at = contents;
    while (*at && (uint8_t)*at < 0xe0) at++; /* all such characters take three bytes or more */
    if (!*at) return NULL;
    AUTO_FREE Ids characters = characters_decode(contents);
    characters_fold_width(&characters);
    Text spaced = {0};
    bool after_unspaced = false;
    for (size_t i = 0; i < characters.n; i++) {
        int32_t character = characters.items[i];
        if (!character_is_mark(character)) {
            bool is_unspaced = character_is_unspaced(character);
            if (is_unspaced || after_unspaced) text_add(&spaced, " ");
            if (after_unspaced && *utf8proc_category_string(character) == 'P')
                text_add(&spaced, CLAUSE_END " ");
            after_unspaced = is_unspaced;
        }
        text_add_character(&spaced, character);
    }
    if (text_equal(spaced.items, contents)) VEC_FREE(&spaced);
    return spaced.items;
}

static bool add_passage(void *user, const cJSON *json, size_t line, Error *err) {
    (void)line;
    IndexBuilder *builder = user;
    const char *contents = json_string(json, "contents", NULL);
    if (!contents) return error_set(err, "\"contents\" must be a string");
    AUTO_FREE char *spaced = space_out(contents);
    sqlite3_bind_text(builder->insert, 3, spaced ? contents : NULL, -1, SQLITE_STATIC);
    if (spaced) contents = spaced;
    const char *newline = strchr(contents, '\n');
    sqlite3_bind_text(builder->insert, 1, newline ? contents : NULL,
                      newline ? (int)(newline - contents) : 0, SQLITE_STATIC);
    sqlite3_bind_text(builder->insert, 2, newline ? newline + 1 : contents, -1, SQLITE_STATIC);
    bool ok = sqlite3_step(builder->insert) == SQLITE_DONE || write_error(builder, err);
    sqlite3_reset(builder->insert);
    if (++builder->n_passages % PASSAGES_PER_REPORT == 0)
        log_info("Indexed %zu passages.", builder->n_passages);
    return ok;
}

static int beat(void *unused) {
    (void)unused;
    heartbeat();
    return 0;
}

static bool fill(IndexBuilder *builder, const IndexTarget *target, Error *err) {
    sqlite3_progress_handler(builder->db, OPS_PER_BEAT, beat, NULL);
    AUTO_FREE char *finish = text_format("INSERT INTO source VALUES ('%s'); COMMIT", target->stamp);
    bool ok = execute(builder, SCHEMA, err) &&
              (sqlite3_prepare_v2(builder->db, "INSERT INTO passages VALUES (?, ?, ?)", -1,
                                  &builder->insert, NULL) == SQLITE_OK ||
               write_error(builder, err)) &&
              records_read(target->corpus, add_passage, builder, err) &&
              (builder->n_passages || error_set(err, "%s holds no passages", target->corpus)) &&
              execute(builder, finish, err);
    sqlite3_finalize(builder->insert);
    return ok;
}

/* Under the lock, the file in the making replaces any that a killed process left. Some cluster file
 * systems have no locks: there each process makes its own. */
static char *name_partial(const IndexTarget *target, bool is_locked) {
    if (is_locked) return text_format("%s.partial", target->path);
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    return text_format("%s.partial-%s-%d", target->path, host, (int)getpid());
}

static bool build(const IndexTarget *target, bool is_locked, Error *err) {
    log_info("Indexing %s, once, into %s.", target->corpus, target->path);
    AUTO_FREE char *partial = name_partial(target, is_locked);
    IndexBuilder builder = {0};
    bool ok =
        path_remove(partial, err) &&
        open_database(&builder.db, partial, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, err) &&
        fill(&builder, target, err);
    sqlite3_close(builder.db);
    ok = ok && path_rename(partial, target->path, err);
    if (!ok) unlink(partial);
    return ok;
}

static bool open_if_current(sqlite3 **out, const IndexTarget *target, Error *err) {
    if (!open_database(out, target->path, SQLITE_OPEN_READONLY, err)) return false;
    sqlite3_stmt *select = NULL;
    bool ok = sqlite3_prepare_v2(*out, "SELECT 1 FROM source WHERE stamp = ?", -1, &select, NULL) ==
                  SQLITE_OK &&
              sqlite3_bind_text(select, 1, target->stamp, -1, SQLITE_STATIC) == SQLITE_OK &&
              sqlite3_step(select) == SQLITE_ROW;
    sqlite3_finalize(select);
    if (ok) return true;
    sqlite3_close(*out);
    *out = NULL;
    return error_set(err, "%s is not a whole index of %s", target->path, target->corpus);
}

/* The lock goes with its process, so one that is killed leaves the work to the next. */
static bool take_lock(int file, const IndexTarget *target) {
    for (bool is_first = true; flock(file, LOCK_EX | LOCK_NB) != 0; is_first = false) {
        if (errno != EWOULDBLOCK) return false;
        if (is_first) log_info("Waiting for another process to index %s.", target->corpus);
        heartbeat();
        uv_sleep(LOCK_POLL_MS);
    }
    return true;
}

static bool build_in_turn(sqlite3 **out, const IndexTarget *target, Error *err) {
    AUTO_FREE char *lock_path = text_format("%s.lock", target->path);
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    bool ok = lock >= 0 ||
              error_set(err, "search.index: cannot write %s: %s", lock_path, strerror(errno));
    bool is_locked = ok && take_lock(lock, target);
    if (ok && !open_if_current(out, target, err))
        ok = build(target, is_locked, err) && open_if_current(out, target, err);
    if (lock >= 0) close(lock);
    return ok;
}

bool index_file_open(sqlite3 **out, const char *corpus, const char *folder, Error *err) {
    *out = NULL;
    char real_path[PATH_MAX];
    struct stat status;
    if (!realpath(corpus, real_path) || stat(real_path, &status) != 0)
        return error_set(err, "cannot read the corpus %s: %s", corpus, strerror(errno));
    IndexTarget target = {
        .corpus = corpus,
        .path = text_format("%s/%016" PRIx64 ".sqlite", folder, rng_derive_text(0, real_path)),
        .stamp = text_format("version %d, %jd bytes, changed %jd.%09ld", INDEX_VERSION,
                             (intmax_t)status.st_size, (intmax_t)status.st_mtim.tv_sec,
                             status.st_mtim.tv_nsec)};
    bool ok = open_if_current(out, &target, err) ||
              ((folder_make(folder, err) || error_wrap(err, "search.index")) &&
               build_in_turn(out, &target, err));
    free(target.path);
    free(target.stamp);
    return ok;
}

bool index_file_reopen(sqlite3 **out, sqlite3 *index, Error *err) {
    return open_database(out, sqlite3_db_filename(index, "main"), SQLITE_OPEN_READONLY, err);
}

/* Searching */

/* A word of unspaced text takes a few pairs of characters, so those count for less. */
enum { MAX_WORDS = 32, PAIRS_PER_WORD = 4 };

/* BM25 gives these almost no weight, yet must score every passage that holds one. */
static const char STOP_WORDS[] =
    " a an and are as at be been but by did do does for from had has have he her his how if in into"
    " is it its no not of on or s she such that the their then there these they this to was were"
    " what when where which who whom whose why will with ";

/* A word in the title counts five times; docs/search.md has the measurements. Only the passages
 * that are returned are read. */
static const char SELECT[] =
    "SELECT coalesce(original, coalesce(title || char(10), '') || body) FROM"
    " (SELECT rowid AS place, bm25(passages, 5, 1) AS score FROM passages"
    "  WHERE passages MATCH ? ORDER BY score, place LIMIT ?)"
    " CROSS JOIN passages ON passages.rowid = place ORDER BY score, place";

static bool is_in_word(int32_t character) {
    return !character_is_unspaced(character) &&
           (character_is_alphanumeric(character) || character_is_mark(character));
}

static bool is_listed(const char *list, char delimiter, const char *word) {
    AUTO_FREE char *delimited = text_format("%c%s%c", delimiter, word, delimiter);
    return strstr(list, delimited);
}

/* What a query is read as. */
typedef enum {
    WORDS_AND_PAIRS, /* unspaced text as its adjacent pairs, like Lucene's CJKAnalyzer */
    STOP_WORDS_TOO,  /* only where there are no others, as in "The Who" */
    IDEOGRAPHS,      /* only where nothing else is found: each may be a word */
} QueryMode;

/* "one" OR "two": the first distinct terms. A term holds no quote, so it cannot leave its own. */
typedef struct {
    Text text;
    int n_pairs; /* the size so far, a word counting as several */
} FtsQuery;

static void add_term(FtsQuery *match, const char *term, int n_pairs) {
    if (match->n_pairs && is_listed(match->text.items, '"', term)) return;
    text_addf(&match->text, "%s\"%s\"", match->n_pairs ? " OR " : "", term);
    match->n_pairs += n_pairs;
}

/* The end of the unspaced character at `start`, with its marks, or `start` if there is none. */
static size_t skip_unspaced(const Ids *characters, size_t start) {
    if (start == characters->n || !character_is_unspaced(characters->items[start])) return start;
    size_t end = start + 1;
    while (end < characters->n && character_is_mark(characters->items[end])) end++;
    return end;
}

static bool is_full(const FtsQuery *match) { return match->n_pairs >= MAX_WORDS * PAIRS_PER_WORD; }

/* Adds the run of unspaced text at `start`, and returns its end. */
static size_t add_unspaced(FtsQuery *match, const Ids *characters, size_t start, QueryMode mode) {
    size_t at = start;
    for (size_t middle = 0; !is_full(match) && (middle = skip_unspaced(characters, at)) > at;
         at = middle) {
        size_t end = skip_unspaced(characters, middle);
        AUTO_FREE char *first = characters_encode(characters->items + at, middle - at);
        AUTO_FREE char *second = characters_encode(characters->items + middle, end - middle);
        AUTO_FREE char *pair = text_format("%s %s", first, second);
        if (mode == IDEOGRAPHS ? character_is_ideograph(characters->items[at])
                               : at == start && !*second)
            add_term(match, first, 1);
        else if (mode != IDEOGRAPHS && *second)
            add_term(match, pair, 1);
    }
    return at;
}

static char *write_match(const Ids *characters, QueryMode mode) {
    FtsQuery match = {0};
    for (size_t start = 0, end = 0; start < characters->n && !is_full(&match); start = end) {
        end = add_unspaced(&match, characters, start, mode);
        if (end > start) continue;
        while (end < characters->n && is_in_word(characters->items[end])) end++;
        AUTO_FREE char *word = characters_encode(characters->items + start, end - start);
        if (*word && mode != IDEOGRAPHS &&
            (mode == STOP_WORDS_TOO || !is_listed(STOP_WORDS, ' ', word)))
            add_term(&match, word, PAIRS_PER_WORD);
        end = MAX(end, start + 1);
    }
    return text_take(&match.text);
}

static bool select_passages(Strings *passages, sqlite3 *index, const char *match, int n_passages,
                            Error *err) {
    sqlite3_stmt *select = NULL;
    int status = sqlite3_prepare_v2(index, SELECT, -1, &select, NULL);
    if (status == SQLITE_OK) {
        sqlite3_bind_text(select, 1, match, -1, SQLITE_STATIC);
        sqlite3_bind_int(select, 2, n_passages);
        while ((status = sqlite3_step(select)) == SQLITE_ROW) {
            const char *contents = (const char *)sqlite3_column_text(select, 0);
            VEC_PUSH(passages, text_repair(contents, (size_t)sqlite3_column_bytes(select, 0)));
        }
    }
    bool ok = status == SQLITE_DONE ||
              error_set(err, "cannot search %s: %s", sqlite3_db_filename(index, "main"),
                        sqlite3_errmsg(index));
    sqlite3_finalize(select);
    return ok;
}

bool index_search(Strings *passages, sqlite3 *index, const char *query, int n_passages,
                  Error *err) {
    AUTO_FREE char *folded = text_fold(query, strlen(query));
    AUTO_FREE Ids characters = characters_decode(folded);
    characters_fold_width(&characters);
    AUTO_FREE char *words = write_match(&characters, WORDS_AND_PAIRS);
    if (!*words) {
        free(words);
        words = write_match(&characters, STOP_WORDS_TOO);
    }
    AUTO_FREE char *ideographs = write_match(&characters, IDEOGRAPHS);
    size_t n_before = passages->n;
    bool ok = !*words || select_passages(passages, index, words, n_passages, err);
    if (ok && passages->n == n_before && *ideographs)
        ok = select_passages(passages, index, ideographs, n_passages, err);
    return ok;
}
