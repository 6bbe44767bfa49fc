#include "envs/search/index_search.h"

#include "envs/search/characters.h"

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
    char *delimited = text_format("%c%s%c", delimiter, word, delimiter);
    bool found = strstr(list, delimited);
    free(delimited);
    return found;
}

/* What a query is read as. */
typedef enum {
    WORDS_AND_PAIRS, /* unspaced text as its adjacent pairs, like Lucene's CJKAnalyzer */
    STOP_WORDS_TOO,  /* only where there are no others, as in "The Who" */
    IDEOGRAPHS,      /* only where nothing else is found: each may be a word */
} Reading;

/* "one" OR "two": the first distinct terms. A term holds no quote, so it cannot leave its own. */
typedef struct {
    Text text;
    int n_pairs; /* the size so far, a word counting as several */
} Match;

static void add_term(Match *match, const char *term, int n_pairs) {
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

static bool is_full(const Match *match) { return match->n_pairs >= MAX_WORDS * PAIRS_PER_WORD; }

/* Adds the run of unspaced text at `start`, and returns its end. */
static size_t add_unspaced(Match *match, const Ids *characters, size_t start, Reading reading) {
    size_t at = start;
    for (size_t middle = 0; !is_full(match) && (middle = skip_unspaced(characters, at)) > at;
         at = middle) {
        size_t end = skip_unspaced(characters, middle);
        char *first = characters_encode(characters->items + at, middle - at);
        char *second = characters_encode(characters->items + middle, end - middle);
        char *pair = text_format("%s %s", first, second);
        if (reading == IDEOGRAPHS ? character_is_ideograph(characters->items[at])
                                  : at == start && !*second)
            add_term(match, first, 1);
        else if (reading != IDEOGRAPHS && *second)
            add_term(match, pair, 1);
        free(pair);
        free(second);
        free(first);
    }
    return at;
}

static char *write_match(const Ids *characters, Reading reading) {
    Match match = {0};
    for (size_t start = 0, end = 0; start < characters->n && !is_full(&match); start = end) {
        end = add_unspaced(&match, characters, start, reading);
        if (end > start) continue;
        while (end < characters->n && is_in_word(characters->items[end])) end++;
        char *word = characters_encode(characters->items + start, end - start);
        if (*word && reading != IDEOGRAPHS &&
            (reading == STOP_WORDS_TOO || !is_listed(STOP_WORDS, ' ', word)))
            add_term(&match, word, PAIRS_PER_WORD);
        free(word);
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
    char *folded = text_fold(query, strlen(query));
    Ids characters = characters_decode(folded);
    characters_fold_width(&characters);
    char *words = write_match(&characters, WORDS_AND_PAIRS);
    if (!*words) {
        free(words);
        words = write_match(&characters, STOP_WORDS_TOO);
    }
    char *ideographs = write_match(&characters, IDEOGRAPHS);
    size_t n_before = passages->n;
    bool ok = !*words || select_passages(passages, index, words, n_passages, err);
    if (ok && passages->n == n_before && *ideographs)
        ok = select_passages(passages, index, ideographs, n_passages, err);
    free(ideographs);
    free(words);
    VEC_FREE(&characters);
    free(folded);
    return ok;
}
