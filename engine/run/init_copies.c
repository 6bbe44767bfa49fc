#include "engine/run/init_copies.h"

#include "engine/base/checksums.h"
#include "engine/base/files.h"
#include "engine/model/formats/peft.h"
#include "engine/run/checkpoint.h"
#include "engine/run/run_config.h"
#include "engine/run/run_folder.h"

#define ADAPTER_COPY "lora.init"
#define MEMORY_COPY "skills.init.json"

static bool is_copy(const char *path, const char *run_dir, const char *name) {
    AUTO_FREE char *copy = path_join(run_dir, name), *a = realpath(path, NULL),
                   *b = realpath(copy, NULL);
    return a && b && text_equal(a, b);
}

static void name_original(Config recorded, Config stored, const char *key, const char *name,
                          bool has_steps) {
    const char *original = config_text(stored, key), *run_dir = config_text(recorded, "run.dir");
    if (has_steps || (*original && is_copy(config_text(recorded, key), run_dir, name)))
        config_set_text(recorded, key, original);
}

void init_copies_name_originals(Config recorded, Config stored, bool has_steps) {
    name_original(recorded, stored, "lora.init", ADAPTER_COPY, has_steps);
    name_original(recorded, stored, "skills.init", MEMORY_COPY, has_steps);
}

/* An original that lies where its copy would is left as it is. */
static bool needs_copy(Config used, Config recorded, const char *key, const char *name) {
    const char *path = config_text(used, key);
    return *path && text_equal(path, config_text(recorded, key)) &&
           !is_copy(path, config_text(used, "run.dir"), name);
}

InitCopies init_copies_take(const TrainState *state, Config used, Config recorded) {
    const Adapter *adapter = state->optimiser->adapter;
    InitCopies copies = {.run_dir = config_text(used, "run.dir"), .adapter = adapter};
    if (needs_copy(used, recorded, "lora.init", ADAPTER_COPY))
        copies.params = adapter_download(adapter, adapter->params);
    if (state->memory && needs_copy(used, recorded, "skills.init", MEMORY_COPY))
        copies.memory = state->memory->save(state->memory);
    return copies;
}

static bool write_adapter(const void *user, const char *scratch, Error *err) {
    const InitCopies *copies = user;
    return peft_save(copies->adapter, copies->params, scratch, err) &&
           checksums_write(scratch, err) && run_folder_vacate(copies->run_dir, ADAPTER_COPY, err);
}

bool init_copies_write(const InitCopies *copies, Error *err) {
    const char *run_dir = copies->run_dir;
    AUTO_FREE char *path = path_join(run_dir, ADAPTER_COPY);
    AUTO_FREE char *scratch = path_join(run_dir, "." ADAPTER_COPY ".partial");
    bool ok = !copies->params || run_folder_write_whole(path, scratch, write_adapter, copies, err);
    return ok && (!copies->memory || (run_folder_vacate(run_dir, MEMORY_COPY, err) &&
                                      json_write_in(run_dir, MEMORY_COPY, copies->memory, err)));
}

void init_copies_free(InitCopies *copies) {
    free(copies->params);
    cJSON_Delete(copies->memory);
    *copies = (InitCopies){0};
}

/* A run stands for the checkpoint that was its newest then. */
static bool names_same_adapter(const char *given, const char *stored) {
    size_t n = strlen(given);
    while (n && given[n - 1] == '/') n--;
    if (n == 0 || strncmp(given, stored, n) != 0) return text_equal(given, stored);
    const char *rest = stored + n + strspn(stored + n, "/");
    return !*rest || (rest > stored + n && text_starts_with(rest, "checkpoints/step-"));
}

static void replace(Config config, const char *key, char *path) {
    config_set_text(config, key, path);
    free(path);
}

/* For a run with no copy. Does nothing if it has no checkpoint either. */
static bool redirect_to_checkpoint(Config config, const char *key, const char *run_dir,
                                   const char *name, Error *err) {
    int step = 0;
    if (!checkpoint_find_newest(&step, run_dir, err)) return false;
    AUTO_FREE char *checkpoint = checkpoint_path(run_dir, step);
    if (step) replace(config, key, path_join(checkpoint, name));
    return true;
}

static bool redirect_adapter(Config config, const char *original, bool has_reference, Error *err) {
    const char *run_dir = config_text(config, "run.dir");
    bool has_copy = folder_has(run_dir, ADAPTER_COPY);
    replace(config, "lora.init",
            has_copy ? path_join(run_dir, ADAPTER_COPY) : alloc_string(original));
    if (has_copy || folder_has(original, ".")) return true;
    if (!has_reference) return redirect_to_checkpoint(config, "lora.init", run_dir, "", err);
    return error_set(err,
                     "%s has no copy of its KL reference, and lora.init, %s, is gone: put it back, "
                     "or go on with train.kl=0",
                     run_dir, original);
}

static bool redirect_memory(Config config, Error *err) {
    const char *run_dir = config_text(config, "run.dir");
    if (!folder_has(run_dir, MEMORY_COPY))
        return redirect_to_checkpoint(config, "skills.init", run_dir, CHECKPOINT_MEMORY_FILE, err);
    replace(config, "skills.init", path_join(run_dir, MEMORY_COPY));
    return true;
}

static void recover(Config config, const char *key, const char *name) {
    const char *path = config_text(config, key), *run_dir = config_text(config, "run.dir");
    if (*path && !path_exists(path) && folder_has(run_dir, name))
        replace(config, key, path_join(run_dir, name));
}

static bool has_same_adapter(Config config, Config stored) {
    return names_same_adapter(config_text(config, "lora.init"), config_text(stored, "lora.init"));
}

static bool has_same_memory(Config config, Config stored) {
    return text_equal(config_text(config, "skills.init"), config_text(stored, "skills.init"));
}

void init_copies_recover(Config config, Config stored, bool has_memory) {
    if (has_same_adapter(config, stored)) recover(config, "lora.init", ADAPTER_COPY);
    if (has_memory && has_same_memory(config, stored)) recover(config, "skills.init", MEMORY_COPY);
}

bool init_copies_redirect(Config config, Config stored, bool has_reference, bool has_memory,
                          Error *err) {
    if (!has_same_adapter(config, stored)) return run_config_refuse(config, "lora.init", err);
    if (!has_same_memory(config, stored)) return run_config_refuse(config, "skills.init", err);
    const char *adapter = config_text(stored, "lora.init");
    return (!*adapter || redirect_adapter(config, adapter, has_reference, err)) &&
           (!*config_text(stored, "skills.init") || !has_memory || redirect_memory(config, err));
}
