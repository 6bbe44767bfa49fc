#include "envs/search/index_search.h"

#include "envs/search/characters.h"

enum { MAX_WORDS = 32 };

/* BM25 gives these almost no weight, yet must score every passage that holds one. */
static const char STOP_WORDS[] =
    " a an and are as at be been but by did do does for from had has have he her his how if in into"
    " is it its no not of on or s she such that the their then there these they this to was were"
    " what when where which who whom whose why will with ";

/* A word in the title counts five times; docs/search.md has the measurements. Only the passages
 * that are returned are read. */
static const char SELECT[] = "SELECT coalesce(title || char(10), '') || body FROM"
                             " (SELECT rowid AS place, bm25(passages, 5, 1) AS score FROM passages"
                             "  WHERE passages MATCH ? ORDER BY score, place LIMIT ?)"
                             " CROSS JOIN passages ON passages.rowid = place ORDER BY score, place";

static bool is_in_word(int32_t character) {
    return character_is_alphanumeric(character) || character_is_mark(character);
}

static bool is_listed(const char *list, char delimiter, const char *word) {
    char *delimited = text_format("%c%s%c", delimiter, word, delimiter);
    bool found = strstr(list, delimited);
    free(delimited);
    return found;
}

/* "one" OR "two": the first distinct words. A word holds no quote, so it cannot leave its own. */
static char *quote_words(const Ids *characters, const char *left_out) {
    Text match = {0};
    text_add(&match, "");
    size_t n_words = 0;
    for (size_t start = 0, end = 0; start < characters->n && n_words < MAX_WORDS; start = ++end) {
        while (end < characters->n && is_in_word(characters->items[end])) end++;
        char *word = characters_encode(characters->items + start, end - start);
        if (*word && !is_listed(left_out, ' ', word) && !is_listed(match.items, '"', word))
            text_addf(&match, "%s\"%s\"", n_words++ ? " OR " : "", word);
        free(word);
    }
    return text_take(&match);
}

/* Stop words count only where there are no others, as in "The Who". */
static char *write_match(const char *query) {
    char *folded = text_fold(query, strlen(query));
    Ids characters = characters_decode(folded);
    char *match = quote_words(&characters, STOP_WORDS);
    if (!*match) {
        free(match);
        match = quote_words(&characters, "");
    }
    VEC_FREE(&characters);
    free(folded);
    return match;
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
    char *match = write_match(query);
    bool ok = !*match || select_passages(passages, index, match, n_passages, err);
    free(match);
    return ok;
}
