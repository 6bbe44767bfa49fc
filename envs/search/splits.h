/* splits.h: which question files in env.data make up each split. A file's name is its path in that
 * folder, without .jsonl or .jsonl.gz. */
#ifndef ENVS_SEARCH_SPLITS_H
#define ENVS_SEARCH_SPLITS_H
#include "envs/envs.h"

/* Appends the names of a split's files, which need not exist. There may be none. */
bool split_list_files(Strings *names, const EnvOptions *options, Split split, Error *err);
/* Refuses a file that the splits hold twice, in one or in both, under whatever names. */
bool splits_check(const EnvOptions *options, Error *err);
/* The setting that lists a split's files. */
const char *split_key(Split split);

/* The path of NAME.jsonl or NAME.jsonl.gz in a folder, for the caller to free; or NULL. */
char *data_file_find(const char *folder, const char *name, Error *err);
/* "nq" for nq/test and for nq_test. The caller frees it. */
char *data_file_dataset(const char *name);

#endif
