#include "engine/base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

static bool system_error(Error *err, const char *verb, const char *path) {
    return error_set(err, "cannot %s %s: %s", verb, path, strerror(errno));
}

char *path_join(const char *folder, const char *name) {
    return text_format("%s%s%s", folder, text_ends_with(folder, "/") ? "" : "/", name);
}

char *path_absolute(const char *path) {
    char folder[PATH_MAX];
    if (path[0] == '/' || !getcwd(folder, sizeof folder)) return alloc_string(path);
    while (text_starts_with(path, "./")) path += 2;
    return text_equal(path, ".") ? alloc_string(folder) : path_join(folder, path);
}

char *path_expand_home(const char *path) {
    const char *home = getenv("HOME");
    bool is_home = text_equal(path, "~") || text_starts_with(path, "~/");
    return is_home && home && *home ? text_format("%s%s", home, path + 1) : alloc_string(path);
}

char *path_resource(const char *name, Error *err) {
    char program[PATH_MAX] = "";
    size_t n_bytes = sizeof program;
    uv_exepath(program, &n_bytes);
    const char *folder = dirname(program);
    const char *places[] = {"share/twinroll", "../share/twinroll", "../lib/twinroll"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        AUTO_FREE char *path = text_format("%s/%s/%s", folder, places[i], name);
        char *real_path = realpath(path, NULL);
        if (real_path) return real_path;
    }
    error_set(err, "%s is missing from share/twinroll, in or beside %s", name, folder);
    return NULL;
}

char *path_user_cache(const char *name) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache) return path_join(cache, name);
    return text_format("%s/.cache/%s", home ? home : "", name);
}

char *path_cache(const char *name) {
    const char *chosen = getenv("TWINROLL_CACHE");
    AUTO_FREE char *folder = chosen && *chosen ? alloc_string(chosen) : path_user_cache("twinroll");
    return path_join(folder, name);
}

bool path_exists(const char *path) { return access(path, F_OK) == 0; }

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool folder_has(const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    /* After any other error it may be there, and to read it will tell. */
    return path_exists(path) || (errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG);
}

bool file_read_stream(Text *out, FILE *file, const char *name, size_t max_bytes, Error *err) {
    struct stat status;
    bool fits = fstat(fileno(file), &status) != 0 || (size_t)status.st_size <= max_bytes;
    char block[1 << 16];
    size_t n_total = 0;
    while (fits && !feof(file) && !ferror(file)) {
        size_t n_read = fread(block, 1, sizeof block, file);
        text_add_bytes(out, block, n_read);
        n_total += n_read;
        fits = n_total <= max_bytes;
    }
    if (!fits) return error_set(err, "%s is above the limit of %zu bytes", name, max_bytes);
    return !ferror(file) || system_error(err, "read", name);
}

bool file_read(Text *out, const char *path, size_t max_bytes, Error *err) {
    FILE *file = fopen(path, "rbe");
    if (!file) return system_error(err, "read", path);
    bool ok = file_read_stream(out, file, path, max_bytes, err);
    fclose(file);
    return ok;
}

bool file_read_optional(Text *out, const char *folder, const char *name, size_t max_bytes,
                        Error *err) {
    AUTO_FREE char *path = path_join(folder, name);
    return !folder_has(folder, name) || file_read(out, path, max_bytes, err);
}

static bool write_synced(const char *path, const char *mode, const Piece *pieces, size_t n_pieces,
                         Error *err) {
    FILE *file = fopen(path, mode);
    if (!file) return system_error(err, "write", path);
    bool ok = true;
    for (const Piece *piece = pieces; ok && piece < pieces + n_pieces; piece++)
        ok = piece->n_bytes == 0 || fwrite(piece->bytes, piece->n_bytes, 1, file) == 1;
    ok = (ok && fflush(file) == 0 && fsync(fileno(file)) == 0) || system_error(err, "write", path);
    if (fclose(file) != 0 && ok) return system_error(err, "write", path);
    return ok;
}

/* A new name is durable once its folder is. Some file systems cannot sync a folder. */
static void sync_name(const char *path) {
    AUTO_FREE char *copy = alloc_string(path);
    int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

bool path_rename(const char *from, const char *to, Error *err) {
    if (rename(from, to) != 0) return system_error(err, "create", to);
    sync_name(to);
    return true;
}

bool link_write(const char *path, const char *target, Error *err) {
    AUTO_FREE char *partial = text_format("%s.partial", path);
    unlink(partial);
    bool ok = (symlink(target, partial) == 0 || system_error(err, "create", path)) &&
              path_rename(partial, path, err);
    if (!ok) unlink(partial);
    return ok;
}

bool file_write_pieces(const char *path, const Piece *pieces, size_t n_pieces, Error *err) {
    AUTO_FREE char *partial = text_format("%s.partial", path);
    bool ok =
        write_synced(partial, "wbe", pieces, n_pieces, err) && path_rename(partial, path, err);
    if (!ok) unlink(partial);
    return ok;
}

bool file_write(const char *path, const void *bytes, size_t n_bytes, Error *err) {
    return file_write_pieces(path, &(Piece){bytes, n_bytes}, 1, err);
}

bool file_write_in(const char *folder, const char *name, const Text *text, Error *err) {
    AUTO_FREE char *path = path_join(folder, name);
    return file_write(path, text->items, text->n, err);
}

bool file_copy(const char *from, const char *to, Error *err) {
    AUTO_FREE Text text = {0};
    return file_read(&text, from, INT32_MAX, err) && file_write(to, text.items, text.n, err);
}

bool file_append(const char *path, const void *bytes, size_t n_bytes, Error *err) {
    struct stat before;
    if (stat(path, &before) != 0) before.st_size = 0;
    if (write_synced(path, "abe", &(Piece){bytes, n_bytes}, 1, err)) return true;
    int status = truncate(path, before.st_size);
    (void)status; /* the first failure is the one to report */
    return false;
}

bool folder_make(const char *path, Error *err) {
    size_t length = strlen(path);
    AUTO_FREE char *prefix = alloc_string(path);
    bool ok = true;
    for (size_t end = 1; ok && end <= length; end++) {
        if (end < length && path[end] != '/') continue;
        prefix[end] = '\0';
        int cause = mkdir(prefix, 0777) == 0 ? 0 : errno;
        if (!cause) sync_name(prefix);
        ok = !cause || path_is_folder(prefix) ||
             error_set(err, "cannot make the folder %s: %s", prefix, strerror(cause));
        prefix[end] = path[end];
    }
    return ok;
}

bool folder_list(Strings *names, const char *path, Error *err) {
    struct dirent **entries = NULL;
    int n_entries = scandir(path, &entries, NULL, alphasort); /* in the C locale */
    if (n_entries < 0) return system_error(err, "list", path);
    for (int i = 0; i < n_entries; i++) {
        if (entries[i]->d_name[0] != '.') strings_add(names, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

bool path_remove(const char *path, Error *err) {
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           system_error(err, "remove", path);
}
