/* preflight.c: `doctor CONFIG`: takes the steps with which `train` starts, each apart from the
 * others so that one failure hides no other, and stops short of loading weights or writing. */
#include "tools/twinroll/doctor/checks.h"

#include "engine/base/files.h"
#include "engine/cluster/devices.h"
#include "engine/model/formats/peft.h"
#include "engine/run/checkpoint.h"
#include "engine/run/recorder.h"
#include "engine/run/run_config.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_history.h"
#include "engine/train/engine.h"
#include "envs/search/retriever.h"
#include "skillbank/methods.h"
#include "skillbank/reflectors/reflector.h"

typedef struct {
    Findings *findings;
    const Settings *settings;
    Device *device; /* the run's own, or NULL if that does not open */
    Engine *engine; /* as far as it opens */
} Preflight;

/* The embedder is opened apart, so that neither model's failure hides the other's. */

static bool report(const Preflight *self, const char *subject, bool ok, const char *summary,
                   const Error *err) {
    findings_add(self->findings, ok ? SEVERITY_OK : SEVERITY_PROBLEM, subject, "%s",
                 ok ? summary : err->message);
    return ok;
}

/* Ranks that `gpus` starts, unless a launcher has started several. `n_usable_gpus` is 0 if no GPU
 * opened, which has been reported. */
static void check_ranks(Findings *findings, const Settings *settings, bool is_on_gpu,
                        int n_usable_gpus, Severity if_no_nccl) {
    Placement placement;
    Error err;
    if (!placement_read(&placement, &err)) {
        findings_add(findings, SEVERITY_PROBLEM, "ranks", "%s", err.message);
        return;
    }
    if (placement.n_ranks == 1 && settings->engine.device.gpus == 1) return;
    if (!is_on_gpu) {
        if (placement.offers_mpi && settings->engine.cluster.mpi) check_mpi(findings);
        return;
    }
    if (n_usable_gpus && placement.n_ranks == 1 && settings->engine.device.gpus > n_usable_gpus)
        findings_add(findings, SEVERITY_PROBLEM, "ranks",
                     "gpus=%d, but each rank needs a GPU of its own: set gpus=%d",
                     settings->engine.device.gpus, n_usable_gpus);
    check_nccl(findings, if_no_nccl);
}

/* Gives the device to plan for, which the caller closes, or NULL. */
static Device *check_device(Findings *findings, const Settings *settings) {
    bool may_use_gpu = settings->engine.device.choice != DEVICE_CPU, is_elsewhere = false;
    int n_usable_gpus = may_use_gpu ? check_gpus(findings) : 0;
    Device *device = NULL;
    Error err;
    if (device_open(&device, NULL, &settings->engine.device, &err)) {
        findings_add(findings, SEVERITY_OK, "device", "%s: %s", device->kind, device->description);
    } else {
        AUTO_FREE char *sign = gpu_presence();
        is_elsewhere =
            device_state(&device, &settings->engine.device, &err) && !sign && !cuda_device_count();
        findings_add(findings, is_elsewhere ? SEVERITY_NOTE : SEVERITY_PROBLEM, "device", "%s%s",
                     err.message,
                     device ? "\nThe plan is for a GPU with memory.limit_gb free." : "");
    }
    check_ranks(findings, settings, device ? device->caps.collectives : may_use_gpu, n_usable_gpus,
                is_elsewhere ? SEVERITY_NOTE : SEVERITY_PROBLEM);
    return device;
}

static void check_models(Preflight *self, Device *device) {
    const Settings *settings = self->settings;
    Error err;
    EngineUse use = {.samples = true,
                     .trains = true,
                     .samples_base = method_samples_base(&settings->method),
                     .only_plans = true};
    if (!engine_open(&self->engine, device, &settings->engine, use, &err))
        policy_close(&self->engine->policy);
    report(self, "model", self->engine->policy.decoder, settings->engine.policy.model, &err);
    if (!method_embeds(&settings->method)) return;
    bool ok = embedder_open(&self->engine->embedder, device, settings->engine.embedder, &err);
    report(self, "embedder", ok, settings->engine.embedder, &err);
}

static void check_plan(const Preflight *self) {
    const Settings *settings = self->settings;
    Engine *engine = self->engine;
    if (!self->device || !engine->policy.decoder) {
        findings_add(self->findings, SEVERITY_NOTE, "memory plan", "not made without the %s",
                     self->device ? "model" : "device");
        return;
    }
    Error err;
    if (!engine_plan(engine, &err)) {
        report(self, "memory plan", false, NULL, &err);
        return;
    }
    AUTO_FREE char *table = plan_describe(&engine->plan);
    findings_add(self->findings, SEVERITY_OK, "memory plan", "it fits%s:\n%s",
                 method_embeds(&settings->method) && !engine->embedder ? ", without the embedder"
                                                                       : "",
                 table);
}

/* Reading an adapter is what shows that it was made for this model. */
static void check_first_adapter(const Preflight *self) {
    const char *folder = self->settings->engine.policy.lora_init;
    Error err;
    if (*folder && self->engine->policy.adapter)
        report(self, "lora.init", peft_load(self->engine->policy.adapter, folder, &err), folder,
               &err);
}

static void check_schedule(const Preflight *self) {
    const EngineOptions *options = &self->settings->engine;
    Error err;
    if (!schedule_check(&options->schedule, options->run.steps, &err))
        report(self, "schedule", false, NULL, &err);
}

static void check_method(const Preflight *self) {
    const Settings *settings = self->settings;
    Error err;
    RunInfo run = settings_run_info(settings);
    bool is_safe = settings_check_secrets(settings, &err);
    report(self, "method", is_safe && method_check(&settings->method, &run, false, &err),
           METHOD_NAMES[settings->method.kind], &err);

    /* With a secret in the wrong setting, which is reported above, a message might repeat it. */
    if (!method_reflects(&settings->method) || !is_safe) return;
    bool asks = settings->method.skills.reflector.kind == REFLECTOR_API;
    bool ok = reflector_check(&settings->method.skills.reflector, &err) &&
              (!asks || api_reflector_try(&settings->method.skills.reflector, &err));
    report(self, "reflector", ok,
           asks ? "api: its server wrote a skill"
                : REFLECTOR_NAMES[settings->method.skills.reflector.kind],
           &err);
}

typedef struct {
    Lookup lookup;
    bool is_answered, ok;
    Error err;
} SearchProbe;

static void on_passages(Lookup *lookup, const Strings *passages, const char *error) {
    (void)passages;
    SearchProbe *probe = (SearchProbe *)lookup;
    probe->is_answered = true;
    probe->ok = !error || error_set(&probe->err, "%s", error);
}

/* An address that is not valid is the environment's problem. */
static void check_search_server(const Preflight *self) {
    EnvOptions tried = self->settings->env;
    tried.search.retries = MIN(tried.search.retries, 1);
    SearchProbe probe = {.lookup = {.query = "capital of France", .answer = on_passages}};
    Retriever *retriever = NULL;
    if (!text_equal(tried.name, "search") ||
        !remote_retriever_create(&retriever, &tried, uv_default_loop(), &probe.err))
        return;
    retriever->start(retriever, &probe.lookup);
    while (!probe.is_answered) uv_run(uv_default_loop(), UV_RUN_ONCE);
    retriever->destroy(retriever);
    uv_loop_close(uv_default_loop());
    report(self, "search.url", probe.ok, "its server answered a query", &probe.err);
}

/* It is loaded, but not called, as only a rollout has the episodes that it expects. */
static void check_hook(const Preflight *self) {
    const Settings *settings = self->settings;
    if (!*settings->hook.advantage) return;
    Hook *hook = NULL;
    Error err;
    bool ok = settings_check_secrets(settings, &err) &&
              python_hook_create(&hook, &settings->hook, settings->env.workdir,
                                 settings_run_info(settings).key_env, uv_default_loop(), &err);
    if (hook) hook->destroy(hook);
    uv_loop_close(uv_default_loop());
    report(self, "hook", ok, settings->hook.advantage, &err);
}

/* run_config_check would copy such a file aside, and compare nothing with it. */
static bool has_users_config(const char *run_dir) {
    AUTO_JSON cJSON *config = NULL;
    return json_read_in(&config, run_dir, RUN_CONFIG_FILE, &(Error){0}) &&
           !json_get(config, "version");
}

static bool check_same_run(const Preflight *self, int saved_step, Error *err) {
    Adapter *adapter = self->engine->policy.adapter;
    const char *run_dir = self->settings->engine.run.dir;
    const PolicyOptions *policy = &self->settings->engine.policy;
    if (has_users_config(run_dir) || (!adapter && *policy->lora_init)) return true;
    Config given = settings_config(self->settings);
    Config config = adapter ? recorder_resolve_config(given, adapter) : config_create_copy(given);
    if (!adapter && policy->weights == WEIGHTS_LORA && policy->lora_alpha == 0)
        config_set_number(config, "lora.alpha", policy->lora_rank);
    AUTO_FREE char *checkpoint = checkpoint_path(run_dir, saved_step);
    bool ok = run_config_check(config, saved_step > 0, err) &&
              (!saved_step || !self->engine->policy.decoder ||
               ((!adapter || peft_load(adapter, checkpoint, err)) &&
                run_history_check_models(run_dir, config, err)));
    config_destroy(config);
    return ok;
}

static void check_run_folder(const Preflight *self) {
    const Settings *settings = self->settings;
    const char *run_dir = settings->engine.run.dir;
    int step = 0;
    Error err;
    bool ok = (*run_dir || error_set(&err, "run.dir is empty: name a folder for the run")) &&
              run_folder_check_free(run_dir, &err) &&
              checkpoint_find_newest(&step, run_dir, &err) && check_same_run(self, step, &err);
    AUTO_FREE char *summary = step ? text_format("%s, with step %d of %d saved", run_dir, step,
                                                 settings->engine.run.steps)
                                   : text_format("%s, from the start", run_dir);
    report(self, "run folder", ok, summary, &err);
    const Parameters *trained = self->engine->optimiser.parameters;
    if (*run_dir) check_run_disk(self->findings, settings, step, trained ? trained->n_values : 0);
}

void preflight_check(Findings *findings, const Settings *settings) {
    Preflight self = {.findings = findings, .settings = settings};
    Device *cpu = check_cpu(findings);
    if (!cpu) return;
    self.device = check_device(findings, settings);
    check_models(&self, self.device ? self.device : cpu);
    check_plan(&self);
    check_first_adapter(&self);
    check_schedule(&self);
    check_method(&self);
    check_environment(findings, SEVERITY_PROBLEM, settings, &settings->env,
                      self.engine->policy.decoder ? &self.engine->policy.vocabulary : NULL);
    check_search_server(&self);
    check_hook(&self);
    check_run_folder(&self);

    engine_destroy(self.engine);
    if (self.device) self.device->close(self.device);
    cpu->close(cpu);
}
