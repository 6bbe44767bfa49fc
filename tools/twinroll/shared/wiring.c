#include "tools/twinroll/shared/wiring.h"

#include "engine/base/log.h"
#include "engine/cluster/devices.h"
#include "engine/rollout/rollout_loop.h"
#include "engine/train/replicas.h"
#include "engine/train/validate.h"
#include "skillbank/methods.h"

static bool open_environment(Wiring *wiring, const EnvOptions *options, bool trains, Error *err) {
    RolloutContext *context = &wiring->context;
    if (!env_runner_open(&wiring->env_runner, options, wiring->run, err)) return false;
    Env *env = context->env = wiring->env_runner.env;
    context->loop = &wiring->env_runner.loop;
    bool validates = !trains || context->options->eval.every > 0;
    bool ok =
        (!trains || env->list_tasks(env, &context->train_tasks, SPLIT_TRAIN, err)) &&
        (!validates || env->list_tasks(env, &context->validation_tasks, SPLIT_VALIDATION, err)) &&
        replicas_check_tasks(context, err);
    if (ok && cluster_rank(context->cluster) == 0) validate_warn_of_overlap(context);
    return ok;
}

static bool has_twins(const Memory *memory, int group_size) {
    return memory && memory->arm(memory, 1, 0, group_size) !=
                         memory->arm(memory, 1, group_size - 1, group_size);
}

/* These do not stop a run, so that one config can serve several methods. */
static void warn_of_unused(const Wiring *wiring, bool plays) {
    const Settings *settings = wiring->settings;
    const RolloutContext *context = &wiring->context;
    if (cluster_rank(context->cluster) != 0) return;
    if (*settings->method.memory.init && !context->memory)
        log_warning("skills.init is not used, as %s has no memory: it takes method=d2skill, hybrid "
                    "or empo2",
                    METHOD_NAMES[settings->method.kind]);
    if (plays && settings->engine.rollout.coupled &&
        !has_twins(context->memory, settings->engine.rollout.group))
        log_warning(
            "rollout.coupled does nothing, as no group has both a baseline and a skill arm");
}

static bool open_device(Wiring *wiring, Purpose purpose, Error *err) {
    const RolloutContext *context = &wiring->context;
    if (device_open(&wiring->device, context->cluster, &context->options->device, err)) return true;
    if (purpose != PURPOSE_PLAN || !device_state(&wiring->device, &context->options->device, err))
        return false;
    log_info("planning for a stated GPU, as none opens here: %s", err->message);
    return true;
}

static void begin(Wiring *wiring, const Settings *settings, Cluster *cluster) {
    wiring->settings = settings;
    wiring->run = settings_run_info(settings);
    wiring->context = (RolloutContext){.options = &settings->engine, .cluster = cluster};
}

bool wiring_open(Wiring *wiring, const Settings *settings, Cluster *cluster, Purpose purpose,
                 Error *err) {
    RolloutContext *context = &wiring->context;
    begin(wiring, settings, cluster);
    bool trains = purpose != PURPOSE_EVALUATE,
         plays = purpose == PURPOSE_TRAIN || purpose == PURPOSE_PLAN;
    EngineUse use = {.samples = true,
                     .trains = trains,
                     .embedder =
                         method_embeds(&settings->method) ? settings->engine.embedder : NULL,
                     .only_plans = purpose == PURPOSE_PLAN,
                     .cluster = cluster};
    bool ok =
        settings_check_secrets(settings, err) &&
        method_check(&settings->method, &wiring->run, trains, err) &&
        open_device(wiring, purpose, err) &&
        (purpose == PURPOSE_LEARN_CHATS || open_environment(wiring, &settings->env, plays, err)) &&
        engine_create(&context->engine, wiring->device, &settings->engine, use, err) &&
        method_create(&context->memory, &settings->method, &wiring->run, &context->engine->client,
                      err);
    if (ok && (plays || !trains)) warn_of_unused(wiring, plays);
    return ok;
}

bool wiring_open_environment(Wiring *wiring, const Settings *settings, const EnvOptions *options,
                             Error *err) {
    begin(wiring, settings, NULL);
    return open_environment(wiring, options, true, err);
}

bool wiring_first_prompt(const Wiring *wiring, const Vocabulary *vocabulary, Ids *ids, Error *err) {
    const RolloutContext *context = &wiring->context;
    Groups groups = {0};
    const Group *group = groups_add(&groups, context->train_tasks.items[0], 0, 1);
    Prompter prompter = {
        .options = &context->options->rollout, .env = context->env, .vocabulary = vocabulary};
    SyncEpisode sync = {.loop = context->loop, .env = context->env, .max_turns = 1};
    bool ok = ((sync_episode_reset(&sync, group) || error_set(err, "%s", group->episodes->error)) &&
               (!vocabulary ||
                prompt_render(&prompter, ids, &(int){0}, group->episodes, 0, false, err))) ||
              error_wrap(err, "%s", group->task_id);
    sync_episode_release(&sync);
    groups_free(&groups);
    return ok;
}

void wiring_announce(const Wiring *wiring) {
    const Settings *settings = wiring->settings;
    char *plan = plan_describe(&wiring->context.engine->plan);
    log_info("%s on %s, with %s on %s: %s\n%s", METHOD_NAMES[settings->method.kind],
             wiring->context.env ? settings->env.name : "chats", settings->engine.policy.model,
             wiring->device->kind, wiring->device->description, plan);
    free(plan);
    const Reducer *reducer = wiring->context.engine->reducer;
    const Placement *placement = cluster_placement(wiring->context.cluster);
    if (placement->n_ranks > 1)
        log_info("%d ranks, started by %s%s%s", placement->n_ranks, placement->launcher,
                 reducer ? "; gradients are summed by " : "", reducer ? reducer->description : "");
}

void wiring_close(Wiring *wiring) {
    RolloutContext *context = &wiring->context;
    if (context->memory) context->memory->destroy(context->memory);
    engine_destroy(context->engine);
    strings_free(&context->train_tasks);
    strings_free(&context->validation_tasks);
    env_runner_close(&wiring->env_runner);
    if (wiring->device) wiring->device->close(wiring->device);
    *wiring = (Wiring){0};
}
