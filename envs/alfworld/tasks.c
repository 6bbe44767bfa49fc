#include "envs/alfworld/tasks.h"

#include <strings.h>
#include <sys/stat.h>

#include "engine/base/files.h"
#include "engine/base/heartbeat.h"
#include "envs/alfworld/game.h"

#define GAME_FILE "game.tw-pddl"
#define TRAJECTORY_FILE "traj_data.json"

static const char *const HELD_OUT[] = {"valid_seen", "valid_unseen"};

static const struct {
    const char *type, *kind;
} KINDS[] = {
    {"pick_and_place_simple", "pick"},           {"look_at_obj_in_light", "look"},
    {"pick_clean_then_place_in_recep", "clean"}, {"pick_heat_then_place_in_recep", "heat"},
    {"pick_cool_then_place_in_recep", "cool"},   {"pick_two_obj_and_place", "pick2"},
};

const char *tasks_kind(const char *id) {
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (strstr(id, KINDS[i].type)) return KINDS[i].kind;
    return NULL;
}

static bool is_held_out_name(const char *name) {
    return strcasecmp(name, HELD_OUT[0]) == 0 || strcasecmp(name, HELD_OUT[1]) == 0;
}

bool tasks_id_is_held_out(const char *id) {
    for (size_t i = 0; i < COUNT_OF(HELD_OUT); i++)
        if (strcasestr(id, HELD_OUT[i])) return true;
    return false;
}

static bool is_held_out_folder(const char *root, const char *folder) {
    bool is_found = is_held_out_name(strrchr(folder, '/') + 1);
    for (size_t i = 0; !is_found && i < COUNT_OF(HELD_OUT); i++) {
        AUTO_FREE char *split = path_join(root, HELD_OUT[i]);
        struct stat a, b;
        is_found = stat(split, &a) == 0 && stat(folder, &b) == 0 && a.st_dev == b.st_dev &&
                   a.st_ino == b.st_ino;
    }
    return is_found;
}

bool tasks_is_held_out(const char *root, const char *path) {
    AUTO_FREE char *real = realpath(path, NULL);
    bool is_found = false;
    for (; real && *real && !is_found; *strrchr(real, '/') = '\0')
        is_found = is_held_out_folder(root, real);
    return is_found;
}

static const char *split_name(const EnvOptions *options, Split split) {
    const char *name = split == SPLIT_TRAIN ? options->train_split : options->val_split;
    if (*name) return name;
    return split == SPLIT_TRAIN ? "train" : "valid_seen";
}

static bool check_split_name(const char *key, const char *name, Error *err) {
    if (name[0] != '.' && !strchr(name, '/')) return true;
    return error_set(err, "%s: \"%s\" is not the name of a folder in json_2.1.1/", key, name);
}

static bool check_splits(const EnvOptions *options, const char *data, Error *err) {
    const char *train = split_name(options, SPLIT_TRAIN);
    if (!check_split_name("env.train_split", train, err) ||
        !check_split_name("env.val_split", options->val_split, err))
        return false;
    AUTO_FREE char *root = tasks_root(data), *folder = path_join(root, train);
    bool is_held_out = is_held_out_name(train) || tasks_is_held_out(root, folder);
    return !is_held_out ||
           error_set(err, "env.train_split: %s is for evaluation; use train or valid_train", train);
}

/* env.data, or else where the official downloader or tools/setup-env puts the games. */
static char *data_folder(const EnvOptions *options) {
    const char *official = getenv("ALFWORLD_DATA");
    if (*options->data) return alloc_string(options->data);
    if (official && *official) return path_absolute(official);
    char *usual = path_expand_home("~/.cache/alfworld");
    if (folder_has(usual, "json_2.1.1")) return usual;
    free(usual);
    return path_cache("data/alfworld");
}

static bool check_data(const char *data, Error *err) {
    if (folder_has(data, "json_2.1.1")) return true;
    error_write(err,
                "env.data must be the folder that holds ALFWorld's json_2.1.1/, and %s %s. "
                "For the official games",
                data, path_exists(data) ? "has none" : "does not exist");
    return error_suggest_tool(err, "setup-env", "alfworld");
}

bool tasks_find_data(char **out, const EnvOptions *options, Error *err) {
    char *data = data_folder(options);
    bool ok = check_splits(options, data, err) && check_data(data, err);
    if (!ok) free(data);
    *out = ok ? data : NULL;
    return ok;
}

char *tasks_root(const char *data) { return path_join(data, "json_2.1.1"); }

static bool is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool tasks_find_game(char **out, const char *root, const char *id, Error *err) {
    char *parts = text_format("/%s/", id), *path = text_format("%s%s" GAME_FILE, root, parts);
    bool ok = (id[0] != '/' && !strstr(parts, "/../")) ||
              error_set(err, "unknown task \"%.300s\": an id is a folder below %s", id, root);
    ok = ok &&
         (is_file(path) || error_set(err, "unknown task \"%.300s\": there is no %s", id, path));
    free(parts);
    if (!ok) free(path);
    *out = ok ? path : NULL;
    return ok;
}

static bool has_known_type(const cJSON *trajectory) {
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (text_equal(json_string(trajectory, "task_type", ""), KINDS[i].type)) return true;
    return false;
}

static bool is_solvable(const cJSON *game) {
    return json_bool(game, "solvable", false) || json_number(game, "solvable", 0) != 0;
}

/* Clears *passes unless the file passes the test. It is not read if *passes is clear already. */
static bool test_file(bool *passes, const char *path, bool (*test)(const cJSON *), Error *err) {
    AUTO_JSON cJSON *json = NULL;
    bool ok = !*passes || game_read_json(&json, path, err);
    *passes = json && test(json);
    return ok;
}

typedef struct {
    const char *root;
    Split split;
    Strings *ids;
    Error *err;
} FolderWalk;

static bool add_if_playable(FolderWalk *walk, const char *id, const char *folder) {
    AUTO_FREE char *game = path_join(folder, GAME_FILE),
                   *trajectory = path_join(folder, TRAJECTORY_FILE);
    bool is_playable =
        !strstr(id, "movable") && !strstr(id, "Sliced") && is_file(game) && is_file(trajectory);
    bool ok = test_file(&is_playable, trajectory, has_known_type, walk->err) &&
              test_file(&is_playable, game, is_solvable, walk->err);
    if (is_playable && walk->split == SPLIT_TRAIN && tasks_is_held_out(walk->root, game))
        ok = error_set(walk->err, "%s is for evaluation, and cannot be trained on", game);
    if (ok && is_playable) strings_add(walk->ids, id);
    return ok;
}

/* Like the official loader, it does not follow links to folders below a split. */
static bool walk_folder(FolderWalk *walk, const char *id) {
    heartbeat();
    AUTO_FREE char *folder = path_join(walk->root, id);
    AUTO(strings_free) Strings names = {0};
    bool ok = folder_list(&names, folder, walk->err) && add_if_playable(walk, id, folder);
    for (size_t i = 0; ok && i < names.n; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]),
                       *child = path_join(id, names.items[i]);
        struct stat status;
        if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode)) ok = walk_folder(walk, child);
    }
    return ok;
}

bool tasks_list(Strings *ids, const char *root, const EnvOptions *options, Split split,
                Error *err) {
    const char *name = split_name(options, split);
    size_t first = ids->n;
    if (folder_has(root, name) && !walk_folder(&(FolderWalk){root, split, ids, err}, name))
        return false;
    if (ids->n == first)
        return error_set(err,
                         "%s/%s holds no solvable game: expected <type>-.../trial_.../" GAME_FILE
                         ", with " TRAJECTORY_FILE " beside it",
                         root, name);
    qsort(ids->items + first, ids->n - first, sizeof *ids->items, compare_strings);
    return true;
}
