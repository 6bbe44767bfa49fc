#include "tools/twinroll/shared/training.h"

#include <libgen.h>

#include "engine/base/files.h"
#include "engine/base/http.h"
#include "engine/base/log.h"
#include "engine/run/origins.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_guard.h"
#include "skillbank/methods.h"
#include "tools/twinroll/shared/commands.h"

/* Whether or not the environment uses it. */
static bool check_search_url(const Settings *settings, Error *err) {
    return !http_url_may_hold_secret(settings->search_url) ||
           error_set(err, "search.url may not hold a password, a query or a fragment, as it is "
                          "saved with the run");
}

static bool apply_command(Settings *settings, const cJSON *config, int argc, char **argv,
                          Error *err) {
    if (!settings_apply(settings, config, err)) return false;
    char *path = path_absolute(argv[0]);
    bool is_named_so = text_ends_with(path, "/" RUN_CONFIG_FILE);
    const char *folder = dirname(path);
    if (is_named_so && folder_has(folder, RUN_METRICS_FILE)) {
        settings_rebase(settings, settings->run_dir, folder);
        free(settings->run_dir);
        settings->run_dir = alloc_string(folder);
    }
    free(path);
    return args_override(settings, argc - 1, argv + 1, err);
}

/* Whether the run's working folder is gone, or the run lies in this one as it lay in that. */
static bool has_project_moved(const Settings *now, const Settings *stored) {
    const char *old = stored->env_workdir, *new = now->env_workdir;
    return !folder_has(old, ".") ||
           (text_starts_with(stored->run_dir, old) && text_starts_with(now->run_dir, new) &&
            text_equal(stored->run_dir + strlen(old), now->run_dir + strlen(new)));
}

/* Reads the command again, over the run's settings in place of the defaults. */
static bool inherit(Settings *settings, const Settings *stored, const cJSON *config, int argc,
                    char **argv, Error *err) {
    cJSON *kept = settings_to_json(stored);
    cJSON_DeleteItemFromObject(cJSON_GetObjectItem(kept, "run"), "dir");
    if (has_project_moved(settings, stored))
        cJSON_DeleteItemFromObject(cJSON_GetObjectItem(kept, "env"), "workdir");
    bool ok =
        settings_apply(settings, kept, err) && apply_command(settings, config, argc, argv, err);
    settings_rebase(settings, stored->run_dir, settings->run_dir);
    ok = ok && origins_redirect(settings, stored,
                                settings->train_kl > 0 && !text_equal(stored->method, "sft"),
                                method_embeds(stored), err);
    cJSON_Delete(kept);
    return ok;
}

bool training_read_settings(Settings *settings, int argc, char **argv, Error *err) {
    watchdog_prepare();
    Settings stored;
    settings_init(&stored);
    cJSON *config = NULL;
    bool has_steps = false;
    bool ok = args_read_config(settings, &config, argc, argv, err) &&
              apply_command(settings, config, argc, argv, err) &&
              run_guard_read_stored(&stored, &has_steps, settings->run_dir, err) &&
              (!has_steps || inherit(settings, &stored, config, argc, argv, err));
    if (ok && !has_steps) origins_recover(settings, &stored, method_embeds(&stored));
    ok = ok && check_search_url(settings, err) && args_find_adapter(settings, err);
    cJSON_Delete(config);
    settings_free(&stored);
    return ok;
}

int training_run(const Launch *launch, const Wiring *wiring, Algorithm *algorithm) {
    Trainer *trainer = NULL;
    Error err;
    int status = STATUS_DONE;
    if (!trainer_create(&trainer, &wiring->context, launch->watchdog, &err)) {
        status = launch_fail(launch, STATUS_BAD_INPUT, &err);
    } else {
        wiring_announce(wiring);
        if (trainer_run(trainer, algorithm, &err))
            log_info("finished: %s", wiring->context.settings->run_dir);
        else
            status = launch_fail(launch, STATUS_FAILED, &err);
    }
    cluster_barrier(launch->cluster); /* rank 0 may still fail to save the last step */
    trainer_destroy(trainer);
    return status;
}
