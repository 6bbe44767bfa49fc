/* update_probe.c: makes the engine's updates on given mini-batches, for test_update.py.
 *
 * usage: update_probe BATCHES OUT [key=value...]
 *
 * BATCHES is a JSON list of mini-batches, each a list of {prompt, advantage, response: [{id,
 * logprob, allowed}]}, and optionally loss ("cross_entropy" or "distillation"), weight and
 * min_logprob. A distilled token also has a teacher: [{id, logprob}]. A turn that is `stale` was
 * sampled by older weights, perhaps under a sampled_prompt.
 * A mini-batch may instead be a list of groups, each a list of one-turn episodes with a reward and
 * perhaps cut_off, which get their advantages and losses as in a step.
 * Update i, from 1, writes OUT/grads-i.safetensors and
 * OUT/weights-i.safetensors and prints its UpdateStats. weights-0 is what is trained, at the start.
 * With gpus=N the turns are spread over ranks, and rank 0 writes. */
#include <math.h>
#include <stdio.h>

#include "engine/cluster/devices.h"
#include "engine/learn/balance.h"
#include "engine/learn/staleness.h"
#include "engine/train/engine.h"
#include "tools/twinroll/shared/commands.h"
#include "tools/twinroll/shared/launch.h"

static Ids read_ids(const cJSON *list) {
    Ids ids = {0};
    for (const cJSON *id = list ? list->child : NULL; id; id = id->next)
        VEC_PUSH(&ids, id->valueint);
    return ids;
}

static Example read_example(Ids *prompt, Response *response, const cJSON *json) {
    *prompt = read_ids(json_get(json, "prompt"));
    for (const cJSON *token = json_get(json, "response")->child; token; token = token->next) {
        Ids allowed = read_ids(json_get(token, "allowed"));
        response_add(response, (int32_t)json_number(token, "id", 0),
                     (float)json_number(token, "logprob", 0),
                     json_bool(json, "stale", false) ? 0 : 1, allowed.items, allowed.n);
        VEC_FREE(&allowed);
        const cJSON *listed = NULL;
        cJSON_ArrayForEach (listed, json_get(token, "teacher"))
            response_add_teacher(response, response->ids.n - 1,
                                 (TeacherToken){(int32_t)json_number(listed, "id", 0),
                                                (float)json_number(listed, "logprob", 0)});
    }
    response->cut_off = cJSON_IsTrue(json_get(json, "cut_off"));
    const char *loss = json_string(json, "loss", "");
    Example example = example_make(prompt, response, LOSS_POLICY_GRADIENT);
    if (text_equal(loss, "cross_entropy")) example.loss = LOSS_CROSS_ENTROPY;
    if (text_equal(loss, "distillation")) example.loss = LOSS_DISTILLATION;
    example.weight = (float)json_number(json, "weight", example.weight);
    example.advantage = (float)json_number(json, "advantage", 0);
    example.min_logprob = (float)json_number(json, "min_logprob", example.min_logprob);
    return example;
}

static TrajectoryGroup read_group(Ids *prompts, Response *responses, const cJSON *json) {
    TrajectoryGroup group = {0};
    for (const cJSON *turn = json->child; turn; turn = turn->next, prompts++, responses++) {
        read_example(prompts, responses, turn);
        Trajectory trajectory = {.reward = json_number(turn, "reward", 0)};
        VEC_PUSH(&trajectory.calls, (ModelCall){.prompt = prompts, .response = responses});
        VEC_PUSH(&group.trajectories, trajectory);
    }
    return group;
}

static bool accumulate(const Engine *engine, const cJSON *batch, UpdateStats *stats, Error *err) {
    bool has_groups = cJSON_IsArray(batch->child);
    int size = has_groups ? cJSON_GetArraySize(batch->child) : 1;
    int n = cJSON_GetArraySize(batch) * size;
    Ids *prompts = NEW_ARRAY(Ids, n), *sampled_prompts = NEW_ARRAY(Ids, n);
    Response *responses = NEW_ARRAY(Response, n);
    Examples examples = {0};
    AUTO(trajectory_groups_free) TrajectoryGroups groups = {0};
    for (int i = 0; i < n; i += size) {
        const cJSON *item = cJSON_GetArrayItem(batch, i / size);
        if (!cluster_owns(engine->cluster, (size_t)(i / size))) continue;
        if (has_groups) {
            VEC_PUSH(&groups, read_group(&prompts[i], &responses[i], item));
            VEC_LAST(&groups).index = (size_t)(i / size);
            continue;
        }
        VEC_PUSH(&examples, read_example(&prompts[i], &responses[i], item));
        sampled_prompts[i] = read_ids(json_get(item, "sampled_prompt"));
        if (sampled_prompts[i].n) VEC_LAST(&examples).sampled_prompt = &sampled_prompts[i];
    }
    bool ok = advantages_assign(&engine->advantages, &groups, 0, err);
    AUTO(minibatches_free)
    Minibatches split =
        minibatches_split(engine->cluster, &groups, &engine->options->update, -INFINITY, 0);
    if (split.n == 0) VEC_PUSH(&split, examples);
    AUTO(received_free) Received received = {0};
    balance_examples(&engine->learner, split.items, &received);
    Staleness staleness = {0};
    double temperature = engine->options->rollout.temperature;
    ok = ok && staleness_correct(&staleness, &engine->learner, &split, 1, temperature, err) &&
         update_accumulate(&engine->learner, split.items, temperature, stats, err);
    VEC_FREE(&staleness.storage);
    for (int i = 0; i < n; i++) {
        VEC_FREE(&sampled_prompts[i]);
        VEC_FREE(&prompts[i]);
        response_free(&responses[i]);
    }
    free(sampled_prompts);
    free(responses);
    free(prompts);
    return ok;
}

static bool write_values(const Engine *engine, const float *owned, const char *folder,
                         const char *kind, int index, Error *err) {
    const Optimiser *optimiser = &engine->optimiser;
    const float *whole = NULL;
    if (!optimiser_gather(optimiser, &whole, owned, err)) return false;
    if (cluster_rank(engine->cluster) > 0) return true;
    size_t n_values = optimiser->parameters->n_values;
    AUTO_FREE char *path = text_format("%s/%s-%d.safetensors", folder, kind, index);
    AUTO_FREE float *host = NEW_ARRAY(float, n_values);
    AUTO_JSON cJSON *metadata = cJSON_CreateObject();
    engine->device->download(engine->device, host, whole, n_values * sizeof *host);
    return parameters_write(optimiser->parameters, host, path, metadata, err);
}

/* A rank of a sharded job has the sums of only its own slices, which gathering leaves in place. */
static bool write_gradient(const Engine *engine, const char *folder, int index, Error *err) {
    const Optimiser *optimiser = &engine->optimiser;
    const Sharding *sharding = &optimiser->sharding;
    if (sharding->n_ranks < 2)
        return write_values(engine, optimiser->grads, folder, "grads", index, err);
    Device *device = engine->device;
    float *owned = device->alloc(device, optimiser->n_owned * sizeof *owned);
    for (size_t b = 0; b < sharding->n_buckets; b++)
        device->floats_shift(device, owned + b * sharding->slice,
                             optimiser->grads + sharding_slice_start(sharding, b), 0,
                             sharding->slice);
    bool ok = write_values(engine, owned, folder, "grads", index, err);
    device->release(device, owned);
    return ok;
}

static bool print_stats(const Engine *engine, UpdateStats *stats, Error *err) {
    size_t n_ranks = 0, most_nodes = 0;
    AUTO_FREE size_t *nodes =
        cluster_all_gather(engine->cluster, &stats->n_nodes, 1, sizeof *nodes, &n_ranks);
    for (size_t rank = 0; rank < n_ranks; rank++) most_nodes = MAX(most_nodes, nodes[rank]);
    update_collect_stats(&engine->learner, stats);
    if (cluster_rank(engine->cluster) > 0) return true;
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "loss", stats->loss);
    cJSON_AddNumberToObject(json, "entropy", stats->entropy);
    cJSON_AddNumberToObject(json, "kl", stats->kl);
    cJSON_AddNumberToObject(json, "teacher_kl", stats->teacher_kl);
    cJSON_AddNumberToObject(json, "clipped", stats->clipped);
    cJSON_AddNumberToObject(json, "gap", stats->gap);
    cJSON_AddNumberToObject(json, "grad_norm", stats->grad_norm);
    cJSON_AddNumberToObject(json, "skipped", stats->n_skipped);
    cJSON_AddNumberToObject(json, "targets", (double)stats->n_targets);
    cJSON_AddNumberToObject(json, "scored", (double)stats->n_scored);
    cJSON_AddNumberToObject(json, "nodes", (double)stats->n_nodes);
    cJSON_AddNumberToObject(json, "most_nodes", (double)most_nodes);
    cJSON_AddNumberToObject(json, "kept_layers", engine->plan.train_pass.n_kept);
    bool ok = print_json_line(json, err);
    cJSON_Delete(json);
    return ok;
}

static bool run_updates(const Engine *engine, const cJSON *batches, const char *folder,
                        Error *err) {
    if (!write_values(engine, engine->optimiser.weights, folder, "weights", 0, err)) return false;
    int index = 1;
    for (const cJSON *batch = batches->child; batch; batch = batch->next, index++) {
        UpdateStats stats = {0};
        if (!accumulate(engine, batch, &stats, err) ||
            !write_gradient(engine, folder, index, err) ||
            !update_apply(&engine->learner, engine->options->optimiser.lr, &stats, err) ||
            !write_values(engine, engine->optimiser.weights, folder, "weights", index, err) ||
            !print_stats(engine, &stats, err))
            return false;
    }
    return true;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: update_probe BATCHES OUT [key=value...]\n", stderr);
        return STATUS_BAD_INPUT;
    }
    Settings settings;
    settings_init(&settings);
    cJSON *batches = NULL;
    Device *device = NULL;
    Engine *engine = NULL;
    Launch launch = {0};
    Error err = {"the ranks did not start"};
    bool ok = args_override(&settings, argc - 3, argv + 3, &err) &&
              json_read(&batches, argv[1], &err) &&
              launch_open(&launch, &settings, false) == STATUS_DONE &&
              device_open(&device, launch.cluster, &settings.engine.device, &err) &&
              engine_create(&engine, device, &settings.engine,
                            (EngineUse){.samples = true, .trains = true, .cluster = launch.cluster},
                            &err) &&
              run_updates(engine, batches, argv[2], &err);
    int status = ok ? STATUS_DONE : launch_fail(&launch, STATUS_FAILED, &err);
    engine_destroy(engine);
    if (device) device->close(device);
    cJSON_Delete(batches);
    settings_free(&settings);
    return launch_close(&launch, status);
}
