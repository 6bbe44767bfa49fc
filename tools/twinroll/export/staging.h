/* staging.h: a folder of files that appears whole or not at all. It is written beside its place,
 * under another name, and renamed. A process has one at a time. */
#ifndef EXPORT_STAGING_H
#define EXPORT_STAGING_H
#include "engine/base/error.h"

/* All zeros is closed. */
typedef struct {
    char *path;    /* where it will be */
    char *scratch; /* where to write */
    bool is_ours;
    int lock;
} Staging;

/* Refuses a `path` that is anything but missing or an empty folder, and one that another process
 * is staging. An empty folder's permissions and group stay. Clears what a killed one left. Until it
 * is committed, SIGINT, SIGTERM, SIGHUP and SIGPIPE remove the scratch folder. The caller closes
 * it, also after a failure. */
bool staging_open(Staging *staging, const char *path, Error *err);
bool staging_commit(Staging *staging, Error *err);
/* Removes what was not committed. */
void staging_close(Staging *staging);

#endif
