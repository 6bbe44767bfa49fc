#include "engine/train/engine.h"

#include "engine/base/rng.h"
#include "engine/cluster/devices.h"
#include "engine/cluster/reducers.h"
#include "engine/model/formats/hub.h"
#include "engine/model/formats/peft.h"
#include "engine/run/run_folder.h"
#include "engine/train/model_client.h"

/* A run that resumes takes its adapter from its checkpoint. */
static bool check_model_folder(const EngineOptions *options, EngineUse use, Error *err) {
    Ids saved = {0};
    if (use.trains) run_folder_list(&saved, options->run.dir, "checkpoints", "", &(Error){""});
    bool resumes = saved.n > 0;
    VEC_FREE(&saved);
    return resumes || hub_check_adapter(options->policy.model, options->policy.lora_init, err);
}

static bool open_policy(Engine *engine, Device *device, Error *err) {
    const EngineOptions *options = engine->options;
    int context = options->rollout.max_prompt_tokens + options->rollout.max_response_tokens;
    if (!decoder_open(&engine->decoder, device, options->policy.model, context, true, err) ||
        !vocabulary_open(&engine->vocabulary, options->policy.model, err) ||
        !vocabulary_check_rows(engine->vocabulary.tokenizer, engine->decoder->shape.n_vocab,
                               options->policy.model, err) ||
        !vocabulary_open_chat(&engine->vocabulary, &options->policy.chat, err))
        return false;
    return context == engine->decoder->n_positions ||
           error_set(err,
                     "rollout.max_prompt_tokens + rollout.max_response_tokens is %d, but %s has "
                     "only %d positions",
                     context, options->policy.model, engine->decoder->n_positions);
}

static bool open_adapters(Engine *engine, EngineUse use, Error *err) {
    const EngineOptions *options = engine->options;
    if (!*options->policy.lora_init) {
        engine->adapter =
            adapter_create(engine->decoder, options->policy.lora_rank,
                           options->policy.lora_alpha > 0 ? options->policy.lora_alpha
                                                          : options->policy.lora_rank);
        return true;
    }
    if (!peft_open(&engine->adapter, engine->decoder, options->policy.lora_init, err)) return false;
    if (use.trains && options->update.kl > 0)
        engine->reference =
            adapter_create(engine->decoder, engine->adapter->rank, engine->adapter->alpha);
    return true;
}

static void lay_out_state(Engine *engine) {
    const RolloutOptions *rollout = &engine->options->rollout;
    engine->optimiser = optimiser_lay_out(&engine->state, engine->adapter);
    engine->advantages = advantages_lay_out(&engine->state, &engine->options->advantage,
                                            rollout->tasks, rollout->group, rollout->max_turns);
}

bool engine_plan(Engine *engine, EngineUse use, Error *err) {
    const Device *device = engine->decoder->device;
    int n_sharers = use.only_plans && device->caps.host_memory
                        ? engine->options->device.gpus
                        : device_count_sharers(device, engine->cluster);
    PlanParts parts = {
        engine->options,   &engine->vocabulary, engine->decoder,      engine->adapter,
        engine->reference, engine->embedder,    engine->state.n_used, n_sharers};
    return plan_make(&engine->plan, &parts, err);
}

/* NCCL takes its buffers before the plan looks at what is free. */
static bool prepare_training(Engine *engine, Error *err) {
    lay_out_state(engine);
    return reducer_open(&engine->reducer, engine->cluster, engine->decoder->device,
                        &engine->options->cluster, err);
}

static bool load_adapter(Adapter *adapter, const EngineOptions *options, Error *err) {
    return !adapter ||
           (adapter_initialise(adapter, rng_derive_text((uint64_t)options->seed, "adapter"), err) &&
            (!*options->policy.lora_init || peft_load(adapter, options->policy.lora_init, err)));
}

static bool load(Engine *engine, EngineUse use, Error *err) {
    const Plan *plan = &engine->plan;
    if (!load_adapter(engine->adapter, engine->options, err) ||
        !load_adapter(engine->reference, engine->options, err) ||
        !decoder_load(engine->decoder, err) ||
        !device_reserve(engine->decoder->device, &plan->workload, err) ||
        (engine->embedder && !embedder_load(engine->embedder, err)) ||
        !arena_open(&engine->shared, MAX(plan->sampling_bytes, plan->training_bytes),
                    "activations and KV pages", err))
        return false;
    engine->scheduler =
        scheduler_create(&engine->shared, engine->decoder, &engine->vocabulary, &plan->scheduler);
    if (!use.trains) return true;

    if (!arena_open(&engine->state, engine->state.n_used, "the optimiser", err)) return false;
    lay_out_state(engine);
    engine->shared.n_used = 0;
    engine->learner = (Learner){
        .options = &engine->options->update,
        .adamw = &engine->options->optimiser,
        .temperature = engine->options->rollout.temperature,
        .bucket_mb = engine->options->cluster.bucket_mb,
        .train_pass = train_pass_create(&engine->shared, engine->decoder, &plan->train_pass),
        .optimiser = &engine->optimiser,
        .reference = engine->reference,
        .cluster = engine->cluster,
        .reducer = engine->reducer};
    return true;
}

bool engine_create(Engine **out, Device *device, const EngineOptions *options, EngineUse use,
                   Error *err) {
    Engine *engine = NEW(Engine);
    *engine = (Engine){.options = options,
                       .cluster = use.cluster,
                       .state = {.device = device},
                       .shared = {.device = device}};
    bool ok = check_model_folder(options, use, err) && open_policy(engine, device, err) &&
              open_adapters(engine, use, err) &&
              (!use.embeds || embedder_open(&engine->embedder, device, options->embedder, err) ||
               error_wrap(err, "skills.embedder")) &&
              (!use.trains || prepare_training(engine, err)) && engine_plan(engine, use, err) &&
              (use.only_plans || load(engine, use, err));
    if (ok) model_client_install(engine);
    *out = engine;
    return ok;
}

void engine_destroy(Engine *engine) {
    if (!engine) return;
    cluster_begin_wait(engine->cluster);
    if (engine->reducer) engine->reducer->close(engine->reducer);
    cluster_end_wait(engine->cluster);
    train_pass_destroy(engine->learner.train_pass);
    scheduler_destroy(engine->scheduler);
    arena_close(&engine->shared);
    arena_close(&engine->state);
    embedder_destroy(engine->embedder);
    adapter_destroy(engine->reference);
    adapter_destroy(engine->adapter);
    decoder_destroy(engine->decoder);
    vocabulary_close(&engine->vocabulary);
    free(engine);
}
