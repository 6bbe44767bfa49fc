/* index.h: a corpus as an SQLite database, searched by BM25 in the FTS5 table passages(title,
 * body). A passage's title is its first line, or NULL if it has only one. The file is never
 * changed. */
#ifndef ENVS_SEARCH_INDEX_H
#define ENVS_SEARCH_INDEX_H
#include <sqlite3.h>

#include "engine/base/text.h"

/* Opens the corpus's index in `folder` for reading. If there is none of this version for the corpus
 * as it is now, builds it first, or waits for the process that does. The caller closes *out. */
bool index_file_open(sqlite3 **out, const char *corpus, const char *folder, Error *err);
/* Another connection to the same file. */
bool index_file_reopen(sqlite3 **out, sqlite3 *index, Error *err);

/* Appends the best passages that hold any of the query's words; ties go to the earlier one. The
 * query is only words, whatever FTS5 would make of it. */
bool index_search(Strings *passages, sqlite3 *index, const char *query, int n_passages, Error *err);

#endif
