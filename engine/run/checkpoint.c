#include "engine/run/checkpoint.h"

#include <errno.h>
#include <float.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <unistd.h>

#include "engine/base/checksums.h"
#include "engine/base/files.h"
#include "engine/base/log.h"
#include "engine/base/secret.h"
#include "engine/model/formats/peft.h"
#include "engine/run/run_folder.h"

/* A checkpoint states the first version that can read it. */
enum { ADAPTER_VERSION = 1, SHARDS_VERSION = 2, FORMAT_VERSION = SHARDS_VERSION };
enum { MAX_COUNT = 1 << 30 }; /* steps and updates go on from there */
/* Far above other JSON files' limit, as a run must be able to resume from what it has saved. */
enum { MAX_MEMORY_BYTES = INT32_MAX };

/* The most that an adapter may add to a weight, by alpha * max|A| * max|B|. Weights are near 1 or
 * below. Up to here, a layer 20,000 wide stays a million times short of overflowing fp32. */
static const double MAX_WEIGHT_CHANGE = 1e6;
/* Likewise, the largest root mean square of a shard of all weights. */
static const double MAX_WEIGHT_SIZE = 1e3;

#define MOMENT1_FILE "moment1.safetensors"
#define MOMENT2_FILE "moment2.safetensors"

static bool are_within(const float *values, size_t n, float limit) {
    int n_outside = 0;
    for (size_t i = 0; i < n; i++) n_outside |= !(fabsf(values[i]) <= limit);
    return !n_outside;
}

static bool has_adapter_diverged(const Optimiser *optimiser, bool is_clipped, const float *params) {
    const Adapter *adapter = optimiser->adapter;
    if (!are_within(params, optimiser->n_owned, (float)sqrt(MAX_WEIGHT_CHANGE / adapter->alpha)))
        return true;
    if (is_clipped) return false;
    AUTO_FREE float *moment2 = adapter_download(adapter, optimiser->moment2);
    bool is_finite = are_within(moment2, optimiser->n_owned, FLT_MAX);
    return !is_finite;
}

bool checkpoint_check_divergence(bool *has_diverged, const Optimiser *optimiser,
                                 const OptimiserOptions *options, const float *params, Error *err) {
    bool is_clipped = options->max_grad_norm != 0; /* which keeps the moments finite */
    if (params) {
        *has_diverged = has_adapter_diverged(optimiser, is_clipped, params);
        return true;
    }
    float weights = 0, moments = 0;
    bool ok = optimiser_measure(optimiser, &weights, optimiser->weights, err) &&
              (is_clipped || optimiser_measure(optimiser, &moments, optimiser->moment2, err));
    *has_diverged =
        !(weights <= MAX_WEIGHT_SIZE * sqrt((double)optimiser->n_owned)) || !isfinite(moments);
    return ok;
}

bool snapshot_take(Snapshot *snapshot, const TrainState *state, float *params, const cJSON *memory,
                   int step, Error *err) {
    snapshot_free(snapshot);
    const Optimiser *optimiser = state->optimiser;
    const Adapter *adapter = snapshot->adapter = optimiser->adapter;
    snapshot->memory = memory;
    snapshot->n_updates = optimiser->n_updates;
    snapshot->success_signals = *state->success_signals;
    text_add_bytes(&snapshot->backlog, state->backlog->items, state->backlog->n);
    snapshot->params = params;
    snapshot->saver = state->saver;
    if (adapter) {
        snapshot->moment1 = adapter_download(adapter, optimiser->moment1);
        snapshot->moment2 = adapter_download(adapter, optimiser->moment2);
    }
    bool ok = device_finish(optimiser->decoder->device, err);
    snapshot->step = ok ? step : 0;
    return ok;
}

void snapshot_free(Snapshot *snapshot) {
    free(snapshot->params);
    free(snapshot->moment1);
    free(snapshot->moment2);
    cJSON_Delete(snapshot->unvalidated);
    VEC_FREE(&snapshot->backlog);
    *snapshot = (Snapshot){0};
}

static bool write_adapter(const Snapshot *snapshot, const char *path, Error *err) {
    const Adapter *adapter = snapshot->adapter;
    return peft_save(adapter, snapshot->params, path, err) &&
           peft_write_values(adapter, snapshot->moment1, path, MOMENT1_FILE, err) &&
           peft_write_values(adapter, snapshot->moment2, path, MOMENT2_FILE, err);
}

typedef bool ShardMover(const Shard *shard, const char *folder, const char *kind,
                        uint64_t fingerprint, Error *err);

static bool move_shards(ShardMover *move, const Optimiser *optimiser, const char *path,
                        Error *err) {
    static const char *const KINDS[CHECKPOINT_ARRAYS] = {SHARDS_OF_WEIGHTS, "moment1", "moment2"};
    float *arrays[] = {optimiser->weights, optimiser->moment1, optimiser->moment2};
    for (int i = 0; i < CHECKPOINT_ARRAYS; i++) {
        Shard shard = optimiser_shard(optimiser, arrays[i]);
        if (!move(&shard, path, KINDS[i], optimiser->decoder->fingerprint, err)) return false;
    }
    return true;
}

static bool write_files(const void *user, const char *path, Error *err) {
    const Snapshot *snapshot = user;
    AUTO_JSON cJSON *state = cJSON_CreateObject();
    cJSON_AddNumberToObject(state, "format_version",
                            snapshot->saver ? SHARDS_VERSION : ADAPTER_VERSION);
    cJSON_AddNumberToObject(state, "step", snapshot->step);
    cJSON_AddNumberToObject(state, "updates", snapshot->n_updates);
    cJSON_AddBoolToObject(state, "saw_graded_rewards",
                          snapshot->success_signals.saw_graded_rewards);
    cJSON_AddBoolToObject(state, "saw_stated_wins", snapshot->success_signals.saw_stated_wins);
    if (snapshot->unvalidated)
        cJSON_AddItemReferenceToObject(state, "unvalidated", snapshot->unvalidated);
    return (snapshot->saver ? shard_saver_write_all(snapshot->saver, err)
                            : write_adapter(snapshot, path, err)) &&
           (!snapshot->memory ||
            json_write_in(path, CHECKPOINT_MEMORY_FILE, snapshot->memory, err)) &&
           (!snapshot->backlog.n ||
            file_write_in(path, CHECKPOINT_BACKLOG_FILE, &snapshot->backlog, err)) &&
           json_write_in(path, CHECKPOINT_STATE_FILE, state, err) && checksums_write(path, err);
}

bool checkpoint_is_one(const char *path) {
    return folder_has(path, CHECKPOINT_STATE_FILE) || folder_has(path, CHECKSUMS_FILE);
}

/* The checksums come first, or one flipped bit could pass for a later version. */
bool checkpoint_verify(const char *path, bool *is_damaged, Error *err) {
    AUTO_JSON cJSON *state = NULL;
    bool ok = checksums_verify(path, is_damaged, err) &&
              json_read_in(&state, path, CHECKPOINT_STATE_FILE, err);
    const cJSON *stated = json_get(state, "format_version");
    int version = json_is_integer(stated, 1, INT32_MAX) ? stated->valueint : 0;
    if (!ok) return error_wrap(err, *is_damaged ? "%s is damaged" : "cannot verify %s", path);
    if (!version)
        return error_set(err, "%s/" CHECKPOINT_STATE_FILE " needs a format_version, from 1", path);
    return version <= FORMAT_VERSION ||
           error_set(err, "%s has format version %d, but this twinroll reads up to version %d",
                     path, version, FORMAT_VERSION);
}

static bool read_state(int *step, int *n_updates, const char *path, Error *err) {
    AUTO_JSON cJSON *state = NULL;
    if (!json_read_in(&state, path, CHECKPOINT_STATE_FILE, err)) return false;
    bool ok = (json_is_integer(json_get(state, "step"), 1, MAX_COUNT) &&
               json_is_integer(json_get(state, "updates"), 0, MAX_COUNT)) ||
              error_set(err,
                        "%s/" CHECKPOINT_STATE_FILE
                        " must give step and updates as whole numbers up to %d",
                        path, MAX_COUNT);
    if (ok) {
        *step = (int)json_number(state, "step", 0);
        *n_updates = (int)json_number(state, "updates", 0);
    }
    return ok;
}

bool checkpoint_read_step(int *step, const char *path, Error *err) {
    int n_updates = 0;
    return read_state(step, &n_updates, path, err);
}

bool checkpoint_read_unvalidated(cJSON **metrics, const char *path, Error *err) {
    AUTO_JSON cJSON *state = NULL;
    bool ok = json_read_in(&state, path, CHECKPOINT_STATE_FILE, err);
    const cJSON *stored = json_get(state, "unvalidated");
    *metrics = cJSON_IsObject(stored) ? cJSON_Duplicate(stored, true) : NULL;
    return ok;
}

bool checkpoint_load_success_signals(SuccessSignals *success_signals, const char *path,
                                     Error *err) {
    AUTO_JSON cJSON *state = NULL;
    if (!json_read_in(&state, path, CHECKPOINT_STATE_FILE, err)) return false;
    *success_signals = (SuccessSignals){json_bool(state, "saw_graded_rewards", false),
                                        json_bool(state, "saw_stated_wins", false)};
    return true;
}

bool checkpoint_load_memory(Memory *memory, const char *path, const char *key_env, Error *err) {
    if (!memory) return true;
    if (!folder_has(path, CHECKPOINT_MEMORY_FILE))
        return error_set(err,
                         "%s has no " CHECKPOINT_MEMORY_FILE
                         ", which this method needs: was it trained with another?",
                         path);
    AUTO_FREE char *file = path_join(path, CHECKPOINT_MEMORY_FILE);
    AUTO_JSON cJSON *state = NULL;
    bool ok = json_read_within(&state, file, MAX_MEMORY_BYTES, err);
    secret_hide_keys(state, key_env);
    return ok && (memory->load(memory, state, err) || error_wrap(err, "%s", file));
}

static bool load_weights(const Optimiser *optimiser, const char *path, Error *err) {
    Adapter *adapter = optimiser->adapter;
    if (!adapter)
        return move_shards(shard_read, optimiser, path, err) && optimiser_commit(optimiser, err);
    return peft_load(adapter, path, err) &&
           peft_read_values(adapter, optimiser->moment1, path, MOMENT1_FILE, err) &&
           peft_read_values(adapter, optimiser->moment2, path, MOMENT2_FILE, err);
}

bool checkpoint_resume(const TrainState *state, const char *path, const char *key_env, Error *err) {
    Optimiser *optimiser = state->optimiser;
    int step = 0;
    return read_state(&step, &optimiser->n_updates, path, err) &&
           checkpoint_load_success_signals(state->success_signals, path, err) &&
           load_weights(optimiser, path, err) &&
           file_read_optional(state->backlog, path, CHECKPOINT_BACKLOG_FILE, MAX_MEMORY_BYTES,
                              err) &&
           checkpoint_load_memory(state->memory, path, key_env, err);
}

/* A run's checkpoints */

#define FOLDER "checkpoints"
#define SCRATCH FOLDER "/.partial"
#define REMOVED ".removed"

char *checkpoint_path(const char *run_dir, int step) {
    return run_folder_step_path(run_dir, FOLDER, step, "");
}

bool checkpoint_list(Ids *steps, const char *run_dir, Error *err) {
    return run_folder_list(steps, run_dir, FOLDER, "", err);
}

bool checkpoint_find_newest(int *step, const char *run_dir, Error *err) {
    AUTO_FREE Ids steps = {0};
    bool ok = checkpoint_list(&steps, run_dir, err), is_damaged = ok;
    *step = 0;
    while (is_damaged && steps.n) {
        *step = steps.items[--steps.n];
        AUTO_FREE char *path = checkpoint_path(run_dir, *step);
        ok = checkpoint_verify(path, &is_damaged, err);
        if (is_damaged && steps.n) log_warning("%s. Taking the one before it", err->message);
    }
    if (!ok && is_damaged) return error_wrap(err, "no checkpoint is whole");
    return ok;
}

/* The RUN of RUN/checkpoints/NAME or RUN/best, by the names in an absolute path, which it takes. */
static char *run_above(char *path) {
    if (!path) return NULL;
    bool is_best = text_equal(basename(path), "best");
    char *parent = dirname(path);
    char *run = text_ends_with(parent, "/" FOLDER) ? dirname(parent) : is_best ? parent : NULL;
    run = run && folder_has(run, RUN_CONFIG_FILE) ? alloc_string(run) : NULL;
    free(path);
    return run;
}

bool checkpoint_find(FoundCheckpoint *found, const char *folder, bool resolves, Error *err) {
    *found = (FoundCheckpoint){0};
    char *path = resolves ? realpath(folder, NULL) : alloc_string(folder);
    if (!path) return error_set(err, "cannot read %s: %s", folder, strerror(errno));
    if (!checkpoint_is_one(path)) {
        found->run_dir = path;
        if (!checkpoint_find_newest(&found->step, path, err)) return false;
        if (found->step) found->path = checkpoint_path(path, found->step);
        return !found->path || checkpoint_read_step(&found->step, found->path, err);
    }
    found->path = path;
    /* `best` is a link until a copy follows it, and `checkpoints` may lead to another disk. */
    found->run_dir = run_above(realpath(path, NULL));
    if (!found->run_dir) found->run_dir = run_above(path_absolute(folder));
    return checkpoint_verify(path, &(bool){0}, err) &&
           checkpoint_read_step(&found->step, path, err);
}

bool checkpoint_save(const char *run_dir, const Snapshot *snapshot, Error *err) {
    AUTO_FREE char *scratch = path_join(run_dir, SCRATCH);
    AUTO_FREE char *path = checkpoint_path(run_dir, snapshot->step);
    bool ok = run_folder_write_whole(path, scratch, write_files, snapshot, err);
    return ok || error_wrap(err, "cannot save step %d", snapshot->step);
}

bool checkpoint_write_shards(const Optimiser *optimiser, const char *run_dir, Error *err) {
    AUTO_FREE char *scratch = path_join(run_dir, SCRATCH);
    return move_shards(shard_write, optimiser, scratch, err);
}

static bool add_suffix(const char *run_dir, int step, const char *suffix, Error *err) {
    AUTO_FREE char *path = checkpoint_path(run_dir, step);
    AUTO_FREE char *to = run_folder_step_path(run_dir, FOLDER, step, suffix);
    for (int n = 2; path_exists(to); n++) {
        free(to);
        to = text_format("%s%s-%d", path, suffix, n);
    }
    return path_rename(path, to, err);
}

/* As many as it can. */
static bool finish_removing(const char *run_dir, Error *err) {
    AUTO_FREE Ids steps = {0};
    bool ok = run_folder_list(&steps, run_dir, FOLDER, REMOVED, err);
    for (size_t i = 0; i < steps.n; i++) {
        AUTO_FREE char *path = run_folder_step_path(run_dir, FOLDER, steps.items[i], REMOVED);
        ok &= path_remove(path, err);
    }
    return ok;
}

bool checkpoint_clean(const char *run_dir, Error *err) {
    finish_removing(run_dir, &(Error){0}); /* pruning tries again, and warns */
    AUTO_FREE char *scratch = path_join(run_dir, SCRATCH);
    return path_remove(scratch, err);
}

bool checkpoint_rewind(const char *run_dir, int step, Error *err) {
    AUTO_FREE Ids steps = {0};
    bool ok = checkpoint_list(&steps, run_dir, err);
    for (size_t i = 0; ok && i < steps.n; i++)
        ok = steps.items[i] <= step || add_suffix(run_dir, steps.items[i], ".damaged", err);
    return ok;
}

void checkpoint_prune(const char *run_dir, int n_kept, const Ids *bests) {
    AUTO_FREE Ids steps = {0};
    Error err;
    bool ok = checkpoint_list(&steps, run_dir, &err);
    for (size_t i = 0; n_kept && i < steps.n && steps.n - i > (size_t)n_kept; i++)
        if (!ids_have(bests, steps.items[i]))
            ok &= add_suffix(run_dir, steps.items[i], REMOVED, &err);
    ok &= finish_removing(run_dir, &err);
    if (!ok) log_warning("an old checkpoint stays for now: %s", err.message);
}
