#include "engine/train/engine.h"

#include "engine/base/files.h"
#include "engine/base/rng.h"
#include "engine/cluster/devices.h"
#include "engine/cluster/reducers.h"
#include "engine/model/formats/hub.h"
#include "engine/model/formats/peft.h"
#include "engine/run/run_folder.h"
#include "engine/train/model_client.h"

/* Opening */

/* The steps from which training could resume. */
static Ids list_checkpoints(const Engine *engine) {
    Ids saved = {0};
    if (engine->use.trains)
        run_folder_list(&saved, engine->options->run.dir, "checkpoints", "", &(Error){""});
    return saved;
}

/* A run that resumes takes its adapter from its checkpoint. */
static bool check_model_folder(const Engine *engine, Error *err) {
    const EngineOptions *options = engine->options;
    AUTO_FREE Ids saved = list_checkpoints(engine);
    bool resumes = saved.n > 0;
    return resumes || hub_check_adapter(options->policy.model, options->policy.lora_init, err);
}

/* The folder of the adapter whose template counts, if it has one. A run whose checkpoints carry
 * none was trained on the model's. */
static const char *find_tuned_template(const Engine *engine) {
    const char *run_dir = engine->options->run.dir;
    AUTO_FREE Ids saved = list_checkpoints(engine);
    bool is_carried = saved.n == 0;
    for (size_t i = 0; i < saved.n; i++) {
        AUTO_FREE char *checkpoint =
            run_folder_step_path(run_dir, "checkpoints", saved.items[i], "");
        is_carried = is_carried || folder_has(checkpoint, TOKENIZER_CONFIG_FILE);
    }
    return is_carried ? engine->options->policy.lora_init : "";
}

static bool check_trained_weights(const Engine *engine, Error *err) {
    const PolicyOptions *options = &engine->options->policy;
    if (!engine->use.trains || !*options->lora_init) return true;
    bool has_all = shards_are_in(options->lora_init);
    return (!has_all && options->weights == WEIGHTS_LORA) ||
           error_set(err,
                     "%s. To start from %s, `twinroll export` it%s, and give that folder as the "
                     "model",
                     has_all ? "lora.init holds all the weights, and no adapter"
                             : "train.weights=all has no adapter to start from lora.init",
                     options->lora_init, has_all ? "" : " with --merge");
}

static bool open_all_weights(Engine *engine, Error *err) {
    const EngineUse *use = &engine->use;
    Decoder *decoder = engine->policy.decoder;
    if (!use->trains) return true;
    bool needs_base = use->samples_base || engine->options->update.kl > 0;
    return decoder_tune(decoder, "", err) &&
           (!needs_base ||
            decoder_open(&engine->base, engine->device, engine->options->policy.model,
                         decoder->n_positions, true, err));
}

static bool open_policy(Engine *engine, Error *err) {
    const PolicyOptions *options = &engine->options->policy;
    const RolloutOptions *rollout = &engine->options->rollout;
    Policy *policy = &engine->policy;
    Vocabulary *given = engine->use.vocabulary;
    int n_positions = rollout->max_prompt_tokens + rollout->max_response_tokens;
    if (given) {
        policy->vocabulary = *given;
        *given = (Vocabulary){0};
        n_positions = engine->use.n_positions;
    }
    if (!given) hub_download(options->model);
    if (!check_trained_weights(engine, err) || !check_model_folder(engine, err) ||
        !policy_open(policy, engine->device, options->model, options->lora_init, n_positions, err))
        return false;
    if (given) return true;

    if (!vocabulary_open_chat(&policy->vocabulary, find_tuned_template(engine), &options->chat,
                              err))
        return false;
    if (n_positions > policy->decoder->n_positions)
        return error_set(
            err,
            "rollout.max_prompt_tokens + rollout.max_response_tokens is %d, but %s has "
            "only %d positions",
            n_positions, options->model, policy->decoder->n_positions);
    if (!policy->adapter && (options->weights == WEIGHTS_ALL || policy->decoder->is_tuned))
        return open_all_weights(engine, err);
    if (!policy->adapter)
        policy->adapter =
            adapter_create(policy->decoder, options->lora_rank,
                           options->lora_alpha > 0 ? options->lora_alpha : options->lora_rank);
    else if (engine->use.trains && engine->options->update.kl > 0)
        engine->reference =
            adapter_create(policy->decoder, policy->adapter->rank, policy->adapter->alpha);
    policy->adapter->tokenizer_config = chat_carried_config(policy->vocabulary.chat);
    return true;
}

static void lay_out_state(Engine *engine) {
    const RolloutOptions *rollout = &engine->options->rollout;
    size_t n_episodes = (size_t)rollout->tasks * (size_t)rollout->group;
    optimiser_lay_out_state(&engine->optimiser, &engine->state);
    engine->advantages =
        advantages_lay_out(&engine->state, &engine->options->advantage, (size_t)rollout->tasks,
                           n_episodes, n_episodes * (size_t)rollout->max_turns);
}

bool engine_open(Engine **out, Device *device, const EngineOptions *options, EngineUse use,
                 Error *err) {
    Engine *engine = *out = NEW(Engine);
    *engine = (Engine){.options = options,
                       .use = use,
                       .device = device,
                       .cluster = use.cluster,
                       .state = {.device = device},
                       .shared = {.device = device}};
    if (use.trains && !advantages_check(&options->advantage, err)) return false;
    bool has_policy = use.samples || use.scores || use.trains;
    if (has_policy && !open_policy(engine, err)) return false;
    if (use.embedder) hub_download(use.embedder);
    if (use.embedder && !embedder_open(&engine->embedder, device, use.embedder, err))
        return has_policy && error_wrap(err, "skills.embedder");
    model_client_install(engine);
    if (!use.trains) return true;
    /* NCCL takes its buffers before the plan looks at what is free. */
    if (!reducer_open(&engine->reducer, engine->cluster, device, &options->cluster, err))
        return false;
    engine->optimiser =
        optimiser_make(engine->policy.decoder, engine->policy.adapter, options->cluster.bucket_mb,
                       cluster_rank(engine->cluster),
                       use.only_plans ? options->device.gpus : cluster_size(engine->cluster));
    engine->optimiser.cluster = engine->cluster;
    engine->optimiser.reducer = engine->reducer;
    lay_out_state(engine);
    return true;
}

/* Planning */

static size_t measure_sampling(const Engine *engine) {
    Arena counter = {.device = engine->device};
    scheduler_destroy(scheduler_create(&counter, engine->policy.decoder, &engine->policy.vocabulary,
                                       &engine->plan.scheduler));
    return counter.n_used;
}

static size_t measure_training(const Engine *engine) {
    Arena counter = {.device = engine->device};
    Optimiser optimiser = engine->optimiser;
    optimiser_lay_out_gradient(&optimiser, &counter);
    train_pass_destroy(
        train_pass_create(&counter, engine->policy.decoder, &engine->plan.train_pass));
    return counter.n_used;
}

static size_t count_fixed_bytes(const Plan *plan) {
    return plan->weight_bytes + plan->adapter_bytes + plan->embedder_bytes + plan->workspace_bytes;
}

static size_t count_total_bytes(const Plan *plan) {
    return count_fixed_bytes(plan) + MAX(plan->sampling_bytes, plan->training_bytes);
}

static bool check_holds_sequence(const Engine *engine, const char *key, int n_tokens, Error *err) {
    return n_tokens == 0 || n_tokens >= engine->policy.decoder->n_positions ||
           error_set(err, "%s must be at least %s, %d", key,
                     engine->use.vocabulary
                         ? "the longest sequence"
                         : "rollout.max_prompt_tokens + rollout.max_response_tokens",
                     engine->policy.decoder->n_positions);
}

/* At its smallest: the caches of one sequence, and the activations of one layer. */
static bool plan_policy(Engine *engine, int usual_microbatch, Error *err) {
    const EngineOptions *options = engine->options;
    const EngineUse *use = &engine->use;
    const Capabilities *caps = &engine->device->caps;
    const Policy *policy = &engine->policy;
    Plan *plan = &engine->plan;
    int context = policy->decoder->n_positions, rank = policy->adapter ? policy->adapter->rank : 0;
    int batch = options->inference.batch_tokens, microbatch = options->update.microbatch_tokens;
    if (!check_holds_sequence(engine, "train.microbatch_tokens", microbatch, err) ||
        !check_holds_sequence(engine, "rollout.kv_tokens", options->inference.kv_tokens, err))
        return false;
    if (use->samples) {
        plan->scheduler = (SchedulerSizes){
            .batch_tokens = batch ? batch : caps->batch_tokens,
            .max_sequences = use->n_sequences ? use->n_sequences : options->rollout.max_episodes,
            .n_pages = MAX(context, options->inference.kv_tokens),
            .n_slots = decoder_is_recurrent(policy->decoder) ? MIN_SEQUENCE_SLOTS : 0,
            .rank = rank};
        plan->sampling_bytes = measure_sampling(engine);
        PassSizes sizes = model_runner_pass_sizes(&plan->scheduler);
        pass_add_workload(&plan->workload, policy->decoder, &sizes);
    }
    if (use->scores || use->trains) {
        plan->train_pass =
            (TrainPassSizes){.max_tokens = microbatch ? microbatch : MAX(context, usual_microbatch),
                             .n_vocab = use->scores ? policy->decoder->shape.n_vocab
                                                    : tokenizer_size(policy->vocabulary.tokenizer),
                             .rank = rank,
                             .n_kept = use->trains};
        plan->training_bytes = measure_training(engine);
        PassSizes sizes = train_pass_sizes(&plan->train_pass);
        pass_add_workload(&plan->workload, policy->decoder, &sizes);
    }
    plan->n_shards = engine->optimiser.sharding.n_ranks;
    plan->workspace_bytes = engine->device->workspace_bytes(engine->device, &plan->workload);
    plan->weight_bytes = policy->decoder->n_bytes + (engine->base ? engine->base->n_bytes : 0);
    plan->adapter_bytes = (policy->adapter ? policy->adapter->n_bytes : 0) + engine->state.n_used +
                          (engine->reference ? engine->reference->n_bytes : 0);
    return true;
}

/* Up to what every running sequence would need if they shared nothing. Pages and slots get equal
 * shares of that. */
static void grow_caches(Engine *engine, size_t room_bytes) {
    enum { N_CACHES = 3 }; /* keys and values, states, and tails: the arena rounds each up */
    const Decoder *decoder = engine->policy.decoder;
    SchedulerSizes *sizes = &engine->plan.scheduler;
    int n_contexts =
        engine->use.max_cached_contexts ? engine->use.max_cached_contexts : sizes->max_sequences;
    double n_useful = MIN((double)n_contexts * decoder->n_positions, INT32_MAX);
    double n_pages = engine->options->inference.kv_tokens ? 0 : n_useful - sizes->n_pages;
    double n_slots =
        sizes->n_slots ? (double)USEFUL_SEQUENCE_SLOTS * n_contexts - sizes->n_slots : 0;
    double wanted = n_pages * (double)decoder_page_bytes(decoder) +
                    n_slots * (double)decoder_slot_bytes(decoder);
    double room =
        (double)(room_bytes - engine->plan.sampling_bytes) - N_CACHES * ARENA_ALIGNMENT_BYTES;
    double share = wanted > 0 ? MIN(MAX(room / wanted, 0), 1) : 1;
    sizes->n_pages += (int)(share * n_pages);
    sizes->n_slots += (int)(share * n_slots);
    engine->plan.sampling_bytes = measure_sampling(engine);
}

static void keep_layers(Engine *engine, size_t room_bytes) {
    Plan *plan = &engine->plan;
    plan->train_pass.n_kept = engine->policy.decoder->shape.n_layers;
    while ((plan->training_bytes = measure_training(engine)) > room_bytes)
        plan->train_pass.n_kept--;
}

static bool refuse_plan(const Engine *engine, bool is_more_free, Error *err) {
    AUTO_FREE char *table = plan_describe(&engine->plan);
    error_set(err,
              "this does not fit on the %s device, even at its smallest:\n%s\n"
              "For sampling, lower rollout.batch_tokens, kv_tokens, max_episodes or "
              "max_prompt_tokens; for training, train.microbatch_tokens%s.%s",
              engine->device->kind, table,
              engine->plan.n_shards
                  ? ". More ranks divide the optimiser, and train.kl=0 needs no second copy of the "
                    "weights"
                  : "; for the adapter and optimiser, lora.rank, rollout.tasks or env.max_turns",
              is_more_free ? " Or raise memory.limit_gb." : "");
    return false;
}

static bool plan_least(Engine *engine, int usual_microbatch, Error *err) {
    Device *device = engine->device;
    Plan *plan = &engine->plan;
    *plan = (Plan){.budget_bytes = plan->budget_bytes, .is_limit_unmet = plan->is_limit_unmet};
    if (engine->policy.decoder && !plan_policy(engine, usual_microbatch, err)) return false;
    if (!engine->embedder) return true;
    Workload embedding = embedder_workload(engine->embedder);
    plan->embedder_bytes = embedder_bytes(engine->embedder);
    plan->workspace_bytes = MAX(plan->workspace_bytes, device->workspace_bytes(device, &embedding));
    return true;
}

/* A tree shares a prompt only among the responses that fit beside it. So it has room for a group's,
 * up to a size that a laptop's memory holds. */
static int choose_microbatch(const Engine *engine) {
    enum { MOST_FOR_A_GROUP = 4096 };
    const RolloutOptions *rollout = &engine->options->rollout;
    int64_t n_tokens =
        rollout->max_prompt_tokens + (int64_t)rollout->group * rollout->max_response_tokens;
    return MAX(engine->device->caps.microbatch_tokens,
               engine->use.samples ? (int)MIN(n_tokens, MOST_FOR_A_GROUP) : 0);
}

bool engine_plan(Engine *engine, Error *err) {
    const EngineOptions *options = engine->options;
    Device *device = engine->device;
    Plan *plan = &engine->plan;
    int n_sharers = engine->use.only_plans && device->caps.host_memory
                        ? options->device.gpus
                        : device_count_sharers(device, engine->cluster);
    double free_bytes = (double)device->available_bytes(device) / n_sharers,
           limit = options->device.memory_limit_gb * (1 << 30);
    *plan = (Plan){.budget_bytes = (size_t)(limit > 0 ? MIN(limit, free_bytes)
                                                      : free_bytes * device->caps.memory_share),
                   .is_limit_unmet = limit > free_bytes};
    /* Smaller trees are slower, but better than a refusal. The last holds just one sequence. */
    int tree_sizes[] = {choose_microbatch(engine), device->caps.microbatch_tokens, 0};
    for (size_t i = 0; i < COUNT_OF(tree_sizes); i++) {
        if (!plan_least(engine, tree_sizes[i], err)) return false;
        if (count_total_bytes(plan) <= plan->budget_bytes) break;
    }
    /* The share leaves room for environments and episodes. A command with no rollouts has neither,
     * so it may take what it needs of the rest. */
    size_t n_needed = count_total_bytes(plan);
    if (limit == 0 && (engine->use.vocabulary || !engine->policy.decoder))
        plan->budget_bytes = MAX(plan->budget_bytes, MIN(n_needed, (size_t)free_bytes));
    if (n_needed > plan->budget_bytes)
        return refuse_plan(engine, plan->budget_bytes < (size_t)free_bytes, err);

    if (!engine->policy.decoder) return true;
    size_t room_bytes = plan->budget_bytes - count_fixed_bytes(plan);
    if (engine->use.samples) grow_caches(engine, room_bytes);
    if (engine->use.trains && options->update.recompute == RECOMPUTE_AUTO)
        keep_layers(engine, room_bytes);
    return true;
}

char *plan_describe(const Plan *plan) {
    Text text = {0};
    text_addf(&text, "  %7.2f GiB  weights\n", to_gib(plan->weight_bytes));
    if (plan->n_shards)
        text_addf(&text, "  %7.2f GiB  master weights and optimiser, as 1 shard of %d\n",
                  to_gib(plan->adapter_bytes), plan->n_shards);
    else
        text_addf(&text, "  %7.2f GiB  adapter and optimiser\n", to_gib(plan->adapter_bytes));
    text_addf(&text, "  %7.2f GiB  embedder\n", to_gib(plan->embedder_bytes));
    text_addf(&text, "  %7.2f GiB  kernel workspace\n", to_gib(plan->workspace_bytes));
    if (plan->sampling_bytes) {
        text_addf(&text, "  %7.2f GiB  sampling, with KV pages for %d tokens",
                  to_gib(plan->sampling_bytes), plan->scheduler.n_pages);
        if (plan->scheduler.n_slots)
            text_addf(&text, " and %d recurrent states", plan->scheduler.n_slots);
        text_add(&text, "\n");
    }
    if (plan->train_pass.n_kept)
        text_addf(&text,
                  "  %7.2f GiB  training, in the same memory: trees of %d tokens, %d layers kept\n",
                  to_gib(plan->training_bytes), plan->train_pass.max_tokens,
                  plan->train_pass.n_kept);
    else if (plan->training_bytes)
        text_addf(&text, "  %7.2f GiB  scoring: trees of %d tokens\n", to_gib(plan->training_bytes),
                  plan->train_pass.max_tokens);
    text_addf(&text, "  %7.2f GiB  in all, of %.2f GiB", to_gib(count_total_bytes(plan)),
              to_gib(plan->budget_bytes));
    if (plan->is_limit_unmet)
        text_add(&text, "\n  That is all that is free here, and less than memory.limit_gb. To plan "
                        "for a GPU of that\n  size, use --dry-run with device=cuda where no GPU is "
                        "visible.");
    return text_take(&text);
}

/* Loading */

static bool load_adapter(Adapter *adapter, const EngineOptions *options, Error *err) {
    return !adapter ||
           (adapter_initialise(adapter, rng_derive_text((uint64_t)options->seed, "adapter"), err) &&
            (!*options->policy.lora_init || peft_load(adapter, options->policy.lora_init, err)));
}

/* The master weights are read from the decoder's files, which loading it closes. */
static bool load_state(Engine *engine, Error *err) {
    if (!arena_open(&engine->state, engine->state.n_used, "the optimiser", err)) return false;
    lay_out_state(engine);
    return true;
}

static bool load_policy(Engine *engine, Error *err) {
    const Plan *plan = &engine->plan;
    Policy *policy = &engine->policy;
    if (!load_adapter(policy->adapter, engine->options, err) ||
        !load_adapter(engine->reference, engine->options, err) ||
        (engine->use.trains && !load_state(engine, err)) || !decoder_load(policy->decoder, err) ||
        (engine->base && !decoder_load(engine->base, err)) ||
        !device_reserve(engine->device, &plan->workload, err) ||
        !arena_open(&engine->shared, MAX(plan->sampling_bytes, plan->training_bytes),
                    "activations and KV pages", err))
        return false;
    if (plan->sampling_bytes)
        engine->scheduler = scheduler_create(&engine->shared, policy->decoder, &policy->vocabulary,
                                             &plan->scheduler);
    engine->shared.n_used = 0;
    optimiser_lay_out_gradient(&engine->optimiser, &engine->shared);
    if (plan->training_bytes)
        engine->train_pass = train_pass_create(&engine->shared, policy->decoder, &plan->train_pass);
    return true;
}

bool engine_load(Engine *engine, Error *err) {
    if ((engine->policy.decoder && !load_policy(engine, err)) ||
        (engine->embedder && !embedder_load(engine->embedder, err)))
        return false;
    if (!engine->use.trains) return true;
    engine->learner = (Learner){.options = &engine->options->update,
                                .adamw = &engine->options->optimiser,
                                .max_response_tokens = engine->options->rollout.max_response_tokens,
                                .train_pass = engine->train_pass,
                                .optimiser = &engine->optimiser,
                                .reference = {engine_base_model(engine).decoder, engine->reference},
                                .cluster = engine->cluster};
    return true;
}

bool engine_create(Engine **out, Device *device, const EngineOptions *options, EngineUse use,
                   Error *err) {
    return engine_open(out, device, options, use, err) && engine_plan(*out, err) &&
           (use.only_plans || engine_load(*out, err));
}

void engine_destroy(Engine *engine) {
    if (!engine) return;
    VEC_FREE(&engine->packed_backlog);
    cluster_begin_wait(engine->cluster);
    if (engine->reducer) engine->reducer->close(engine->reducer);
    cluster_end_wait(engine->cluster);
    train_pass_destroy(engine->train_pass);
    scheduler_destroy(engine->scheduler);
    arena_close(&engine->shared);
    arena_close(&engine->state);
    embedder_destroy(engine->embedder);
    adapter_destroy(engine->reference);
    decoder_destroy(engine->base);
    policy_close(&engine->policy);
    free(engine);
}
