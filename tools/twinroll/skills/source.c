#include "tools/twinroll/skills/source.h"

#include "engine/base/files.h"
#include "engine/run/checkpoint.h"
#include "engine/run/run_folder.h"
#include "skillbank/agent_skills/folder.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/memory_file.h"
#include "skillbank/methods.h"

BankEntry entry_of(const Bank *bank, PoolKind kind, const Skill *skill) {
    return (BankEntry){kind, skill, pool_key_of(&bank->pools[kind], skill)};
}

cJSON *entry_to_json(const BankEntry *entry) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "pool", pool_name(entry->kind));
    skill_to_json(json, entry->skill, entry->key);
    return json;
}

BankEntries entries_of(const Bank *bank) {
    BankEntries entries = {0};
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        for (size_t i = 0; i < bank->pools[kind].skills.n; i++)
            VEC_PUSH(&entries, entry_of(bank, kind, &bank->pools[kind].skills.items[i]));
    return entries;
}

static int compare_entries(const void *left, const void *right) {
    const BankEntry *a = left, *b = right;
    if (a->kind != b->kind) return COMPARE(a->kind, b->kind);
    if (a->skill->utility != b->skill->utility)
        return COMPARE(b->skill->utility, a->skill->utility);
    return COMPARE(a->skill, b->skill);
}

void entries_rank(BankEntries *entries) { VEC_SORT(entries, compare_entries); }

static bool is_run(const char *folder) {
    return folder_has(folder, RUN_CONFIG_FILE) &&
           (folder_has(folder, RUN_METRICS_FILE) || folder_has(folder, "skills"));
}

static bool read_run(BankSource *source, const char *run_dir, Error *err) {
    source->run_dir = alloc_string(run_dir);
    for (size_t n = strlen(run_dir); n > 1 && run_dir[n - 1] == '/';) source->run_dir[--n] = '\0';
    bool ok = run_config_read(settings_config(&source->settings), run_dir, err) &&
              run_folder_list(&source->steps, run_dir, "skills", ".json", err);
    /* What it was trained on says nothing of this machine. */
    ok = ok && settings_override(&source->settings, "gpus=1", err) &&
         (source->settings.engine.device.choice != DEVICE_CUDA ||
          settings_override(&source->settings, "device=auto", err));
    Method kind = source->settings.method.kind;
    if (!ok || kind == METHOD_FORK || method_embeds(&source->settings.method)) return ok;
    return error_set(err, "%s has no bank, as method=%s keeps none", source->run_dir,
                     METHOD_NAMES[kind]);
}

static bool find_in_run(BankSource *source, const char *run_dir, int step, Error *err) {
    if (!read_run(source, run_dir, err)) return false;
    const Ids *steps = &source->steps;
    if (steps->n == 0)
        return error_set(err, "%s has no bank yet: one is written after each step", run_dir);
    source->step = step ? step : VEC_LAST(steps);
    source->file = run_folder_memory_path(source->run_dir, source->step);
    return path_exists(source->file) ||
           error_set(err, "%s has no bank of step %d: its first is of step %d, and its last of %d",
                     run_dir, step, steps->items[0], VEC_LAST(steps));
}

static bool find_in_checkpoint(BankSource *source, const char *folder, Error *err) {
    FoundCheckpoint found;
    bool ok = checkpoint_find(&found, folder, false, err) &&
              (!found.run_dir || !is_run(found.run_dir) || read_run(source, found.run_dir, err));
    source->step = found.step;
    free(found.path);
    free(found.run_dir);
    source->file = path_join(folder, CHECKPOINT_MEMORY_FILE);
    return ok && (path_exists(source->file) ||
                  error_set(err, "%s has no bank, as its method keeps none", folder));
}

static bool check_has_skills(const char *folder, Error *err) {
    AUTO(strings_free) Strings files = {0};
    return agent_skills_find(&files, folder, err) &&
           (files.n > 0 ||
            error_set(err,
                      "%s is neither a run nor a checkpoint, and has no SKILL.md; name one of "
                      "those, or a bank file, such as an export's skills.json",
                      folder));
}

static bool find_file(BankSource *source, const char *path, int step, Error *err) {
    bool is_folder = path_is_folder(path);
    if (is_folder && is_run(path)) return find_in_run(source, path, step, err);
    bool is_checkpoint = is_folder && checkpoint_is_one(path);
    if (is_folder && !is_checkpoint && !check_has_skills(path, err)) return false;
    if (step && path_exists(path))
        return error_set(err, "--step needs a run's folder, and %s is not one", path);
    if (is_checkpoint) return find_in_checkpoint(source, path, err);
    source->file = alloc_string(path);
    return true;
}

/* With no `tips`, the file must be a bank. */
static bool read_file(Bank *bank, TipBuffers *tips, bool *has_tips, const char *path,
                      const Settings *settings, Error *err) {
    cJSON *json = NULL;
    if (!memory_file_read(&json, path, settings->method.skills.reflector.api.key_env, err))
        return false;
    *has_tips = tips && json_get(json, TIPS_MEMBER);
    bool ok = *has_tips ? buffers_from_json(tips, json, err)
                        : bank_import(json, err) && bank_from_json(bank, json, err);
    cJSON_Delete(json);
    return ok || error_wrap(err, "%s", path);
}

bool source_open(BankSource *source, const char *path, int step, Error *err) {
    *source = (BankSource){0};
    settings_init(&source->settings);
    return find_file(source, path, step, err) &&
           read_file(&source->bank, &source->tips, &source->has_tips, source->file,
                     &source->settings, err);
}

void source_close(BankSource *source) {
    free(source->file);
    free(source->run_dir);
    VEC_FREE(&source->steps);
    settings_free(&source->settings);
    bank_free(&source->bank);
    buffers_free(&source->tips);
}

bool source_read_step(Bank *bank, const BankSource *source, int step, Error *err) {
    AUTO_FREE char *path = run_folder_memory_path(source->run_dir, step);
    return read_file(bank, NULL, &(bool){0}, path, &source->settings, err);
}
