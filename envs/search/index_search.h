/* index_search.h: ranks an index's passages for a query, by BM25. */
#ifndef ENVS_SEARCH_INDEX_SEARCH_H
#define ENVS_SEARCH_INDEX_SEARCH_H
#include "envs/search/index_file.h"

/* Appends the best passages that hold any of the query's words; ties go to the earlier one. The
 * query is only words, whatever FTS5 would make of it. */
bool index_search(Strings *passages, sqlite3 *index, const char *query, int n_passages, Error *err);

#endif
