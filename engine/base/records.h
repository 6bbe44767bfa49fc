/* records.h: the rows of a data set, from JSON Lines, one JSON list, or Parquet. */
#ifndef BASE_RECORDS_H
#define BASE_RECORDS_H
#include "engine/base/json.h"

/* Appends the paths of a folder's JSON Lines files; failing those, of its Parquet files; and
 * failing those, of its .json files. Fails if there are none. */
bool records_list_files(Strings *paths, const char *folder, Error *err);
/* What the file's records are counted as: "line" or "row". */
const char *records_unit(const char *path);

/* As json_lines_read. Numbers keep their literals. Parquet is read by pyarrow, in a process of its
 * own. */
bool records_read(const char *path, JsonLineVisitor *visit, void *user, Error *err);

#endif
