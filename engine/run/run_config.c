#include "engine/run/run_config.h"

#include "engine/base/files.h"
#include "engine/run/run_folder.h"

#define ROWS_OF RunOptions
const ConfigRow RUN_ROWS[] = {
    PATH_ROW(dir, "run.dir", "runs/default", 0,
             "The run folder. Training resumes if it holds a checkpoint."),
    INTEGER_ROW(steps, "run.steps", 160, 1, 999999, 0, "Training steps in all."),
    INTEGER_ROW(save_every, "run.save_every", 10, 0, 999999, 0,
                "Steps between checkpoints. The last step and the best are always saved; 0 "
                "saves only those."),
    INTEGER_ROW(keep, "run.keep", 3, 0, 999999, 0,
                "Newest checkpoints to keep, beside the best. 0 keeps all."),
    {0},
};
#undef ROWS_OF

static size_t trim_slashes(const char *path, size_t n_bytes) {
    while (n_bytes && path[n_bytes - 1] == '/') n_bytes--;
    return n_bytes;
}

/* Cuts off the last names, as far as both paths share them. */
static void cut_shared_names(char *a, char *b) {
    for (size_t n_a = strlen(a), n_b = strlen(b);;) {
        a[trim_slashes(a, n_a)] = b[trim_slashes(b, n_b)] = '\0';
        const char *name_a = strrchr(a, '/'), *name_b = strrchr(b, '/');
        if (!name_a || !name_b || name_a == a || name_b == b || !text_equal(name_a, name_b)) return;
        n_a = (size_t)(name_a - a), n_b = (size_t)(name_b - b);
    }
}

void run_config_rebase(Config config, const char *from, const char *to) {
    char *old = path_absolute(from), *new = path_absolute(to);
    cut_shared_names(old, new);
    size_t n_old = strlen(old);
    bool has_left = !path_exists(old) || !path_exists(config_text(config, "env.workdir"));
    ConfigFields fields = config_fields(config);
    for (size_t i = 0; i < fields.n; i++) {
        const ConfigRow *row = fields.items[i].row;
        if (row->kind != CONFIG_PATH && row->kind != CONFIG_MODEL) continue;
        const char *path = config_text(config, row->key);
        if (text_equal(row->key, "run.dir") || !*path || !text_starts_with(path, old) ||
            (path[n_old] && path[n_old] != '/') || path_exists(path))
            continue;
        char *moved = text_format("%s%s", new, path + n_old), *absolute = path_absolute(moved);
        if (has_left || path_exists(moved)) config_set_text(config, row->key, absolute);
        free(absolute);
        free(moved);
    }
    VEC_FREE(&fields);
    free(new);
    free(old);
}

bool run_config_read(Config config, const char *run_dir, Error *err) {
    char *path = path_join(run_dir, RUN_CONFIG_FILE);
    bool ok = config_read(config, path, err);
    if (ok) run_config_rebase(config, config_text(config, "run.dir"), run_dir);
    free(path);
    return ok;
}
