#include "tools/twinroll/shared/wiring.h"

#include "engine/base/heartbeat.h"
#include "engine/base/log.h"
#include "engine/cluster/devices.h"
#include "engine/rollout/solo.h"
#include "engine/train/agreement.h"
#include "engine/train/validate.h"
#include "envs/envs.h"
#include "skillbank/methods.h"

enum { PULSE_MS = 200 };

/* A rank that waits for its environment is not hung: env.timeout_s bounds that. */
static void beat(uv_timer_t *timer) {
    (void)timer;
    pulse_beat();
}

static bool open_loop(Wiring *wiring, Error *err) {
    int status = uv_loop_init(&wiring->loop);
    if (status != 0) return error_set(err, "cannot start the event loop: %s", uv_strerror(status));
    wiring->agent.loop = &wiring->loop;
    uv_timer_init(&wiring->loop, &wiring->pulse);
    uv_timer_start(&wiring->pulse, beat, PULSE_MS, PULSE_MS);
    uv_unref((uv_handle_t *)&wiring->pulse);
    return true;
}

static void close_loop(Wiring *wiring) {
    uv_close((uv_handle_t *)&wiring->pulse, NULL);
    uv_run(&wiring->loop, UV_RUN_NOWAIT);
    uv_loop_close(&wiring->loop);
}

static bool open_environment(Agent *agent, bool trains, Error *err) {
    if (!env_create(&agent->env, agent->settings, agent->loop, err)) return false;
    Env *env = agent->env;
    bool validates = !trains || agent->settings->eval_every > 0;
    bool ok =
        (!trains || env->list_tasks(env, &agent->train_tasks, SPLIT_TRAIN, err)) &&
        (!validates || env->list_tasks(env, &agent->validation_tasks, SPLIT_VALIDATION, err)) &&
        agreement_check_tasks(agent, err);
    if (ok && cluster_rank(agent->cluster) == 0) validate_warn_of_overlap(agent);
    return ok;
}

static bool has_twins(const Memory *memory, int group_size) {
    return memory && memory->arm(memory, 1, 0, group_size) !=
                         memory->arm(memory, 1, group_size - 1, group_size);
}

/* These do not stop a run, so that one config can serve several methods. */
static void warn_of_unused(const Agent *agent, bool plays) {
    const Settings *settings = agent->settings;
    if (cluster_rank(agent->cluster) != 0) return;
    if (*settings->skills_init && !agent->memory)
        log_warning("skills.init is not used, as %s has no memory: it takes method=d2skill, hybrid "
                    "or empo2",
                    settings->method);
    if (plays && settings->rollout_coupled && !has_twins(agent->memory, settings->rollout_group))
        log_warning(
            "rollout.coupled does nothing, as no group has both a baseline and a skill arm");
}

static bool open_device(Wiring *wiring, Purpose purpose, Error *err) {
    const Agent *agent = &wiring->agent;
    if (device_open(&wiring->device, agent->cluster, agent->settings, err)) return true;
    if (purpose != PURPOSE_PLAN || !device_state(&wiring->device, agent->settings, err))
        return false;
    log_info("planning for a stated GPU, as none opens here: %s", err->message);
    return true;
}

bool wiring_open(Wiring *wiring, const Settings *settings, Cluster *cluster, Purpose purpose,
                 Error *err) {
    Agent *agent = &wiring->agent;
    *agent = (Agent){.settings = settings, .cluster = cluster};
    bool trains = purpose != PURPOSE_EVALUATE,
         plays = purpose == PURPOSE_TRAIN || purpose == PURPOSE_PLAN;
    EngineUse use = {.trains = trains,
                     .embeds = method_embeds(settings),
                     .only_plans = purpose == PURPOSE_PLAN,
                     .cluster = cluster};
    bool ok = method_check(settings, trains, err) && open_device(wiring, purpose, err) &&
              open_loop(wiring, err) &&
              (purpose == PURPOSE_LEARN_CHATS || open_environment(agent, plays, err)) &&
              engine_create(&agent->engine, wiring->device, settings, use, err) &&
              method_create(&agent->memory, settings, &agent->engine->services, err);
    if (ok && (plays || !trains)) warn_of_unused(agent, plays);
    return ok;
}

bool wiring_open_environment(Wiring *wiring, const Settings *settings, Error *err) {
    wiring->agent = (Agent){.settings = settings};
    return open_loop(wiring, err) && open_environment(&wiring->agent, true, err);
}

bool wiring_first_prompt(const Wiring *wiring, const Vocabulary *vocabulary, Ids *ids, Error *err) {
    const Agent *agent = &wiring->agent;
    Groups groups = {0};
    const Group *group = groups_add(&groups, agent->train_tasks.items[0], 0, 1);
    Prompter prompter = {.settings = agent->settings, .env = agent->env, .vocabulary = vocabulary};
    Solo solo = {.loop = agent->loop, .env = agent->env, .max_turns = 1};
    bool ok = ((solo_start(&solo, group) || error_set(err, "%s", group->episodes->error)) &&
               (!vocabulary ||
                prompt_render(&prompter, ids, &(int){0}, group->episodes, 0, false, err))) ||
              error_wrap(err, "%s", group->task_id);
    solo_end(&solo);
    groups_free(&groups);
    return ok;
}

void wiring_announce(const Wiring *wiring) {
    const Settings *settings = wiring->agent.settings;
    char *plan = plan_describe(&wiring->agent.engine->plan);
    log_info("%s on %s, with %s on %s: %s\n%s", settings->method,
             wiring->agent.env ? settings->env_name : "chats", settings->model,
             wiring->device->kind, wiring->device->description, plan);
    free(plan);
    const Reducer *reducer = wiring->agent.engine->reducer;
    const Placement *placement = cluster_placement(wiring->agent.cluster);
    if (placement->n_ranks > 1)
        log_info("%d ranks, started by %s%s%s", placement->n_ranks, placement->launcher,
                 reducer ? "; gradients are summed by " : "", reducer ? reducer->description : "");
}

void wiring_close(Wiring *wiring) {
    Agent *agent = &wiring->agent;
    if (agent->memory) agent->memory->destroy(agent->memory);
    engine_destroy(agent->engine);
    strings_free(&agent->train_tasks);
    strings_free(&agent->validation_tasks);
    if (agent->env) agent->env->destroy(agent->env);
    if (agent->loop) close_loop(wiring);
    if (wiring->device) wiring->device->close(wiring->device);
    *wiring = (Wiring){0};
}
