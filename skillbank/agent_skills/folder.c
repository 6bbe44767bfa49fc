#include "skillbank/agent_skills/folder.h"

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"
#include "skillbank/agent_skills/skill_md.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/text_file.h"

enum { MAX_ENTRIES = 100000, MAX_FILE_BYTES = 1 << 20, MAX_TOTAL_BYTES = 64 << 20 };

bool agent_skills_accepts(const char *path) {
    const char *extension = strrchr(path, '.');
    return path_is_folder(path) || (extension && strcasecmp(extension, ".md") == 0);
}

typedef struct {
    const char *root;
    Strings *files;
    StringMap visited; /* real paths, since links may lead to a folder again */
    size_t n_entries;
} SkillSearch;

static bool is_first_visit(SkillSearch *search, const char *folder) {
    AUTO_FREE char *real = realpath(folder, NULL);
    const char *name = real ? real : folder;
    size_t n_visited = search->visited.n;
    return string_map_number(&search->visited, name, strlen(name)) == n_visited;
}

static bool search_folder(SkillSearch *search, const char *folder, Error *err) {
    heartbeat();
    if (!is_first_visit(search, folder)) return true;
    AUTO(strings_free) Strings names = {0};
    if (!folder_list(&names, folder, err)) return false;
    for (size_t i = 0; i < names.n; i++) {
        if (strcasecmp(names.items[i], SKILL_MD_FILE) != 0) continue;
        VEC_PUSH(search->files, path_join(folder, names.items[i]));
        return true;
    }
    search->n_entries += names.n;
    if (search->n_entries > MAX_ENTRIES)
        return error_set(err, "%s has more than %d files and folders to search for skills",
                         search->root, MAX_ENTRIES);
    for (size_t i = 0; i < names.n; i++) {
        AUTO_FREE char *inner = path_join(folder, names.items[i]);
        if (!text_equal(names.items[i], "node_modules") && path_is_folder(inner) &&
            !search_folder(search, inner, err))
            return false;
    }
    return true;
}

bool agent_skills_find(Strings *files, const char *path, Error *err) {
    if (!path_is_folder(path)) {
        strings_add(files, path);
        return true;
    }
    SkillSearch search = {.root = path, .files = files};
    bool ok = search_folder(&search, path, err);
    string_map_free(&search.visited);
    return ok;
}

/* Adds the file's size to *n_bytes. */
static bool add_skill(cJSON *const pools[N_POOLS], size_t *n_bytes, const char *path, Error *err) {
    AUTO_FREE char *markdown = NULL;
    heartbeat();
    if (!text_file_read(&markdown, path, MAX_FILE_BYTES, err)) return false;
    *n_bytes += strlen(markdown);
    cJSON *skill = cJSON_CreateObject();
    PoolKind pool = POOL_TASK;
    bool ok = skill_md_parse(skill, &pool, markdown, err);
    cJSON_AddItemToArray(pools[pool], skill);
    return ok || error_wrap(err, "%s", path);
}

bool agent_skills_read(cJSON **out, const char *path, Error *err) {
    *out = NULL;
    AUTO(strings_free) Strings files = {0};
    if (!agent_skills_find(&files, path, err)) return false;
    if (files.n == 0)
        return error_set(err,
                         "%s is a folder with no " SKILL_MD_FILE " in or below it: name a bank "
                         "file, such as a run's skills/step-000010.json",
                         path);
    cJSON *bank = cJSON_CreateObject(), *pools[N_POOLS];
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        pools[kind] = cJSON_AddArrayToObject(bank, POOL_MEMBERS[kind]);
    bool ok = true;
    for (size_t i = 0, n_bytes = 0; ok && i < files.n; i++)
        ok = add_skill(pools, &n_bytes, files.items[i], err) &&
             (n_bytes <= MAX_TOTAL_BYTES ||
              error_set(err, "the skills in %s have more than %d bytes", path, MAX_TOTAL_BYTES));
    if (ok)
        *out = bank;
    else
        cJSON_Delete(bank);
    return ok;
}
