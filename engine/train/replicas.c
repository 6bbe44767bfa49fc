#include "engine/train/replicas.h"

#include <zlib.h>

#include "engine/base/rng.h"
#include "engine/run/checkpoint.h"

bool replicas_check_settings(Cluster *cluster, Config config, Error *err) {
    if (!cluster) return true;
    AUTO_JSON cJSON *own = config_to_json(config);
    AUTO_FREE Text line = {0};
    if (cluster_rank(cluster) == 0) json_add_line(&line, own);
    cluster_broadcast_text(cluster, &line);
    AUTO_JSON cJSON *of_first = cJSON_ParseWithLength(line.items, line.n);
    Config first = config_create_defaults(config);
    bool ok = config_apply(first, of_first, err);
    AUTO(strings_free) Strings keys = config_differences(config, first);
    for (size_t i = 0; ok && i < keys.n; i++)
        ok = (config_traits(config, keys.items[i]) & KEY_PER_RANK) ||
             error_set(err, "%s differs from rank 0's", keys.items[i]);
    config_destroy(first);
    return ok;
}

static bool check_digest(Cluster *cluster, uint64_t digest, const char *what, Error *err) {
    size_t n_ranks = 0, rank = 1;
    AUTO_FREE uint64_t *all = cluster_all_gather(cluster, &digest, 1, sizeof digest, &n_ranks);
    while (rank < n_ranks && all[rank] == all[0]) rank++;
    return rank == n_ranks || error_set(err, "ranks 0 and %zu have different %s", rank, what);
}

static uint64_t digest_strings(uint64_t digest, const Strings *strings) {
    for (size_t i = 0; i < strings->n; i++) digest = rng_derive_text(digest, strings->items[i]);
    return digest;
}

bool replicas_check_tasks(const RolloutContext *context, Error *err) {
    if (!context->cluster) return true;
    uint64_t digest =
        digest_strings(digest_strings(0, &context->train_tasks), &context->validation_tasks);
    return check_digest(context->cluster, digest, "tasks: is env.data the same on every node?",
                        err);
}

static uint64_t digest_adapter(const Adapter *adapter, const float *params) {
    AUTO_FREE float *own = params ? NULL : adapter_download(adapter, adapter->params);
    return crc32_z(0, (const Bytef *)(own ? own : params),
                   adapter->parameters.n_values * sizeof *params);
}

/* Tuned weights are the same on all ranks since they are gathered, so one norm stands for all. */
static uint64_t digest_policy(const Policy *policy, const float *params) {
    const Decoder *decoder = policy->decoder;
    if (policy->adapter)
        return rng_derive(digest_adapter(policy->adapter, params), decoder->fingerprint);
    size_t n_bytes = (size_t)decoder->final_norm.width * sizeof(float);
    AUTO_FREE void *norm = alloc_zeroed(n_bytes, 1);
    decoder->device->download(decoder->device, norm, decoder->final_norm.weight, n_bytes);
    return rng_derive_bytes(decoder->fingerprint, norm, n_bytes);
}

/* Memories that began equal stay so while their changes are equal. */
static uint64_t digest_memory(const Memory *memory) {
    AUTO_JSON cJSON *whole = memory->changes ? NULL : memory->save(memory);
    AUTO_FREE char *text = json_print(whole ? whole : memory->changes, false);
    return rng_derive_text(0, text);
}

bool replicas_check_state(const RolloutContext *context, const float *params, Error *err) {
    Cluster *cluster = context->cluster;
    return !cluster || (check_digest(cluster, digest_policy(&context->engine->policy, params),
                                     "models or adapters", err) &&
                        (!context->memory ||
                         check_digest(cluster, digest_memory(context->memory), "memories", err)));
}
