#include "engine/run/memory_log.h"

#include <assert.h>
#include <errno.h>
#include <libgen.h>
#include <math.h>

#include "engine/base/files.h"
#include "engine/run/run_folder.h"

/* Whole banks and tips have version 1. */
enum { CHANGES_VERSION = 2 };
enum { ALWAYS_WHOLE_BYTES = 64 << 10 };

#define BASE_MEMBER "follows_step"
#define CHANGES_MEMBER "changes"

void memory_log_resume(MemoryLog *log, const Memory *memory, int step) {
    json_document_set(&log->state, memory->save(memory));
    AUTO_FREE char *path = run_folder_memory_path(log->run_dir, step);
    AUTO_JSON cJSON *recorded = NULL;
    log->is_on_disk = memory_log_read(&recorded, path, &(Error){0}) &&
                      cJSON_Compare(recorded, log->state.json, true);
}

void memory_log_free(MemoryLog *log) { json_document_free(&log->state); }

/* A memory of up to 2^k times a step's episodes is whole at every 2^k-th step. That depends on no
 * earlier choice, so a resumed run writes the same files. */
static bool is_due_whole(size_t n_bytes, int step, size_t n_episode_bytes) {
    size_t period = (size_t)(step & -step);
    return n_bytes <= MAX(ALWAYS_WHOLE_BYTES, period * n_episode_bytes);
}

/* On average the whole files take as much as the episodes, and the changes less. */
double memory_log_estimate_bytes(int n_steps, double memory_bytes, double episode_bytes) {
    double step_bytes = fmin(memory_bytes, fmax(ALWAYS_WHOLE_BYTES, 2 * episode_bytes));
    return n_steps ? (n_steps - 1) * step_bytes + memory_bytes : 0;
}

cJSON *memory_log_make_file(const MemoryLog *log, const Memory *memory, int step, bool is_last,
                            size_t n_episode_bytes) {
    AUTO_FREE char *base = run_folder_memory_path(log->run_dir, step - 1);
    if (is_last || is_due_whole(log->state.n_bytes, step, n_episode_bytes) || !log->is_on_disk ||
        !path_exists(base))
        return memory->save(memory);
    cJSON *file = cJSON_CreateObject();
    cJSON_AddNumberToObject(file, "version", CHANGES_VERSION);
    cJSON_AddNumberToObject(file, BASE_MEMBER, step - 1);
    cJSON_AddItemReferenceToObject(file, CHANGES_MEMBER, memory->changes);
    return file;
}

void memory_log_advance(MemoryLog *log, cJSON *file) {
    log->is_on_disk = true;
    if (!json_get(file, BASE_MEMBER)) {
        json_document_set(&log->state, file);
        return;
    }
    bool ok = json_document_change(&log->state, json_get(file, CHANGES_MEMBER), &(Error){0});
    assert(ok);
    cJSON_Delete(file);
}

/* A file that cannot be read is moved as it is. */
bool memory_log_detach(const MemoryLog *log, int step, Error *err) {
    AUTO_FREE char *path = run_folder_memory_path(log->run_dir, step);
    AUTO_JSON cJSON *file = NULL, *whole = NULL;
    if (!json_read(&file, path, &(Error){0}) || !json_get(file, BASE_MEMBER) ||
        !memory_log_read(&whole, path, &(Error){0}))
        return true;
    return json_write(path, whole, err);
}

/* Reading */

typedef struct {
    char *path;
    cJSON *json;
} StepFile;

/* A file, and then those that it builds on, back to a whole one. */
typedef VEC(StepFile) StepFiles;

static void step_files_free(StepFiles *files) {
    for (size_t i = 0; i < files->n; i++) {
        free(files->items[i].path);
        cJSON_Delete(files->items[i].json);
    }
    VEC_FREE(files);
}

/* Takes over `path`. */
static bool add_file(StepFiles *files, char *path, Error *err) {
    VEC_PUSH(files, (StepFile){.path = path});
    return json_read(&VEC_LAST(files).json, path, err);
}

/* *step is that of the file, and becomes the one that it follows. */
static bool read_base_step(int *step, const StepFile *file, Error *err) {
    double version = json_number(file->json, "version", 0);
    if (version != CHANGES_VERSION)
        return error_set(err,
                         "%s has changes of format version %g, and this program reads version %d",
                         file->path, version, CHANGES_VERSION);
    const cJSON *base = json_get(file->json, BASE_MEMBER);
    if (!json_is_integer(base, 1, *step - 1))
        return error_set(err, "%s: " BASE_MEMBER " must be an earlier step", file->path);
    *step = base->valueint;
    return true;
}

static bool add_bases(StepFiles *files, Error *err) {
    const char *path = files->items[0].path;
    AUTO_FREE char *resolved = realpath(path, NULL);
    if (!resolved) return error_set(err, "cannot read %s: %s", path, strerror(errno));
    char *run_dir = dirname(resolved), *part = strrchr(run_dir, '/');
    *part++ = '\0';
    for (int step = INT32_MAX; json_get(VEC_LAST(files).json, BASE_MEMBER);) {
        if (!read_base_step(&step, &VEC_LAST(files), err)) return false;
        if (!add_file(files, run_folder_step_path(run_dir, part, step, ".json"), err))
            return error_wrap(err,
                              "%s holds only a step's changes, and needs the files before it (for "
                              "a file that stands alone, use `skills export RUN FILE --step N`)",
                              path);
    }
    return true;
}

bool memory_log_read(cJSON **out, const char *path, Error *err) {
    *out = NULL;
    AUTO(step_files_free) StepFiles files = {0};
    if (!add_file(&files, alloc_string(path), err) ||
        (json_get(files.items[0].json, BASE_MEMBER) && !add_bases(&files, err)))
        return false;
    AUTO(json_document_free) JsonDocument state = {0};
    json_document_set(&state, VEC_LAST(&files).json);
    VEC_LAST(&files).json = NULL;
    for (size_t i = files.n - 1; i-- > 0;)
        if (!json_document_change(&state, json_get(files.items[i].json, CHANGES_MEMBER), err))
            return error_wrap(err, "%s: " CHANGES_MEMBER, files.items[i].path);
    *out = state.json;
    state.json = NULL;
    return true;
}
