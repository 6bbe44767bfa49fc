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
    char *copy = path_join(run_dir, name), *a = realpath(path, NULL), *b = realpath(copy, NULL);
    bool is = a && b && text_equal(a, b);
    free(b);
    free(a);
    free(copy);
    return is;
}

void init_copies_name_originals(Config recorded, Config stored, bool has_steps) {
    const char *run_dir = config_text(recorded, "run.dir");
    if (has_steps || (*config_text(stored, "lora.init") &&
                      is_copy(config_text(recorded, "lora.init"), run_dir, ADAPTER_COPY)))
        config_set_text(recorded, "lora.init", config_text(stored, "lora.init"));
    if (has_steps || (*config_text(stored, "skills.init") &&
                      is_copy(config_text(recorded, "skills.init"), run_dir, MEMORY_COPY)))
        config_set_text(recorded, "skills.init", config_text(stored, "skills.init"));
}

/* An original that lies where its copy would is left as it is. */
static bool needs_copy(const char *path, const char *original, const char *run_dir,
                       const char *name) {
    return *path && text_equal(path, original) && !is_copy(path, run_dir, name);
}

InitCopies init_copies_take(const TrainState *state, Config used, Config recorded) {

    const Adapter *adapter = state->optimiser->adapter;
    InitCopies copies = {.adapter = adapter};
    if (needs_copy(config_text(used, "lora.init"), config_text(recorded, "lora.init"),
                   config_text(used, "run.dir"), ADAPTER_COPY)) {
        copies.params = NEW_ARRAY(float, adapter->n_params);
        adapter_download(adapter, copies.params, adapter->params);
    }
    if (state->memory &&
        needs_copy(config_text(used, "skills.init"), config_text(recorded, "skills.init"),
                   config_text(used, "run.dir"), MEMORY_COPY))
        copies.memory = state->memory->save(state->memory);
    return copies;
}

static bool write_adapter(const InitCopies *copies, const char *run_dir, Error *err) {
    char *path = path_join(run_dir, ADAPTER_COPY),
         *scratch = path_join(run_dir, "." ADAPTER_COPY ".partial");
    bool ok = path_remove(scratch, err) && folder_make(scratch, err) &&
              peft_save(copies->adapter, copies->params, scratch, err) &&
              checksums_write(scratch, err) && run_folder_vacate(run_dir, ADAPTER_COPY, err) &&
              path_rename(scratch, path, err);
    if (!ok) path_remove(scratch, &(Error){0});
    free(scratch);
    free(path);
    return ok;
}

bool init_copies_write(const InitCopies *copies, const char *run_dir, Error *err) {
    return (!copies->params || write_adapter(copies, run_dir, err)) &&
           (!copies->memory || (run_folder_vacate(run_dir, MEMORY_COPY, err) &&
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
    char *checkpoint = checkpoint_path(run_dir, step);
    if (step) replace(config, key, path_join(checkpoint, name));
    free(checkpoint);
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

static void recover(Config config, const char *key, const char *run_dir, const char *name) {
    const char *path = config_text(config, key);
    if (*path && !path_exists(path) && folder_has(run_dir, name))
        replace(config, key, path_join(run_dir, name));
}

void init_copies_recover(Config config, Config stored, bool has_memory) {
    if (names_same_adapter(config_text(config, "lora.init"), config_text(stored, "lora.init")))
        recover(config, "lora.init", config_text(config, "run.dir"), ADAPTER_COPY);
    if (has_memory &&
        text_equal(config_text(config, "skills.init"), config_text(stored, "skills.init")))
        recover(config, "skills.init", config_text(config, "run.dir"), MEMORY_COPY);
}

bool init_copies_redirect(Config config, Config stored, bool has_reference, bool has_memory,
                          Error *err) {
    if (!names_same_adapter(config_text(config, "lora.init"), config_text(stored, "lora.init")))
        return run_config_refuse(config, "lora.init", err);
    if (!text_equal(config_text(config, "skills.init"), config_text(stored, "skills.init")))
        return run_config_refuse(config, "skills.init", err);
    return (!*config_text(stored, "lora.init") ||
            redirect_adapter(config, config_text(stored, "lora.init"), has_reference, err)) &&
           (!*config_text(stored, "skills.init") || !has_memory || redirect_memory(config, err));
}
