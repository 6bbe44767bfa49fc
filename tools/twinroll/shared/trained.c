#include "tools/twinroll/shared/trained.h"

#include "engine/base/files.h"
#include "engine/run/run_folder.h"
#include "tools/twinroll/shared/commands.h"

/* The checkpoint's adapter and memory take the place of those that the run started from. How many
 * GPUs it was trained on, and where, says nothing of this machine. */
bool settings_read_trained(Settings *settings, FoundCheckpoint *found, const char *folder,
                           Error *err) {
    if (!checkpoint_find(found, folder, false, err)) return false;
    if (!found->path) return error_set(err, "%s is no checkpoint, and holds none", folder);
    const char *run_dir = found->run_dir;
    if (!run_dir || !folder_has(run_dir, RUN_CONFIG_FILE))
        return error_set(err,
                         "the run's " RUN_CONFIG_FILE
                         " is missing for %s; try eval CONFIG lora.init=%s "
                         "skills.init=%s/" CHECKPOINT_MEMORY_FILE,
                         folder, found->path, found->path);
    AUTO_FREE char *adapter = text_format("lora.init=%s", found->path);
    AUTO_FREE char *place = text_format("run.dir=%s", run_dir);
    AUTO_FREE char *memory = text_format("skills.init=%s/" CHECKPOINT_MEMORY_FILE, found->path);
    char *overrides[] = {adapter, place, memory, "gpus=1"};
    return run_config_read(settings_config(settings), run_dir, err) &&
           args_override(settings, COUNT_OF(overrides), overrides, err);
}

/* The manifest's section for a memory is that of the settings, and has its embedder. */
static void add_memory(cJSON *config, const cJSON *section, const char *folder) {
    AUTO_FREE char *path = text_format("%s/%s.json", folder, section->string);
    cJSON_AddStringToObject(config, "skills.init", path);
    for (const cJSON *member = section->child; cJSON_IsObject(section) && member;
         member = member->next) {
        bool is_embedder = text_equal(member->string, "embedder");
        AUTO_FREE char *key =
            text_format("%s.%s", is_embedder ? "skills" : section->string, member->string);
        json_copy_member(config, key, section, member->string);
    }
}

bool settings_read_export(Settings *settings, const char *folder, Error *err) {
    AUTO_JSON cJSON *manifest = NULL, *config = cJSON_CreateObject();
    if (!json_read_in(&manifest, folder, EXPORT_MANIFEST_FILE, err)) return false;
    if (!json_is_integer(json_get(manifest, "format_version"), 1, EXPORT_FORMAT_VERSION))
        return error_set(err,
                         "%s/" EXPORT_MANIFEST_FILE
                         " has a format_version that this twinroll does not know",
                         folder);
    bool is_merged = json_get(manifest, "merge");
    cJSON_AddStringToObject(config, "model",
                            is_merged ? folder : json_string(manifest, "base_model", ""));
    cJSON_AddStringToObject(config, "lora.init", is_merged ? "" : folder);
    json_copy_member(config, "method", manifest, "method");
    json_copy_member(config, "chat.thinking",
                     json_get(json_get(manifest, "chat"), "template_arguments"), "enable_thinking");
    json_copy_member(config, "rollout.max_prompt_tokens", json_get(manifest, "rollout"),
                     "max_prompt_tokens");
    json_copy_member(config, "rollout.max_response_tokens", json_get(manifest, "rollout"),
                     "max_response_tokens");
    const cJSON *memory =
        json_get(manifest, "skills") ? json_get(manifest, "skills") : json_get(manifest, "tips");
    if (memory) add_memory(config, memory, folder);
    return config_apply(settings_config(settings), config, err) ||
           error_wrap(err, "%s/" EXPORT_MANIFEST_FILE, folder);
}
