/* files.h: paths, whole-file reads, and writes that appear whole or not at all. */
#ifndef BASE_FILES_H
#define BASE_FILES_H
#include <stdio.h>

#include "engine/base/text.h"

/* Functions that return a path give a new string for the caller to free. */
char *path_join(const char *folder, const char *name);
/* Puts the working folder before a relative path. The path need not exist. */
char *path_absolute(const char *path);
/* Puts $HOME for a leading "~", which bash leaves alone in a word such as run.dir=~/a. */
char *path_expand_home(const char *path);
/* A file shipped with the program, such as "envs/alfworld/alfworld_worker.py", found from the
 * program's own place in a build tree or an installation, with links resolved. NULL, with an error,
 * if it is missing. */
char *path_resource(const char *name, Error *err);
/* `name` in the folder for Python environments: $TWINROLL_CACHE, or else twinroll in the
 * user's cache. */
char *path_cache(const char *name);
/* `name` in $XDG_CACHE_HOME, or else in ~/.cache. */
char *path_user_cache(const char *name);

bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool folder_has(const char *folder, const char *name);

/* Appends the file to `out`. A file above `max_bytes` is refused. */
bool file_read(Text *out, const char *path, size_t max_bytes, Error *err);
/* Likewise, but a file that the folder does not have adds nothing. */
bool file_read_optional(Text *out, const char *folder, const char *name, size_t max_bytes,
                        Error *err);
bool file_read_stream(Text *out, FILE *file, const char *name, size_t max_bytes, Error *err);

typedef struct {
    const void *bytes;
    size_t n_bytes;
} Piece;

/* These replace the file atomically and durably. */
bool file_write_pieces(const char *path, const Piece *pieces, size_t n_pieces, Error *err);
bool file_write(const char *path, const void *bytes, size_t n_bytes, Error *err);
bool file_write_in(const char *folder, const char *name, const Text *text, Error *err);
bool file_copy(const char *from, const char *to, Error *err);
/* A failure leaves the file as it was. */
bool file_append(const char *path, const void *bytes, size_t n_bytes, Error *err);
/* Makes or replaces a symbolic link. */
bool link_write(const char *path, const char *target, Error *err);
bool path_rename(const char *from, const char *to, Error *err);

/* Makes missing parents too. */
bool folder_make(const char *path, Error *err);
/* Appends the names in a folder, in byte order, leaving out those that start with a dot. */
bool folder_list(Strings *names, const char *path, Error *err);
/* Removes a file, or a folder and all in it; a missing one is fine. */
bool path_remove(const char *path, Error *err);

#endif
