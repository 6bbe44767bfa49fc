/* settings.h: every module's options, as one config file and a command line give them. */
#ifndef SHARED_SETTINGS_H
#define SHARED_SETTINGS_H
#include "engine/train/options.h"
#include "envs/envs.h"
#include "envs/workers/python_hook.h"
#include "skillbank/methods.h"
#include "tools/twinroll/bench/options.h"
#include "tools/twinroll/serve/options.h"

typedef struct {
    EngineOptions engine;
    MethodOptions method;
    EnvOptions env;
    HookOptions hook;
    ServeOptions serve;
    BenchOptions bench;
} Settings;

extern const ConfigRow SETTINGS_ROWS[];

static inline Config settings_config(const Settings *settings) {
    return CONFIG_OF(SETTINGS_ROWS, settings);
}

static inline void settings_init(Settings *settings) {
    config_init(CONFIG_OF(SETTINGS_ROWS, settings));
}

static inline void settings_free(Settings *settings) { config_free(settings_config(settings)); }

static inline bool settings_override(Settings *settings, const char *assignment, Error *err) {
    return config_override(settings_config(settings), assignment, err);
}

/* Borrows from the settings. */
RunInfo settings_run_info(const Settings *settings);

/* Refuses settings that would put a secret into a run's config.json or a message, used or not. */
bool settings_check_secrets(const Settings *settings, Error *err);

#endif
