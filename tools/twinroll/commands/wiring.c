#include "tools/twinroll/commands/wiring.h"

#include "engine/base/log.h"
#include "envs/envs.h"
#include "skillbank/methods.h"

bool wiring_open_device(Device **out, const Settings *settings, Error *err) {
    char why[DEVICE_MESSAGE_BYTES] = "";
    *out = text_equal(settings->device, "cpu") ? NULL : cuda_device_open(0, why);
    if (!*out && text_equal(settings->device, "cuda"))
        return error_set(err, "device=cuda: %s", why);
    if (!*out && text_equal(settings->device, "auto")) log_info("taking the CPU: %s", why);
    if (!*out) *out = cpu_device_open(settings->cpu_threads, settings->cpu_isa, why);
    return *out || error_set(err, "cpu.isa=%s: %s", settings->cpu_isa, why);
}

static bool open_environment(Wiring *wiring, bool trains, Error *err) {
    Agent *agent = &wiring->agent;
    int status = uv_loop_init(&wiring->loop);
    if (status != 0) return error_set(err, "cannot start the event loop: %s", uv_strerror(status));
    agent->loop = &wiring->loop;
    if (!env_create(&agent->env, agent->settings, agent->loop, err)) return false;
    Env *env = agent->env;
    bool validates = !trains || agent->settings->eval_every > 0;
    return (!trains || env->list_tasks(env, &agent->train_tasks, SPLIT_TRAIN, err)) &&
           (!validates || env->list_tasks(env, &agent->validation_tasks, SPLIT_VALIDATION, err));
}

bool wiring_open(Wiring *wiring, const Settings *settings, bool trains, Error *err) {
    Agent *agent = &wiring->agent;
    agent->settings = settings;
    EngineUse use = {.trains = trains, .embeds = method_embeds(settings)};
    return method_check(settings, err) && wiring_open_device(&wiring->device, settings, err) &&
           open_environment(wiring, trains, err) &&
           engine_create(&agent->engine, wiring->device, settings, use, err) &&
           method_create(&agent->memory, settings, &agent->engine->services, err);
}

void wiring_announce(const Wiring *wiring) {
    const Settings *settings = wiring->agent.settings;
    char *plan = plan_describe(&wiring->agent.engine->plan);
    log_info("%s on %s, with %s on %s: %s\n%s", settings->method, settings->env_name,
             settings->model, wiring->device->kind, wiring->device->description, plan);
    free(plan);
}

void wiring_close(Wiring *wiring) {
    Agent *agent = &wiring->agent;
    if (agent->memory) agent->memory->destroy(agent->memory);
    engine_destroy(agent->engine);
    strings_free(&agent->train_tasks);
    strings_free(&agent->validation_tasks);
    if (agent->env) agent->env->destroy(agent->env);
    if (agent->loop) uv_loop_close(agent->loop);
    if (wiring->device) wiring->device->close(wiring->device);
    *wiring = (Wiring){0};
}
