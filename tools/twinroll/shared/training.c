#include "tools/twinroll/shared/training.h"

#include <libgen.h>

#include "engine/base/files.h"
#include "engine/base/http.h"
#include "engine/base/log.h"
#include "engine/run/init_copies.h"
#include "engine/run/run_config.h"
#include "engine/run/run_folder.h"
#include "skillbank/methods.h"
#include "tools/twinroll/shared/commands.h"

/* Whether or not the environment uses it. */
static bool check_search_url(const Settings *settings, Error *err) {
    return !http_url_may_hold_secret(settings->env.search.url) ||
           error_set(err, "search.url may not hold a password, a query or a fragment, as it is "
                          "saved with the run");
}

static bool apply_command(Settings *settings, const cJSON *config, const Args *args, Error *err) {
    if (!config_apply(settings_config(settings), config, err)) return false;
    AUTO_FREE char *path = path_absolute(args->operands[0]);
    bool is_named_so = text_ends_with(path, "/" RUN_CONFIG_FILE);
    const char *folder = dirname(path);
    if (is_named_so && folder_has(folder, RUN_METRICS_FILE)) {
        run_config_rebase(settings_config(settings), settings->engine.run.dir, folder);
        free(settings->engine.run.dir);
        settings->engine.run.dir = alloc_string(folder);
    }
    return args_apply(settings, args, 1, err);
}

/* Whether the run's working folder is gone, or the run lies in this one as it lay in that. */
static bool has_project_moved(const Settings *now, const Settings *stored) {
    const char *old = stored->env.workdir, *new = now->env.workdir;
    return !folder_has(old, ".") ||
           (text_starts_with(stored->engine.run.dir, old) &&
            text_starts_with(now->engine.run.dir, new) &&
            text_equal(stored->engine.run.dir + strlen(old), now->engine.run.dir + strlen(new)));
}

/* Reads the command again, over the run's settings in place of the defaults. */
static bool inherit(Settings *settings, const Settings *stored, const cJSON *config,
                    const Args *args, Error *err) {
    AUTO_JSON cJSON *kept = config_to_json(settings_config(stored));
    cJSON_DeleteItemFromObject(cJSON_GetObjectItem(kept, "run"), "dir");
    if (has_project_moved(settings, stored))
        cJSON_DeleteItemFromObject(cJSON_GetObjectItem(kept, "env"), "workdir");
    bool ok = config_apply(settings_config(settings), kept, err) &&
              apply_command(settings, config, args, err);
    run_config_rebase(settings_config(settings), stored->engine.run.dir, settings->engine.run.dir);
    return ok &&
           init_copies_redirect(settings_config(settings), settings_config(stored),
                                settings->engine.update.kl > 0 && stored->method.kind != METHOD_SFT,
                                method_embeds(&stored->method), err);
}

bool training_read_settings(Settings *settings, const Args *args, Error *err) {
    watchdog_prepare();
    AUTO(settings_free) Settings stored;
    settings_init(&stored);
    AUTO_JSON cJSON *config = NULL;
    bool has_steps = false;
    bool ok = args_read_config(settings, &config, args, err) &&
              apply_command(settings, config, args, err) &&
              run_config_read_stored(settings_config(&stored), &has_steps, settings->engine.run.dir,
                                     err) &&
              (!has_steps || inherit(settings, &stored, config, args, err));
    if (ok && !has_steps) {
        if (engine_options_suit_defaults(&settings->engine))
            ok = apply_command(settings, config, args, err);
        init_copies_recover(settings_config(settings), settings_config(&stored),
                            method_embeds(&stored.method));
    }
    return ok && check_search_url(settings, err) && args_find_adapter(settings, err);
}

int training_run(const Launch *launch, const Runtime *runtime, Algorithm *algorithm) {
    Trainer *trainer = NULL;
    Error err;
    int status = STATUS_DONE;
    const Settings *settings = runtime->settings;
    const RolloutContext *context = &runtime->context;
    AUTO(strings_free) Strings data = env_list_data(&settings->env);
    EnvInputs inputs = {
        context->env, &context->train_tasks,      &context->validation_tasks,
        &data,        settings->env.search.index, context->hook ? context->hook->sources : NULL};
    if (!trainer_create(&trainer, context, settings_config(settings), &inputs, launch->watchdog,
                        &err)) {
        status = launch_fail(launch, STATUS_BAD_INPUT, &err);
    } else {
        runtime_announce(runtime);
        if (trainer_run(trainer, algorithm, &err))
            log_info("finished: %s", settings->engine.run.dir);
        else
            status = launch_fail(launch, STATUS_FAILED, &err);
    }
    cluster_barrier(launch->cluster); /* rank 0 may still fail to save the last step */
    trainer_destroy(trainer);
    return status;
}
