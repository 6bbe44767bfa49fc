#include "tools/twinroll/doctor/preflight.h"

#include "engine/base/files.h"
#include "engine/model/formats/peft.h"
#include "engine/run/checkpoint.h"
#include "engine/run/run_config.h"
#include "engine/run/run_folder.h"
#include "engine/run/run_history.h"
#include "engine/train/engine.h"
#include "envs/search/retriever.h"
#include "skillbank/methods.h"
#include "skillbank/reflectors/reflector.h"
#include "tools/twinroll/doctor/disk.h"
#include "tools/twinroll/doctor/environment.h"
#include "tools/twinroll/doctor/machine.h"

typedef struct {
    Findings *findings;
    const Settings *settings;
    Device *device; /* the run's own, or NULL if that does not open */
    Engine *engine; /* as far as it opens */
} Preflight;

/* The embedder is opened apart, so that neither model's failure hides the other's. */
static const EngineUse USE = {.samples = true, .trains = true, .only_plans = true};

static bool report(const Preflight *self, const char *subject, bool ok, const char *summary,
                   const Error *err) {
    findings_add(self->findings, ok ? VERDICT_OK : VERDICT_PROBLEM, subject, "%s",
                 ok ? summary : err->message);
    return ok;
}

static void check_models(Preflight *self, Device *device) {
    const Settings *settings = self->settings;
    Error err;
    if (!engine_open(&self->engine, device, &settings->engine, USE, &err))
        policy_close(&self->engine->policy);
    report(self, "model", self->engine->adapter, settings->engine.policy.model, &err);
    if (!method_embeds(&settings->method)) return;
    bool ok = embedder_open(&self->engine->embedder, device, settings->engine.embedder, &err);
    report(self, "embedder", ok, settings->engine.embedder, &err);
}

static void check_plan(const Preflight *self) {
    const Settings *settings = self->settings;
    Engine *engine = self->engine;
    if (!self->device || !engine->adapter) {
        findings_add(self->findings, VERDICT_NOTE, "memory plan", "not made without the %s",
                     self->device ? "model" : "device");
        return;
    }
    Error err;
    if (!engine_plan(engine, &err)) {
        report(self, "memory plan", false, NULL, &err);
        return;
    }
    char *table = plan_describe(&engine->plan);
    findings_add(self->findings, VERDICT_OK, "memory plan", "it fits%s:\n%s",
                 method_embeds(&settings->method) && !engine->embedder ? ", without the embedder"
                                                                       : "",
                 table);
    free(table);
}

/* Reading an adapter is what shows that it was made for this model. */
static bool try_adapter(Adapter *adapter, const char *folder, Error *err) {
    return !adapter || ((adapter->params || adapter_initialise(adapter, 0, err)) &&
                        peft_load(adapter, folder, err));
}

static void check_first_adapter(const Preflight *self) {
    const char *folder = self->settings->engine.policy.lora_init;
    Error err;
    if (*folder && self->engine->adapter)
        report(self, "lora.init", try_adapter(self->engine->adapter, folder, &err), folder, &err);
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
              (!asks || api_reflector_try(&settings->method.skills.reflector.api, &err));
    report(self, "reflector", ok,
           asks ? "api: its server wrote a skill"
                : REFLECTOR_NAMES[settings->method.skills.reflector.kind],
           &err);
}

typedef struct {
    Lookup lookup;
    bool is_answered, ok;
    Error err;
} Trial;

static void on_passages(Lookup *lookup, const Strings *passages, const char *error) {
    (void)passages;
    Trial *trial = (Trial *)lookup;
    trial->is_answered = true;
    trial->ok = !error || error_set(&trial->err, "%s", error);
}

/* An address that is not valid is the environment's problem. */
static void check_search_server(const Preflight *self) {
    Settings tried = *self->settings;
    tried.env.search.retries = MIN(tried.env.search.retries, 1);
    Trial trial = {.lookup = {.query = "capital of France", .answer = on_passages}};
    Retriever *retriever = NULL;
    if (!text_equal(tried.env.name, "search") ||
        !remote_retriever_create(&retriever, &tried.env, uv_default_loop(), &trial.err))
        return;
    retriever->start(retriever, &trial.lookup);
    while (!trial.is_answered) uv_run(uv_default_loop(), UV_RUN_ONCE);
    retriever->destroy(retriever);
    uv_loop_close(uv_default_loop());
    report(self, "search.url", trial.ok, "its server answered a query", &trial.err);
}

/* run_config_check would copy such a file aside, and compare nothing with it. */
static bool has_users_config(const char *run_dir) {
    cJSON *config = NULL;
    bool has = json_read_in(&config, run_dir, RUN_CONFIG_FILE, &(Error){0}) &&
               !json_get(config, "version");
    cJSON_Delete(config);
    return has;
}

static bool check_same_run(const Preflight *self, int saved_step, Error *err) {
    Adapter *adapter = self->engine->adapter;
    const char *run_dir = self->settings->engine.run.dir;
    Settings resolved = *self->settings;
    PolicyOptions *policy = &resolved.engine.policy;
    if (has_users_config(run_dir) || (!adapter && *policy->lora_init)) return true;
    if (adapter) policy->lora_rank = adapter->rank, policy->lora_alpha = adapter->alpha;
    if (policy->lora_alpha == 0) policy->lora_alpha = policy->lora_rank;
    Config config = settings_config(&resolved);
    char *checkpoint = checkpoint_path(run_dir, saved_step);
    bool ok = run_config_check(config, saved_step > 0, err) &&
              (!saved_step || try_adapter(adapter, checkpoint, err)) &&
              (!saved_step || !adapter || run_history_check_models(run_dir, config, err));
    free(checkpoint);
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
    char *summary = step ? text_format("%s, with step %d of %d saved", run_dir, step,
                                       settings->engine.run.steps)
                         : text_format("%s, from the start", run_dir);
    report(self, "run folder", ok, summary, &err);
    free(summary);
    const Adapter *adapter = self->engine->adapter;
    if (*run_dir) disk_check_run(self->findings, settings, step, adapter ? adapter->n_params : 0);
}

void preflight_check(Findings *findings, const Settings *settings) {
    Preflight self = {.findings = findings, .settings = settings};
    Device *cpu = machine_check_cpu(findings);
    if (!cpu) return;
    self.device = machine_check_device(findings, settings);
    check_models(&self, self.device ? self.device : cpu);
    check_plan(&self);
    check_first_adapter(&self);
    check_method(&self);
    environment_check(findings, VERDICT_PROBLEM, settings,
                      self.engine->adapter ? &self.engine->vocabulary : NULL);
    check_search_server(&self);
    check_run_folder(&self);

    engine_destroy(self.engine);
    if (self.device) self.device->close(self.device);
    cpu->close(cpu);
}
