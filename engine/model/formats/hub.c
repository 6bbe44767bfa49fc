#include "engine/model/formats/hub.h"

#include <strings.h>
#include <unistd.h>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/base/script.h"
#include "engine/model/families/family.h"

enum { ADAPTER_DEPTH = 2 }; /* as in adapters/default/ */

/* A folder that a variable names, or NULL. Hugging Face's client expands a leading ~. */
static char *folder_in(const char *variable) {
    const char *value = getenv(variable);
    return value && *value ? path_expand_home(value) : NULL;
}

/* Where that client downloads to. */
static char *cache_folder(void) {
    char *cache = folder_in("HF_HUB_CACHE");
    if (!cache) cache = folder_in("HUGGINGFACE_HUB_CACHE");
    if (cache) return cache;
    AUTO_FREE char *home = folder_in("HF_HOME");
    cache = home ? path_join(home, "hub") : path_user_cache("huggingface/hub");
    return cache;
}

bool hub_is_name(const char *model) {
    const char *slash = strchr(model, '/');
    return slash && !strchr("./~", model[0]) && slash[1] && !strchr(slash + 1, '/') &&
           !path_exists(model);
}

/* A client leaves either a list of the commit's files, or a mark for each that it did not find. */
static bool should_have(const char *snapshot, const char *file, bool is_usual) {
    const char *commit = strrchr(snapshot, '/') + 1;
    AUTO_FREE char *list_path = text_format("%s/../../trees/%s.json", snapshot, commit);
    AUTO_FREE char *mark = text_format("%s/../../.no_exist/%s/%s", snapshot, commit, file);
    AUTO_JSON cJSON *list = NULL;
    return json_read(&list, list_path, &(Error){0})
               ? json_get(json_get(list, "files"), file) != NULL
               : is_usual && !path_exists(mark);
}

bool hub_check_file(const char *model, const char *folder, const char *file, bool is_usual,
                    Error *err) {
    if (!hub_is_name(model) || folder_has(folder, file) || !should_have(folder, file, is_usual))
        return true;
    error_write(err, "the cache's copy of %s lacks %s", model, file);
    return error_suggest_tool(err, "fetch-model", model);
}

/* Without one of these a model would load, and behave differently. */
static bool check_optional_files(const char *name, const char *folder, Error *err) {
    static const char *const FILES[] = {"generation_config.json", "tokenizer_config.json",
                                        "chat_template.jinja"};
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        if (!hub_check_file(name, folder, FILES[i], false, err)) return false;
    return true;
}

static char *locate_cached(const char *name, Error *err) {
    const char *slash = strchr(name, '/');
    AUTO_FREE char *cache = cache_folder();
    AUTO_FREE char *repository =
        text_format("%s/models--%.*s--%s", cache, (int)(slash - name), name, slash + 1);
    AUTO_FREE char *reference = path_join(repository, "refs/main");
    AUTO_FREE Text commit = {0};
    if (!file_read(&commit, reference, 256, err)) {
        error_write(err, "the model %s is neither a folder nor in the cache %s", name, cache);
        error_suggest_tool(err, "fetch-model", name);
        return NULL;
    }
    AUTO_FREE char *folder = text_format("%s/snapshots/%.*s", repository,
                                         (int)strcspn(commit.items, "\r\n"), commit.items);
    return check_optional_files(name, folder, err) ? alloc_string(folder) : NULL;
}

char *hub_locate(const char *model, Error *err) {
    if (hub_is_name(model)) return locate_cached(model, err);
    if (path_is_folder(model)) return alloc_string(model);
    if (*model)
        error_set(err, "the model %s is neither a folder nor a hub name such as owner/name", model);
    else
        error_set(err, "no model is named: give a folder or a hub name");
    return NULL;
}

/* A download may have been cut short. */
static bool has_weights(const char *folder) {
    AUTO_JSON cJSON *index = NULL;
    if (!json_read_in(&index, folder, "model.safetensors.index.json", &(Error){""}))
        return folder_has(folder, "model.safetensors");
    const cJSON *shard = NULL, *shards = json_get(index, "weight_map");
    cJSON_ArrayForEach (shard, shards)
        if (cJSON_IsString(shard) && !folder_has(folder, shard->valuestring)) return false;
    return true;
}

static bool is_switched_on(const char *variable) {
    const char *value = getenv(variable);
    return value && (text_equal(value, "1") || !strcasecmp(value, "true") ||
                     !strcasecmp(value, "yes") || !strcasecmp(value, "on"));
}

static void fetch(const char *argument) {
    Error err;
    pid_t pid = 0;
    if (script_start(&pid, "tools/lib/fetch_model.py", argument, STDERR_FILENO, STDERR_FILENO,
                     &err))
        script_wait(pid);
    else
        log_warning("%s", err.message);
}

/* The cached folder, if it has a config and a tokenizer. */
static char *locate_described(const char *model) {
    char *folder = locate_cached(model, &(Error){""});
    if (folder && folder_has(folder, "config.json") && folder_has(folder, "tokenizer.json"))
        return folder;
    free(folder);
    return NULL;
}

void hub_download(const char *model) {
    if (!hub_is_name(model) || !is_switched_on("TWINROLL_DOWNLOADS") ||
        is_switched_on("HF_HUB_OFFLINE") || is_switched_on("TRANSFORMERS_OFFLINE"))
        return;
    AUTO_FREE char *folder = locate_described(model);
    if (!folder) {
        AUTO_FREE char *argument = text_format("--no-weights=%s", model);
        fetch(argument);
        folder = locate_described(model);
    }
    AUTO_JSON cJSON *config = NULL;
    if (!folder || has_weights(folder) ||
        !json_read_in(&config, folder, "config.json", &(Error){""}) || !family_is_supported(config))
        return;
    log_info("Downloading %s.", model);
    fetch(model);
}

/* The first folder with an adapter, or NULL. A run that lies here is no part of the model. */
static char *find_adapter(const char *folder, int depth) {
    static const char *const FILES[] = {"adapter_config.json", "adapter_model.safetensors",
                                        "adapter_model.bin"};
    for (size_t i = 0; i < COUNT_OF(FILES); i++)
        if (folder_has(folder, FILES[i])) return alloc_string(folder);
    AUTO(strings_free) Strings names = {0};
    if (depth < ADAPTER_DEPTH && !(depth && folder_has(folder, "checkpoints")))
        folder_list(&names, folder, &(Error){""});
    char *found = NULL;
    for (size_t i = 0; !found && i < names.n; i++) {
        AUTO_FREE char *inner = path_join(folder, names.items[i]);
        if (path_is_folder(inner)) found = find_adapter(inner, depth + 1);
    }
    return found;
}

bool hub_check_adapter(const char *model, const char *applied, Error *err) {
    AUTO_FREE char *folder = hub_locate(model, err);
    if (!folder) return false;
    AUTO_FREE char *found = find_adapter(folder, 0);
    bool ok = true;
    if (found && text_equal(found, folder) && !folder_has(folder, "config.json"))
        ok = error_set(err,
                       "%s is an adapter, not a model: give its base as the model, and it as "
                       "lora.init (or --adapter)",
                       folder);
    else if (found && !*applied)
        ok = error_set(err,
                       "the model's folder holds an adapter, which would be left out: use it with "
                       "lora.init=%s (or --adapter), or move it out of the folder",
                       found);
    else if (found && !text_equal(found, applied))
        log_info("The adapter is %s, in place of the model's own in %s.", applied, found);
    return ok;
}

bool hub_check_no_adapter(const char *folder, Error *err) {
    AUTO_FREE char *found = find_adapter(folder, 0);
    return !found || error_set(err,
                               "%s holds an adapter, which an embedder cannot use: merge it "
                               "into the weights, and move it out of the folder",
                               found);
}
