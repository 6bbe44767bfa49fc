#include "engine/run/origins.h"

#include "engine/base/checksums.h"
#include "engine/base/files.h"
#include "engine/model/peft.h"
#include "engine/run/checkpoint_store.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_guard.h"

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

void origins_name(Settings *recorded, const Settings *stored, bool has_steps) {
    const char *run_dir = recorded->run_dir;
    if (has_steps || (*stored->lora_init && is_copy(recorded->lora_init, run_dir, ADAPTER_COPY)))
        recorded->lora_init = stored->lora_init;
    if (has_steps || (*stored->skills_init && is_copy(recorded->skills_init, run_dir, MEMORY_COPY)))
        recorded->skills_init = stored->skills_init;
}

/* An original that lies where its copy would is left as it is. */
static bool needs_copy(const char *path, const char *original, const char *run_dir,
                       const char *name) {
    return *path && text_equal(path, original) && !is_copy(path, run_dir, name);
}

Origins origins_take(const RolloutContext *context, const Settings *recorded) {
    const Settings *used = context->settings;
    const Adapter *adapter = context->engine->adapter;
    Origins origins = {.adapter = adapter};
    if (needs_copy(used->lora_init, recorded->lora_init, used->run_dir, ADAPTER_COPY)) {
        origins.params = NEW_ARRAY(float, adapter->n_params);
        adapter_download(adapter, origins.params, adapter->params);
    }
    if (context->memory &&
        needs_copy(used->skills_init, recorded->skills_init, used->run_dir, MEMORY_COPY))
        origins.memory = context->memory->save(context->memory);
    return origins;
}

static bool write_adapter(const Origins *origins, const char *run_dir, Error *err) {
    char *path = path_join(run_dir, ADAPTER_COPY),
         *scratch = path_join(run_dir, "." ADAPTER_COPY ".partial");
    bool ok = path_remove(scratch, err) && folder_make(scratch, err) &&
              peft_save(origins->adapter, origins->params, scratch, err) &&
              checksums_write(scratch, err) && run_folder_vacate(run_dir, ADAPTER_COPY, err) &&
              path_rename(scratch, path, err);
    if (!ok) path_remove(scratch, &(Error){0});
    free(scratch);
    free(path);
    return ok;
}

bool origins_write(const Origins *origins, const char *run_dir, Error *err) {
    return (!origins->params || write_adapter(origins, run_dir, err)) &&
           (!origins->memory || (run_folder_vacate(run_dir, MEMORY_COPY, err) &&
                                 json_write_in(run_dir, MEMORY_COPY, origins->memory, err)));
}

void origins_free(Origins *origins) {
    free(origins->params);
    cJSON_Delete(origins->memory);
    *origins = (Origins){0};
}

/* A run stands for the checkpoint that was its newest then. */
static bool names_same_adapter(const char *given, const char *stored) {
    size_t n = strlen(given);
    while (n && given[n - 1] == '/') n--;
    if (n == 0 || strncmp(given, stored, n) != 0) return text_equal(given, stored);
    const char *rest = stored + n + strspn(stored + n, "/");
    return !*rest || (rest > stored + n && text_starts_with(rest, "checkpoints/step-"));
}

static void replace(char **setting, char *path) {
    free(*setting);
    *setting = path;
}

/* For a run with no copy. Does nothing if it has no checkpoint either. */
static bool redirect_to_checkpoint(char **setting, const char *run_dir, const char *name,
                                   Error *err) {
    int step = 0;
    if (!checkpoint_store_find(&step, run_dir, err)) return false;
    char *checkpoint = checkpoint_store_path(run_dir, step);
    if (step) replace(setting, path_join(checkpoint, name));
    free(checkpoint);
    return true;
}

static bool redirect_adapter(Settings *settings, const char *original, bool has_reference,
                             Error *err) {
    const char *run_dir = settings->run_dir;
    bool has_copy = folder_has(run_dir, ADAPTER_COPY);
    replace(&settings->lora_init,
            has_copy ? path_join(run_dir, ADAPTER_COPY) : alloc_string(original));
    if (has_copy || folder_has(original, ".")) return true;
    if (!has_reference) return redirect_to_checkpoint(&settings->lora_init, run_dir, "", err);
    return error_set(err,
                     "%s has no copy of its KL reference, and lora.init, %s, is gone: put it back, "
                     "or go on with train.kl=0",
                     run_dir, original);
}

static bool redirect_memory(Settings *settings, Error *err) {
    const char *run_dir = settings->run_dir;
    if (!folder_has(run_dir, MEMORY_COPY))
        return redirect_to_checkpoint(&settings->skills_init, run_dir, CHECKPOINT_MEMORY_FILE, err);
    replace(&settings->skills_init, path_join(run_dir, MEMORY_COPY));
    return true;
}

static void recover(char **setting, const char *run_dir, const char *name) {
    if (**setting && !path_exists(*setting) && folder_has(run_dir, name))
        replace(setting, path_join(run_dir, name));
}

void origins_recover(Settings *settings, const Settings *stored, bool has_memory) {
    if (names_same_adapter(settings->lora_init, stored->lora_init))
        recover(&settings->lora_init, settings->run_dir, ADAPTER_COPY);
    if (has_memory && text_equal(settings->skills_init, stored->skills_init))
        recover(&settings->skills_init, settings->run_dir, MEMORY_COPY);
}

bool origins_redirect(Settings *settings, const Settings *stored, bool has_reference,
                      bool has_memory, Error *err) {
    if (!names_same_adapter(settings->lora_init, stored->lora_init))
        return run_guard_refuse(settings, "lora.init", err);
    if (!text_equal(settings->skills_init, stored->skills_init))
        return run_guard_refuse(settings, "skills.init", err);
    return (!*stored->lora_init ||
            redirect_adapter(settings, stored->lora_init, has_reference, err)) &&
           (!*stored->skills_init || !has_memory || redirect_memory(settings, err));
}
