#include "tools/twinroll/shared/output_file.h"

#include <libgen.h>
#include <sys/stat.h>

#include "engine/base/files.h"

bool output_file_check(const char *path, const OutputKind *kind, Error *err) {
    if (!*path) return error_set(err, "%s needs a value", kind->option);
    struct stat status;
    if (lstat(path, &status) == 0)
        return (S_ISREG(status.st_mode) && kind->is_one(path)) ||
               error_set(err, "%s exists and is not %s; name another file with %s", path,
                         kind->noun, kind->option);
    if (text_ends_with(path, "/"))
        return error_set(err, "%s needs a file, not %s", kind->option, path);
    char *copy = alloc_string(path);
    const char *folder = dirname(copy);
    bool ok = path_is_folder(folder) ||
              error_set(err, "cannot write %s: there is no folder %s", path, folder);
    free(copy);
    return ok;
}
