#include "tests/engine/rig.h"

#include "engine/base/files.h"
#include "engine/train/metrics.h"
#include "engine/train/step.h"
#include "tools/twinroll/bench/random_model.h"

Error failure;
static char *model_folder;

void report_failure(void) {
    fail_msg("%s", failure.message);
    abort();
}

int rig_set_up(void **state) {
    (void)state;
    const char *temporary = getenv("TMPDIR");
    model_folder = path_join(temporary ? temporary : "/tmp", "twinroll-model-XXXXXX");
    return mkdtemp(model_folder) && random_model_write(model_folder, "tiny", false, &failure) ? 0
                                                                                              : -1;
}

int rig_tear_down(void **state) {
    (void)state;
    bool ok = path_remove(model_folder, &failure);
    free(model_folder);
    return ok ? 0 : -1;
}

const char *rig_model_folder(void) { return model_folder; }

static void apply_overrides(Settings *settings, char *overrides) {
    char *rest = NULL;
    for (char *pair = strtok_r(overrides, " ", &rest); pair; pair = strtok_r(NULL, " ", &rest))
        expect_ok(settings_override(settings, pair, &failure));
    free(overrides);
}

static void use_model(char **setting) {
    free(*setting);
    *setting = alloc_string(model_folder);
}

Rig *rig_open(const char *overrides) {
    Rig *rig = NEW(Rig);
    settings_init(&rig->settings);
    use_model(&rig->settings.engine.policy.model);
    use_model(&rig->settings.engine.embedder);
    apply_overrides(
        &rig->settings,
        text_format("device=cpu cpu.threads=1 chat.format=chatml method=grpo lora.rank=8 "
                    "env.max_turns=3 rollout.tasks=2 rollout.group=4 rollout.response=action "
                    "rollout.constrain=true rollout.show_actions=false rollout.window=0 "
                    "rollout.max_prompt_tokens=480 rollout.max_response_tokens=32 "
                    "rollout.max_episodes=32 rollout.batch_tokens=256 "
                    "train.microbatch_tokens=512 train.lr=0.003 %s",
                    overrides));
    expect_ok(runtime_open(&rig->runtime, &rig->settings, NULL, MODE_TRAIN, &failure));
    rig->context = &rig->runtime.context;
    rig->engine = rig->context->engine;
    return rig;
}

void rig_close(Rig *rig) {
    runtime_close(&rig->runtime);
    settings_free(&rig->settings);
    free(rig);
}

cJSON *rig_step(const Rig *rig, Groups *groups, int step) {
    cJSON *metrics = metrics_create(step);
    groups_free(groups);
    AUTO(rl_free) Rl rl = rl_make(rig->context);
    expect_ok(rl_train(&rl, groups, metrics, step, &failure));
    return metrics;
}

float *rig_download(const Rig *rig, const float *values) {
    return adapter_download(rig->engine->policy.adapter, values);
}

Ids rig_encode(const Rig *rig, const char *text) {
    Ids ids = {0};
    expect_ok(
        tokenizer_encode_plain(rig->engine->policy.vocabulary.tokenizer, &ids, text, &failure));
    return ids;
}
