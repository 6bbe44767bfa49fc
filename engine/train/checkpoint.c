#include "engine/train/checkpoint.h"

#include "engine/base/files.h"
#include "engine/model/peft.h"
#include "engine/train/run_folder.h"

enum { FORMAT_VERSION = 1 };

#define STATE_FILE "state.json"
#define MEMORY_FILE "memory.json"
#define MOMENT1_FILE "moment1.safetensors"
#define MOMENT2_FILE "moment2.safetensors"

static bool write_contents(const Agent *agent, const char *path, int step, Error *err) {
    const Engine *engine = agent->engine;
    cJSON *memory = agent->memory ? agent->memory->save(agent->memory) : NULL;
    cJSON *state = cJSON_CreateObject();
    cJSON_AddNumberToObject(state, "format_version", FORMAT_VERSION);
    cJSON_AddNumberToObject(state, "step", step);
    cJSON_AddNumberToObject(state, "updates", engine->optimiser.n_updates);
    bool ok =
        peft_save(engine->adapter, path, err) &&
        peft_write_values(engine->adapter, engine->optimiser.moment1, path, MOMENT1_FILE, err) &&
        peft_write_values(engine->adapter, engine->optimiser.moment2, path, MOMENT2_FILE, err) &&
        (!memory || json_write_in(path, MEMORY_FILE, memory, err)) &&
        json_write_in(path, STATE_FILE, state, err);
    cJSON_Delete(state);
    cJSON_Delete(memory);
    return ok;
}

bool checkpoint_save(const Agent *agent, int step, Error *err) {
    const char *run_dir = agent->settings->run_dir;
    char *partial = path_join(run_dir, "checkpoints/.partial");
    char *path = run_folder_step_path(run_dir, "checkpoints", step, "");
    bool ok = path_remove(partial, err) && folder_make(partial, err) &&
              write_contents(agent, partial, step, err) && path_rename(partial, path, err);
    free(path);
    free(partial);
    return ok;
}

bool checkpoint_find_newest(char **path, const char *run_dir, Error *err) {
    char *folder = path_join(run_dir, "checkpoints");
    Strings names = {0};
    bool ok = !path_exists(folder) || folder_list(&names, folder, err);
    int newest = 0;
    for (size_t i = 0; i < names.n; i++)
        newest = MAX(newest, run_folder_step_of(names.items[i], ""));
    *path = newest ? run_folder_step_path(run_dir, "checkpoints", newest, "") : NULL;
    strings_free(&names);
    free(folder);
    return ok;
}

bool checkpoint_is_one(const char *path) { return folder_has(path, STATE_FILE); }

static bool read_state(int *step, int *n_updates, const char *path, Error *err) {
    cJSON *state = NULL;
    if (!json_read_in(&state, path, STATE_FILE, err)) return false;
    double version = json_number(state, "format_version", 0);
    bool ok =
        (version == FORMAT_VERSION ||
         error_set(err, "%s has format version %g, but this twinroll reads version %d", path,
                   version, FORMAT_VERSION)) &&
        ((json_is_integer(json_get(state, "step"), 1, INT32_MAX) &&
          json_is_integer(json_get(state, "updates"), 0, INT32_MAX)) ||
         error_set(err, "%s/" STATE_FILE " must give step and updates as whole numbers", path));
    if (ok) {
        *step = (int)json_number(state, "step", 0);
        *n_updates = (int)json_number(state, "updates", 0);
    }
    cJSON_Delete(state);
    return ok;
}

bool checkpoint_read_step(int *step, const char *path, Error *err) {
    int n_updates = 0;
    return read_state(step, &n_updates, path, err);
}

bool checkpoint_load_memory(Memory *memory, const char *path, Error *err) {
    if (!memory) return true;
    if (!folder_has(path, MEMORY_FILE))
        return error_set(
            err, "%s has no " MEMORY_FILE ", which this method needs: was it trained with another?",
            path);
    cJSON *state = NULL;
    bool ok = json_read_in(&state, path, MEMORY_FILE, err) &&
              (memory->load(memory, state, err) || error_wrap(err, "%s/" MEMORY_FILE, path));
    cJSON_Delete(state);
    return ok;
}

bool checkpoint_resume(const Agent *agent, const char *path, Error *err) {
    Engine *engine = agent->engine;
    Optimiser *optimiser = &engine->optimiser;
    int step = 0;
    return read_state(&step, &optimiser->n_updates, path, err) &&
           peft_load(engine->adapter, path, err) &&
           peft_read_values(engine->adapter, optimiser->moment1, path, MOMENT1_FILE, err) &&
           peft_read_values(engine->adapter, optimiser->moment2, path, MOMENT2_FILE, err) &&
           checkpoint_load_memory(agent->memory, path, err);
}
