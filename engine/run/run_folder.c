#include "engine/run/run_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/run/tensorboard.h"

#define STEP_PREFIX "step-"
#define VALIDATION "validation"
#define REFLECTIONS "reflections"

enum { STEP_DIGITS = 6 };

char *run_folder_step_path(const char *run_dir, const char *part, int step, const char *suffix) {
    return text_format("%s/%s/" STEP_PREFIX "%0*d%s", run_dir, part, STEP_DIGITS, step, suffix);
}

char *run_folder_memory_path(const char *run_dir, int step) {
    return run_folder_step_path(run_dir, "skills", step, ".json");
}

/* -1 if the name is not a step's. */
static int step_of(const char *name, const char *suffix) {
    if (!text_starts_with(name, STEP_PREFIX)) return -1;
    const char *digits = name + strlen(STEP_PREFIX);
    if (strspn(digits, "0123456789") != STEP_DIGITS || !text_equal(digits + STEP_DIGITS, suffix))
        return -1;
    return (int)strtol(digits, NULL, 10);
}

bool run_folder_list(Ids *steps, const char *run_dir, const char *part, const char *suffix,
                     Error *err) {
    AUTO_FREE char *folder = path_join(run_dir, part);
    AUTO(strings_free) Strings names = {0};
    bool ok = !folder_has(run_dir, part) || folder_list(&names, folder, err);
    for (size_t i = 0; i < names.n; i++) {
        int step = step_of(names.items[i], suffix);
        if (step > 0 || (step == 0 && text_equal(part, VALIDATION))) VEC_PUSH(steps, step);
    }
    return ok;
}

/* A kill may have cut the last line short, and a power cut filled it with zeros. Each line is
 * given with a line break, which the last may lack in the file. `n_bytes` may be NULL. */
static bool visit_lines(size_t *n_bytes, const char *run_dir, const char *name,
                        MetricsVisitor *visit, void *user, Error *err) {
    if (!folder_has(run_dir, name)) return true;
    AUTO_FREE char *path = path_join(run_dir, name), *line = NULL;
    FILE *file = fopen(path, "rbe");
    size_t capacity = 0;
    for (ssize_t n = 0; file && (n = getline(&line, &capacity, file)) > 0;) {
        if (n_bytes) *n_bytes += (size_t)n;
        if (line[n - 1] != '\n') line[n++] = '\n'; /* in place of the NUL */
        AUTO_JSON cJSON *metrics = cJSON_ParseWithLength(line, (size_t)n - 1);
        if (metrics) visit(user, metrics, line, (size_t)n);
    }
    bool ok = (file && feof(file)) || error_set(err, "cannot read %s: %s", path, strerror(errno));
    if (file) fclose(file);
    return ok;
}

bool run_folder_read_metrics(const char *run_dir, MetricsVisitor *visit, void *user, Error *err) {
    return visit_lines(NULL, run_dir, RUN_METRICS_FILE, visit, user, err);
}

bool run_folder_write_whole(const char *path, const char *scratch, FolderWriter *write,
                            const void *user, Error *err) {
    bool ok = path_remove(scratch, err) && folder_make(scratch, err) && write(user, scratch, err) &&
              path_rename(scratch, path, err);
    if (!ok) path_remove(scratch, &(Error){0}); /* a full disk needs the room */
    return ok;
}

static bool make_part(const char *run_dir, const char *part, Error *err) {
    AUTO_FREE char *folder = path_join(run_dir, part);
    return folder_make(folder, err);
}

static bool copy_file(const char *from_dir, const char *to_dir, const char *name, Error *err) {
    AUTO_FREE Text text = {0};
    return file_read_optional(&text, from_dir, name, SIZE_MAX, err) &&
           (!text.items || file_write_in(to_dir, name, &text, err));
}

/* `name` is "part/file". A part may be a link to another disk. */
static bool move_record(const char *run_dir, const char *aside, const char *name, Error *err) {
    AUTO_FREE char *part = text_format("%.*s", (int)strcspn(name, "/"), name);
    AUTO_FREE char *from = path_join(run_dir, name), *to = path_join(aside, name);
    bool ok = make_part(aside, part, err);
    if (ok && rename(from, to) != 0)
        ok = errno == EXDEV ? copy_file(run_dir, aside, name, err) && path_remove(from, err)
                            : error_set(err, "cannot create %s: %s", to, strerror(errno));
    return ok;
}

static bool list_records(Strings *names, const char *run_dir, int first_step, Error *err) {
    static const char *const PARTS[][2] = {{"episodes", ".jsonl"},
                                           {VALIDATION, ".jsonl"},
                                           {REFLECTIONS, ".jsonl"},
                                           {"skills", ".json"}};
    bool ok = true;
    for (size_t p = 0; ok && p < COUNT_OF(PARTS); p++) {
        AUTO_FREE Ids steps = {0};
        ok = run_folder_list(&steps, run_dir, PARTS[p][0], PARTS[p][1], err);
        for (size_t i = 0; i < steps.n; i++)
            if (steps.items[i] >= first_step)
                VEC_PUSH(names, text_format("%s/" STEP_PREFIX "%0*d%s", PARTS[p][0], STEP_DIGITS,
                                            steps.items[i], PARTS[p][1]));
    }
    return ok;
}

typedef struct {
    int first_step;
    Text kept;
    bool has_dropped;
} StepFilter;

static void filter_line(void *user, const cJSON *metrics, const char *line, size_t n_bytes) {
    StepFilter *filter = user;
    if (json_number(metrics, "step", filter->first_step) < filter->first_step)
        text_add_bytes(&filter->kept, line, n_bytes);
    else
        filter->has_dropped |= json_get(metrics, "step") != NULL;
}

static char *name_aside(const char *run_dir) {
    for (int n = 1;; n++) {
        char *path = text_format("%s/replaced/%d", run_dir, n);
        if (!path_exists(path)) return path;
        free(path);
    }
}

bool run_folder_vacate(const char *run_dir, const char *name, Error *err) {
    if (!folder_has(run_dir, name)) return true;
    AUTO_FREE char *aside = name_aside(run_dir), *from = path_join(run_dir, name),
                   *to = path_join(aside, name);
    bool ok = folder_make(aside, err) && path_rename(from, to, err);
    if (ok) log_info("the run writes its own %s, so what was there is now %s", from, to);
    return ok;
}

/* The metrics are cut last, so that a kill on the way loses nothing. */
static bool move_aside(const char *run_dir, const Strings *names, const Text *kept,
                       const StepFilter *evals, int next_step, Error *err) {
    AUTO_FREE char *aside = name_aside(run_dir);
    bool ok = make_part(run_dir, "replaced", err) &&
              (mkdir(aside, 0777) == 0 ||
               error_set(err, "cannot make the folder %s: %s", aside, strerror(errno))) &&
              copy_file(run_dir, aside, RUN_METRICS_FILE, err) &&
              copy_file(run_dir, aside, RUN_EVALS_FILE, err) &&
              copy_file(run_dir, aside, RUN_CONFIG_FILE, err) &&
              copy_file(run_dir, aside, RUN_HISTORY_FILE, err);
    for (size_t i = 0; ok && i < names->n; i++)
        ok = move_record(run_dir, aside, names->items[i], err);
    ok = ok && (!evals->has_dropped || file_write_in(run_dir, RUN_EVALS_FILE, &evals->kept, err)) &&
         file_write_in(run_dir, RUN_METRICS_FILE, kept, err);
    if (ok)
        log_info("no checkpoint holds the steps from %d on, so their records are now in %s",
                 next_step, aside);
    else
        rmdir(aside); /* if it is still empty */
    return ok;
}

bool run_folder_set_aside(const char *run_dir, int next_step, Error *err) {
    AUTO(strings_free) Strings names = {0};
    StepFilter filter = {.first_step = next_step}, evals = filter;
    size_t n_bytes = 0;
    bool ok = visit_lines(&n_bytes, run_dir, RUN_METRICS_FILE, filter_line, &filter, err) &&
              visit_lines(NULL, run_dir, RUN_EVALS_FILE, filter_line, &evals, err) &&
              list_records(&names, run_dir, next_step, err);
    if (ok && (names.n || evals.has_dropped || filter.kept.n < n_bytes))
        ok = tensorboard_list(&names, run_dir, next_step, err) &&
             move_aside(run_dir, &names, &filter.kept, &evals, next_step, err);
    else if (ok && filter.kept.n > n_bytes) /* an editor took the last line break */
        ok = file_write_in(run_dir, RUN_METRICS_FILE, &filter.kept, err);
    VEC_FREE(&evals.kept);
    VEC_FREE(&filter.kept);
    return ok;
}

bool run_folder_begin_metrics(const char *run_dir, Error *err) {
    return folder_has(run_dir, RUN_METRICS_FILE) ||
           file_write_in(run_dir, RUN_METRICS_FILE, &(Text){0}, err);
}

static bool add_lines(const char *run_dir, const char *part, int step, const Text *lines,
                      Error *err) {
    if (!lines || !lines->n) return true;
    AUTO_FREE char *path = run_folder_step_path(run_dir, part, step, ".jsonl");
    return make_part(run_dir, part, err) && file_write(path, lines->items, lines->n, err);
}

static bool add_memory(const char *run_dir, int step, const cJSON *state, Error *err) {
    AUTO_FREE char *path = run_folder_memory_path(run_dir, step);
    return make_part(run_dir, "skills", err) && json_write(path, state, err);
}

static bool add_metrics(const char *run_dir, const cJSON *metrics, Error *err) {
    AUTO_FREE char *path = path_join(run_dir, RUN_METRICS_FILE);
    AUTO_FREE Text line = {0};
    json_add_line(&line, metrics);
    return file_append(path, line.items, line.n, err);
}

bool run_folder_add(const char *run_dir, int step, const StepRecord *record, Error *err) {
    return add_lines(run_dir, "episodes", step, record->episodes, err) &&
           add_lines(run_dir, VALIDATION, step, record->validation, err) &&
           add_lines(run_dir, REFLECTIONS, step, record->reflections, err) &&
           (!record->memory || add_memory(run_dir, step, record->memory, err)) &&
           (!record->metrics || add_metrics(run_dir, record->metrics, err));
}

bool run_folder_add_eval(const char *run_dir, const cJSON *metrics, const cJSON *overrides,
                         Error *err) {
    AUTO_FREE char *path = path_join(run_dir, RUN_EVALS_FILE);
    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime(&(time_t){time(NULL)}));
    AUTO_JSON cJSON *json = cJSON_Duplicate(metrics, true);
    cJSON_AddStringToObject(json, "date", date);
    cJSON_AddItemToObject(json, "overrides", cJSON_Duplicate(overrides, true));
    AUTO_FREE Text earlier = {0}, line = {0};
    bool ok = file_read_optional(&earlier, run_dir, RUN_EVALS_FILE, JSON_MAX_FILE_BYTES, err);
    if (earlier.n && VEC_LAST(&earlier) != '\n') text_add(&line, "\n");
    json_add_line(&line, json);
    return ok && file_append(path, line.items, line.n, err);
}

static void add_eval(void *evals, const cJSON *json, const char *line, size_t n_bytes) {
    (void)line, (void)n_bytes;
    if (json_is_integer(json_get(json, "step"), 0, INT32_MAX))
        cJSON_AddItemToArray(evals, cJSON_Duplicate(json, true));
}

bool run_folder_read_evals(cJSON *evals, const char *run_dir, Error *err) {
    return visit_lines(NULL, run_dir, RUN_EVALS_FILE, add_eval, evals, err);
}

/* The lock */

/* NFS carries a lock between nodes only for a file that is open for writing. */
static bool take_lock(int *lock, const char *run_dir, int flags, Error *err) {
    AUTO_FREE char *path = path_join(run_dir, RUN_LOCK_FILE);
    *lock = open(path, O_RDWR | O_CLOEXEC | flags, 0666);
    if (*lock < 0)
        return !(flags & O_CREAT) ||
               error_set(err, "cannot write in %s: %s", run_dir, strerror(errno));
    if (flock(*lock, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno == EWOULDBLOCK) return error_set(err, "another twinroll is training in %s", run_dir);
    if (flags & O_CREAT)
        log_warning("nothing keeps a second job out of %s, which cannot be locked: %s", run_dir,
                    strerror(errno));
    return true;
}

bool run_folder_lock(int *lock, const char *run_dir, Error *err) {
    *lock = -1;
    return folder_make(run_dir, err) && take_lock(lock, run_dir, O_CREAT, err);
}

bool run_folder_check_free(const char *run_dir, Error *err) {
    int lock = -1;
    bool ok = take_lock(&lock, run_dir, 0, err);
    if (lock >= 0) close(lock);
    return ok;
}

/* The open lock keeps its inode from being reused. The history tells whether the folder was emptied
 * or copied over, which may leave the lock in place. */
bool run_folder_check_held(int lock, const char *history, const char *run_dir, Error *err) {
    AUTO_FREE char *lock_path = path_join(run_dir, RUN_LOCK_FILE);
    AUTO_FREE char *history_path = path_join(run_dir, RUN_HISTORY_FILE);
    struct stat held, named;
    AUTO_FREE Text text = {0};
    bool is_read = (stat(lock_path, &named) == 0 ||
                    error_set(err, "cannot read %s: %s", lock_path, strerror(errno))) &&
                   file_read(&text, history_path, JSON_MAX_FILE_BYTES, err);
    bool ok = is_read && fstat(lock, &held) == 0 && held.st_dev == named.st_dev &&
              held.st_ino == named.st_ino && text_equal(text.items, history);
    if (!ok &&
        (is_read || !folder_has(run_dir, RUN_LOCK_FILE) || !folder_has(run_dir, RUN_HISTORY_FILE)))
        error_set(err,
                  "%s has been deleted, moved or replaced since this job began, so it stops and "
                  "writes nothing there",
                  run_dir);
    return ok;
}
