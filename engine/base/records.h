/* records.h: the rows of a data set, from JSON Lines, one JSON list, or Parquet. */
#ifndef BASE_RECORDS_H
#define BASE_RECORDS_H
#include "engine/base/json.h"

/* Appends the paths of a folder's JSON Lines files; failing those, of its Parquet files; and
 * failing those, of its .json files. A `split` keeps to the files of that name. With NULL, it fails
 * if there are none. */
bool records_list_files(Strings *paths, const char *folder, const char *split, Error *err);
/* What the file's records are counted as: "line" or "row". */
const char *records_unit(const char *path);
/* Whether each object of a column has the members of all the others, as nulls. */
bool records_are_padded(const char *path);

/* As json_lines_read. Numbers keep their literals. Parquet is read by pyarrow, in a process of its
 * own. */
bool records_read(const char *path, JsonLineVisitor *visit, void *user, Error *err);

#endif
