#include "engine/train/plan.h"

static size_t measure_sampling(const PlanParts *parts, const SchedulerSizes *sizes) {
    Arena counter = {.device = parts->decoder->device};
    scheduler_destroy(scheduler_create(&counter, parts->decoder, parts->vocabulary, sizes));
    return counter.n_used;
}

static size_t measure_training(const PlanParts *parts, const TrainPassSizes *sizes) {
    Arena counter = {.device = parts->decoder->device};
    train_pass_destroy(train_pass_create(&counter, parts->decoder, sizes));
    return counter.n_used;
}

static size_t count_fixed_bytes(const Plan *plan) {
    return plan->weight_bytes + plan->adapter_bytes + plan->embedder_bytes + plan->workspace_bytes;
}

static size_t count_total_bytes(const Plan *plan) {
    return count_fixed_bytes(plan) + MAX(plan->sampling_bytes, plan->training_bytes);
}

static bool choose_batches(Plan *plan, const PlanParts *parts, Error *err) {
    const EngineOptions *options = parts->options;
    const Capabilities *caps = &parts->decoder->device->caps;
    int context = parts->decoder->n_positions, rank = parts->adapter->rank;
    int batch = options->inference.batch_tokens, microbatch = options->update.microbatch_tokens;
    if ((microbatch && microbatch < context) ||
        (options->inference.kv_tokens && options->inference.kv_tokens < context))
        return error_set(
            err, "%s must be at least rollout.max_prompt_tokens + rollout.max_response_tokens, %d",
            microbatch && microbatch < context ? "train.microbatch_tokens" : "rollout.kv_tokens",
            context);
    plan->scheduler = (SchedulerSizes){.batch_tokens = batch ? batch : caps->batch_tokens,
                                       .max_sequences = options->rollout.max_episodes,
                                       .n_pages = MAX(context, options->inference.kv_tokens),
                                       .rank = rank};
    if (parts->state_bytes)
        plan->train_pass = (TrainPassSizes){
            .max_tokens = microbatch ? microbatch : MAX(context, caps->microbatch_tokens),
            .n_vocab = tokenizer_size(parts->vocabulary->tokenizer),
            .rank = rank,
            .n_kept = 1};
    plan->workload = decoder_workload(
        parts->decoder, MAX(plan->scheduler.batch_tokens, plan->train_pass.max_tokens),
        plan->scheduler.max_sequences, rank);
    return true;
}

static void count_fixed(Plan *plan, const PlanParts *parts) {
    Device *device = parts->decoder->device;
    plan->weight_bytes = parts->decoder->n_bytes;
    plan->adapter_bytes = parts->adapter->n_bytes + parts->state_bytes +
                          (parts->reference ? parts->reference->n_bytes : 0);
    plan->workspace_bytes = device->workspace_bytes(device, &plan->workload);
    if (!parts->embedder) return;
    Workload embedding = embedder_workload(parts->embedder);
    plan->embedder_bytes = embedder_bytes(parts->embedder);
    plan->workspace_bytes = MAX(plan->workspace_bytes, device->workspace_bytes(device, &embedding));
}

/* Up to what every episode in play would need if they shared nothing. */
static void add_pages(Plan *plan, const PlanParts *parts, size_t room_bytes) {
    const Decoder *decoder = parts->decoder;

    size_t n_useful = MIN((size_t)plan->scheduler.max_sequences * (size_t)decoder->n_positions,
                          (size_t)INT32_MAX);
    size_t n_more = (room_bytes - plan->sampling_bytes) / decoder_page_bytes(decoder);
    /* One page is held back, for the arena's rounding. */
    plan->scheduler.n_pages =
        (int)MIN(n_useful, (size_t)plan->scheduler.n_pages + MAX(n_more, 1) - 1);
    plan->sampling_bytes = measure_sampling(parts, &plan->scheduler);
}

static void keep_layers(Plan *plan, const PlanParts *parts, size_t room_bytes) {
    plan->train_pass.n_kept = parts->decoder->shape.n_layers;
    while ((plan->training_bytes = measure_training(parts, &plan->train_pass)) > room_bytes)
        plan->train_pass.n_kept--;
}

bool plan_make(Plan *plan, const PlanParts *parts, Error *err) {
    const EngineOptions *options = parts->options;
    Device *device = parts->decoder->device;
    double free_bytes = (double)device->available_bytes(device) / parts->n_sharers,
           limit = options->device.memory_limit_gb * (1 << 30);
    *plan = (Plan){.budget_bytes = (size_t)(limit > 0 ? MIN(limit, free_bytes)
                                                      : free_bytes * device->caps.memory_share),
                   .is_limit_unmet = limit > free_bytes};
    if (!choose_batches(plan, parts, err)) return false;
    count_fixed(plan, parts);
    plan->sampling_bytes = measure_sampling(parts, &plan->scheduler);
    if (parts->state_bytes) plan->training_bytes = measure_training(parts, &plan->train_pass);

    if (count_total_bytes(plan) > plan->budget_bytes) {
        char *table = plan_describe(plan);
        error_set(err,
                  "this does not fit on the %s device, even at its smallest:\n%s\n"
                  "For sampling, lower rollout.batch_tokens, kv_tokens, max_episodes or "
                  "max_prompt_tokens; for training, train.microbatch_tokens; for the adapter and "
                  "optimiser, lora.rank, rollout.tasks or env.max_turns.%s",
                  device->kind, table, plan->is_limit_unmet ? "" : " Or raise memory.limit_gb.");
        free(table);
        return false;
    }
    size_t room_bytes = plan->budget_bytes - count_fixed_bytes(plan);
    if (!options->inference.kv_tokens) add_pages(plan, parts, room_bytes);
    if (parts->state_bytes && options->update.recompute == RECOMPUTE_AUTO)
        keep_layers(plan, parts, room_bytes);
    return true;
}

char *plan_describe(const Plan *plan) {
    Text text = {0};
    text_addf(&text, "  %7.2f GiB  weights\n", to_gib(plan->weight_bytes));
    text_addf(&text, "  %7.2f GiB  adapter and optimiser\n", to_gib(plan->adapter_bytes));
    text_addf(&text, "  %7.2f GiB  embedder\n", to_gib(plan->embedder_bytes));
    text_addf(&text, "  %7.2f GiB  kernel workspace\n", to_gib(plan->workspace_bytes));
    text_addf(&text, "  %7.2f GiB  sampling, with KV pages for %d tokens\n",
              to_gib(plan->sampling_bytes), plan->scheduler.n_pages);
    if (plan->training_bytes)
        text_addf(&text,
                  "  %7.2f GiB  training, in the same memory: trees of %d tokens, %d layers kept\n",
                  to_gib(plan->training_bytes), plan->train_pass.max_tokens,
                  plan->train_pass.n_kept);
    text_addf(&text, "  %7.2f GiB  in all, of %.2f GiB", to_gib(count_total_bytes(plan)),
              to_gib(plan->budget_bytes));
    if (plan->is_limit_unmet)
        text_add(&text, "\n  That is all that is free here, and less than memory.limit_gb. To plan "
                        "for a GPU of that\n  size, use --dry-run with device=cuda where no GPU is "
                        "visible.");
    return text_take(&text);
}
