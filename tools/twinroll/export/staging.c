#include "tools/twinroll/export/staging.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/text/chat.h"

static const Staging *volatile unfinished;

/* Uses system calls alone, so that a signal handler may. */
static void remove_files(int folder) {
    _Alignas(struct dirent64) char entries[4096];
    lseek(folder, 0, SEEK_SET);
    for (ssize_t n_bytes = 0; (n_bytes = getdents64(folder, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < n_bytes;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            unlinkat(folder, entry->d_name, 0);
            at += entry->d_reclen;
        }
    }
}

/* An export has at most this one folder in it. Any other is not ours, and stays. */
static void remove_contents(int folder) {
    int inner = openat(folder, CHAT_NAMED_TEMPLATES_FOLDER, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (inner >= 0) {
        remove_files(inner);
        close(inner);
        unlinkat(folder, CHAT_NAMED_TEMPLATES_FOLDER, AT_REMOVEDIR);
    }
    remove_files(folder);
}

static void discard(const Staging *staging) {
    remove_contents(staging->lock);
    rmdir(staging->scratch);
}

static void on_signal(int number) {
    const Staging *staging = unfinished;
    if (staging) discard(staging);
    raise(number);
}

static void catch_signal(int number) {
    struct sigaction action = {0};
    if (sigaction(number, NULL, &action) != 0 || action.sa_handler == SIG_IGN) return;
    action = (struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESETHAND};
    sigaction(number, &action, NULL);
}

static bool check_empty(const char *path, Error *err) {
    DIR *folder = opendir(path);
    if (!folder) return error_set(err, "cannot use %s as a folder: %s", path, strerror(errno));
    const struct dirent *entry = readdir(folder);
    while (entry && (text_equal(entry->d_name, ".") || text_equal(entry->d_name, "..")))
        entry = readdir(folder);
    bool ok = !entry || error_set(err, "%s is not empty: name a new folder", path);
    closedir(folder);
    return ok;
}

static bool is_same(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A mount point cannot be renamed over, and the user's shell would stay in the folder that went. */
static bool check_replaceable(const char *path, Error *err) {
    AUTO_FREE char *above = path_join(path, "..");
    struct stat own, parent, working;
    bool known = stat(path, &own) == 0 && stat(above, &parent) == 0 && stat(".", &working) == 0;
    if (!known) return true;
    bool is_working = is_same(&own, &working);
    return (!is_working && own.st_dev == parent.st_dev) ||
           error_set(err, "%s is %s, which cannot be replaced: name a new folder inside it", path,
                     is_working ? "the working folder" : "a mount point");
}

static bool find_place(Staging *staging, const char *path, Error *err) {
    if (!*path) return error_set(err, "the folder's name is empty");
    char *trimmed = staging->path = alloc_string(path);
    for (size_t n = strlen(trimmed); n > 1 && trimmed[n - 1] == '/'; n--) trimmed[n - 1] = '\0';
    if (lstat(trimmed, &(struct stat){0}) != 0) return true;
    if (!check_empty(path, err) || !check_replaceable(path, err)) return false;
    free(trimmed);
    staging->path = realpath(path, NULL);
    return staging->path || error_set(err, "cannot find %s: %s", path, strerror(errno));
}

/* Some file systems have no locks, which is no reason to stop. The lock's last holder may have
 * committed the folder since it was opened here. */
static bool claim(Staging *staging, Error *err) {
    int lock = open(staging->scratch, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (lock < 0) return error_set(err, "cannot open %s: %s", staging->scratch, strerror(errno));
    struct stat locked, named;
    if ((flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        fstat(lock, &locked) != 0 || stat(staging->scratch, &named) != 0 ||
        !is_same(&locked, &named)) {
        close(lock);
        return error_set(err, "another twinroll is writing %s", staging->path);
    }
    staging->lock = lock;
    staging->is_ours = true;
    return true;
}

/* The empty folder that is replaced may be private, or a team's. Not every file system can. */
static void take_permissions(const Staging *staging) {
    struct stat old;
    if (stat(staging->path, &old) != 0) return;
    if (fchown(staging->lock, (uid_t)-1, old.st_gid) != 0) old.st_mode &= ~(mode_t)S_IRWXG;
    fchmod(staging->lock, old.st_mode & ALLPERMS);
}

bool staging_open(Staging *staging, const char *path, Error *err) {
    *staging = (Staging){0};
    if (!find_place(staging, path, err)) return false;
    staging->scratch = text_format("%s.twinroll-partial", staging->path);
    if (!folder_make(staging->scratch, err) || !claim(staging, err)) return false;
    remove_contents(staging->lock);
    take_permissions(staging);
    unfinished = staging;
    static const int ENDINGS[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++) catch_signal(ENDINGS[i]);
    return check_empty(staging->scratch, err);
}

bool staging_commit(Staging *staging, Error *err) {
    unfinished = NULL;
    if (!path_rename(staging->scratch, staging->path, err)) return false;
    close(staging->lock);
    staging->is_ours = false;
    return true;
}

void staging_close(Staging *staging) {
    unfinished = NULL;
    if (staging->is_ours) {
        discard(staging);
        close(staging->lock);
    }
    free(staging->scratch);
    free(staging->path);
    *staging = (Staging){0};
}
