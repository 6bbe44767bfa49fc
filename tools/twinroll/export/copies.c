#include "tools/twinroll/export/copies.h"

#include "engine/base/secret.h"
#include "engine/run/checkpoint.h"

static bool copy_file(const char *folder, const char *from_folder, const char *name, Error *err) {
    AUTO_FREE char *from = path_join(from_folder, name), *to = path_join(folder, name);
    return file_copy(from, to, err);
}

static bool copy_those_present(const char *folder, const SavedRun *saved, const char *const *names,
                               size_t n_names, Error *err) {
    const char *base = saved->policy.vocabulary.folder;
    for (size_t i = 0; i < n_names; i++)
        if (folder_has(base, names[i]) && !copy_file(folder, base, names[i], err)) return false;
    return true;
}

static bool copy_named_templates(const char *folder, const char *base, Error *err) {
    AUTO_FREE char *from = path_join(base, CHAT_NAMED_TEMPLATES_FOLDER);
    AUTO_FREE char *to = path_join(folder, CHAT_NAMED_TEMPLATES_FOLDER);
    AUTO(strings_free) Strings names = {0};
    bool ok = folder_list(&names, from, err) && folder_make(to, err);
    for (size_t i = 0; ok && i < names.n; i++)
        ok = !text_ends_with(names.items[i], ".jinja") || copy_file(to, from, names.items[i], err);
    return ok;
}

/* Once a folder has any template in a file, transformers reads none from tokenizer_config.json. */
static bool write_templates(const char *folder, const SavedRun *saved, Error *err) {
    const Vocabulary *vocabulary = &saved->policy.vocabulary;
    bool is_own = saved->settings.engine.policy.chat.format == CHAT_AUTO;
    if (is_own && !folder_has(vocabulary->folder, CHAT_NAMED_TEMPLATES_FOLDER)) return true;
    const char *source = chat_template_source(vocabulary->chat);
    AUTO_FREE char *path = path_join(folder, CHAT_TEMPLATE_FILE);
    return file_write(path, source, strlen(source), err) &&
           (!is_own || copy_named_templates(folder, vocabulary->folder, err));
}

/* The template that the run's first adapter brought, and its special tokens, replace the base's. */
static bool write_carried(const char *folder, const cJSON *carried, Error *err) {
    AUTO_JSON cJSON *config = NULL;
    if (!json_read_optional(&config, folder, TOKENIZER_CONFIG_FILE, err)) return false;
    if (!config) config = cJSON_CreateObject();
    for (const cJSON *member = carried->child; member; member = member->next) {
        cJSON_DeleteItemFromObjectCaseSensitive(config, member->string);
        cJSON_AddItemToObject(config, member->string, cJSON_Duplicate(member, true));
    }
    AUTO_FREE char *template = path_join(folder, CHAT_TEMPLATE_FILE),
                   *tokens = path_join(folder, "special_tokens_map.json");
    return path_remove(template, err) && path_remove(tokens, err) &&
           json_write_in(folder, TOKENIZER_CONFIG_FILE, config, err);
}

bool copy_tokenizer(const char *folder, const SavedRun *saved, Error *err) {
    static const char *const NAMES[] = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "vocab.json",
                                        "merges.txt",
                                        CHAT_TEMPLATE_FILE};
    const cJSON *carried = chat_carried_config(saved->policy.vocabulary.chat);
    return copy_those_present(folder, saved, NAMES, COUNT_OF(NAMES), err) &&
           (carried ? write_carried(folder, carried, err) : write_templates(folder, saved, err));
}

bool copy_memory(const char *folder, const SavedRun *saved, Error *err) {
    const char *kind = saved_run_memory_kind(saved);
    if (!kind) return true;
    AUTO_FREE char *name = text_format("%s.json", kind);
    AUTO_FREE char *path = path_join(saved->checkpoint, CHECKPOINT_MEMORY_FILE);
    AUTO_JSON cJSON *memory = NULL;
    bool ok = json_read_within(&memory, path, INT32_MAX, err);
    secret_hide_keys(memory, saved->settings.method.skills.reflector.api.key_env);
    return ok && json_write_in(folder, name, memory, err);
}

bool copy_licences(const char *folder, const SavedRun *saved, Error *err) {
    static const char *const NAMES[] = {"LICENSE", "LICENSE.txt", "NOTICE", "USE_POLICY.md"};
    return copy_those_present(folder, saved, NAMES, COUNT_OF(NAMES), err);
}
