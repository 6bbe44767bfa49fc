#include "tools/twinroll/shared/runtime.h"

#include "engine/base/log.h"
#include "engine/cluster/devices.h"
#include "engine/rollout/sync_episode.h"
#include "engine/train/replicas.h"
#include "engine/train/validate.h"
#include "skillbank/methods.h"

static bool open_environment(Runtime *runtime, const EnvOptions *options, bool trains, Error *err) {
    RolloutContext *context = &runtime->context;
    if (!env_runner_open(&runtime->env_runner, options, runtime->run, err)) return false;
    Env *env = context->env = runtime->env_runner.env;
    context->loop = &runtime->env_runner.loop;
    /* The ranks share it. */
    if (env->max_episodes)
        env->max_episodes = MAX(1, env->max_episodes / cluster_size(context->cluster));
    if (trains && env->respond && context->options->rollout.max_staleness)
        return error_set(err,
                         "rollout.max_staleness must be 0 with env.name=%s, whose episodes cannot "
                         "pause between steps",
                         options->name);
    bool validates = !trains || context->options->eval.every > 0;
    bool ok =
        (!trains || env->list_tasks(env, &context->train_tasks, SPLIT_TRAIN, err)) &&
        (!validates || env->list_tasks(env, &context->validation_tasks, SPLIT_VALIDATION, err)) &&
        replicas_check_tasks(context, err);
    if (ok && cluster_rank(context->cluster) == 0) validate_warn_of_overlap(context);
    return ok;
}

static bool has_both_arms(const Memory *memory, int group_size) {
    return memory_is_recalled(memory) && memory->arm(memory, 1, 0, group_size) !=
                                             memory->arm(memory, 1, group_size - 1, group_size);
}

/* These do not stop a run, so that one config can serve several methods. */
static void warn_of_unused(const Runtime *runtime, bool rolls_out) {
    const Settings *settings = runtime->settings;
    const RolloutContext *context = &runtime->context;
    if (cluster_rank(context->cluster) != 0) return;
    if (*settings->method.memory.init && !context->memory)
        log_warning("skills.init is not used, as %s has no memory: it takes method=d2skill, hybrid "
                    "or empo2",
                    METHOD_NAMES[settings->method.kind]);
    if (rolls_out && settings->engine.rollout.coupled &&
        !has_both_arms(context->memory, settings->engine.rollout.group))
        log_warning(
            "rollout.coupled does nothing, as no group has both a baseline and a skill arm");
}

static bool open_device(Runtime *runtime, RunMode mode, Error *err) {
    const RolloutContext *context = &runtime->context;
    if (device_open(&runtime->device, context->cluster, &context->options->device, err))
        return true;
    if (mode != MODE_DRY_RUN || !device_state(&runtime->device, &context->options->device, err))
        return false;
    log_info("planning for a stated GPU, as none opens here: %s", err->message);
    return true;
}

static void begin(Runtime *runtime, const Settings *settings, Cluster *cluster) {
    runtime->settings = settings;
    runtime->run = settings_run_info(settings);
    runtime->context = (RolloutContext){.options = &settings->engine, .cluster = cluster};
}

bool runtime_open(Runtime *runtime, const Settings *settings, Cluster *cluster, RunMode mode,
                  Error *err) {
    RolloutContext *context = &runtime->context;
    begin(runtime, settings, cluster);
    bool trains = mode != MODE_EVAL, rolls_out = mode == MODE_TRAIN || mode == MODE_DRY_RUN;
    EngineUse use = {.samples = true,
                     .trains = trains,
                     .samples_base = rolls_out && method_samples_base(&settings->method),
                     .embedder =
                         method_embeds(&settings->method) ? settings->engine.embedder : NULL,
                     .only_plans = mode == MODE_DRY_RUN,
                     .cluster = cluster};
    bool ok =
        settings_check_secrets(settings, err) &&
        (!rolls_out ||
         schedule_check(&settings->engine.schedule, settings->engine.run.steps, err)) &&
        method_check(&settings->method, &runtime->run, trains, err) &&
        open_device(runtime, mode, err) &&
        (mode == MODE_SFT_CHATS || open_environment(runtime, &settings->env, rolls_out, err)) &&
        (!rolls_out || python_hook_create(&context->hook, &settings->hook, settings->env.workdir,
                                          runtime->run.key_env, context->loop, err)) &&
        engine_create(&context->engine, runtime->device, &settings->engine, use, err) &&
        method_create(&context->memory, &settings->method, &runtime->run, &context->engine->client,
                      err);
    if (ok && context->env) context->engine->client.instructions = context->env->instructions;
    if (ok && (rolls_out || !trains)) warn_of_unused(runtime, rolls_out);
    return ok;
}

bool runtime_open_environment(Runtime *runtime, const Settings *settings, const EnvOptions *options,
                              Error *err) {
    begin(runtime, settings, NULL);
    return open_environment(runtime, options, true, err);
}

bool runtime_first_prompt(const Runtime *runtime, const Vocabulary *vocabulary, Ids *ids,
                          Error *err) {
    const RolloutContext *context = &runtime->context;
    AUTO(groups_free) Groups groups = {0};
    const Group *group = groups_add(&groups, context->train_tasks.items[0], 0, 1);
    Prompter prompter = {
        .options = &context->options->rollout, .env = context->env, .vocabulary = vocabulary};
    SyncEpisode sync = {.loop = context->loop, .env = context->env, .max_turns = 1};
    bool ok = ((sync_episode_reset(&sync, group) || error_set(err, "%s", group->episodes->error)) &&
               (!vocabulary ||
                prompt_render(&prompter, ids, &(int){0}, group->episodes, 0, false, err))) ||
              error_wrap(err, "%s", group->task_id);
    sync_episode_release(&sync);
    return ok;
}

void runtime_announce(const Runtime *runtime) {
    const Settings *settings = runtime->settings;
    char *plan = plan_describe(&runtime->context.engine->plan);
    log_info("%s on %s, with %s on %s: %s\n%s", METHOD_NAMES[settings->method.kind],
             runtime->context.env ? settings->env.name : "chats", settings->engine.policy.model,
             runtime->device->kind, runtime->device->description, plan);
    free(plan);
    const Reducer *reducer = runtime->context.engine->reducer;
    const Placement *placement = cluster_placement(runtime->context.cluster);
    if (placement->n_ranks > 1)
        log_info("%d ranks, started by %s%s%s", placement->n_ranks, placement->launcher,
                 reducer ? "; gradients are summed by " : "", reducer ? reducer->description : "");
}

void runtime_close(Runtime *runtime) {
    RolloutContext *context = &runtime->context;
    if (context->memory) context->memory->destroy(context->memory);
    if (context->hook) context->hook->destroy(context->hook);
    engine_destroy(context->engine);
    strings_free(&context->train_tasks);
    strings_free(&context->validation_tasks);
    env_runner_close(&runtime->env_runner);
    if (runtime->device) runtime->device->close(runtime->device);
    *runtime = (Runtime){0};
}
