#include "engine/learn/balance.h"

#include "engine/base/packing.h"

typedef struct ReceivedTokens {
    Ids prompt, sampled_prompt;
    Response response;
} ReceivedTokens;

/* The ranks run one program, so the struct goes as it is, and its pointers are replaced. */
static void pack_example(Text *out, const Example *example) {
    const Response *response = example->response;
    pack_array(out, example, 1, sizeof *example);
    PACK_VEC(out, example->prompt);
    if (example->sampled_prompt) PACK_VEC(out, example->sampled_prompt);
    PACK_VEC(out, &response->ids);
    PACK_VEC(out, &response->logprobs);
    PACK_VEC(out, &response->versions);
    PACK_VEC(out, &response->allowed);
    PACK_VEC(out, &response->allowed_ends);
    PACK_VEC(out, &response->teacher);
    PACK_VEC(out, &response->teacher_ends);
}

static Example unpack_example(Unpacker *in, ReceivedTokens *tokens) {
    Response *response = &tokens->response;
    AUTO_FREE Example *example = unpack_array(in, &(size_t){0}, sizeof *example);
    UNPACK_VEC(in, &tokens->prompt);
    if (example->sampled_prompt) {
        UNPACK_VEC(in, &tokens->sampled_prompt);
        example->sampled_prompt = &tokens->sampled_prompt;
    }
    UNPACK_VEC(in, &response->ids);
    UNPACK_VEC(in, &response->logprobs);
    UNPACK_VEC(in, &response->versions);
    UNPACK_VEC(in, &response->allowed);
    UNPACK_VEC(in, &response->allowed_ends);
    UNPACK_VEC(in, &response->teacher);
    UNPACK_VEC(in, &response->teacher_ends);
    example->prompt = &tokens->prompt;
    example->response = response;
    return *example;
}

/* Packs the last of the sorted examples for a rank that has room for `quota` nodes. That rank also
 * computes the prefix that they share with those that stay, so the cut goes where neither rank is
 * left far above the mean. Returns the nodes that this rank saves. */
static int64_t shed(Text *out, Examples *examples, int64_t quota) {
    size_t cut = examples->n;
    int64_t least_excess = quota, saved = 0;
    for (int64_t i = (int64_t)examples->n - 1, n_nodes = 0; i >= 0 && n_nodes < quota; i--) {
        NodeCounts counts = examples_count_at(examples, (size_t)i);
        n_nodes += (int64_t)counts.own;
        int64_t excess = MAX(quota - n_nodes, n_nodes + (int64_t)counts.shared - quota);
        if (excess >= least_excess) continue;
        least_excess = excess;
        saved = n_nodes;
        cut = (size_t)i;
    }
    for (size_t i = cut; i < examples->n; i++) pack_example(out, &examples->items[i]);
    examples->n = cut;
    return saved;
}

/* Every rank works out the same quotas: the ranks above the mean fill those below it, in order. */
static void shed_surplus(Text *messages, Examples *examples, int64_t *surplus, int n_ranks,
                         int rank) {
    int64_t owed = 0; /* what this rank has been due to shed so far, less what it has */
    for (int from = 0, to = 0; from <= rank && to < n_ranks;) {
        int64_t quota = MIN(surplus[from], -surplus[to]);
        if (quota > 0) {
            surplus[from] -= quota;
            surplus[to] += quota;
            if (from == rank) owed += quota - shed(&messages[to], examples, quota + MIN(owed, 0));
        }
        if (surplus[from] <= 0)
            from++;
        else
            to++;
    }
}

void balance_examples(const Learner *learner, Examples *examples, Received *received) {
    Cluster *cluster = learner->cluster;
    if (!cluster) return;
    examples_sort(examples);
    AUTO_FREE Examples computed = {0};
    size_t n_idle = 0;
    for (size_t i = 0; i < examples->n; i++)
        if (update_computes(learner->options, &examples->items[i]))
            VEC_PUSH(&computed, examples->items[i]);
        else
            examples->items[n_idle++] = examples->items[i];
    examples->n = n_idle;

    int n_ranks = cluster_size(cluster);
    int64_t load = (int64_t)examples_count_nodes(&computed), total = 0;
    AUTO_FREE int64_t *surplus = cluster_all_gather(cluster, &load, 1, sizeof load, NULL);
    for (int r = 0; r < n_ranks; r++) total += surplus[r];
    for (int r = 0; r < n_ranks; r++) surplus[r] -= (total + n_ranks - 1) / n_ranks;
    AUTO_FREE Text *messages = NEW_ARRAY(Text, n_ranks);
    shed_surplus(messages, &computed, surplus, n_ranks, cluster_rank(cluster));
    AUTO_FREE Text arrived = cluster_all_to_all(cluster, messages);
    for (int r = 0; r < n_ranks; r++) VEC_FREE(&messages[r]);

    for (size_t i = 0; i < computed.n; i++) VEC_PUSH(examples, computed.items[i]);
    for (Unpacker in = unpacker_make(&arrived); in.n_left;) {
        VEC_PUSH(received, NEW(ReceivedTokens));
        VEC_PUSH(examples, unpack_example(&in, VEC_LAST(received)));
    }
}

void received_free(Received *received) {
    for (size_t i = 0; i < received->n; i++) {
        AUTO_FREE ReceivedTokens *tokens = received->items[i];
        VEC_FREE(&tokens->prompt);
        VEC_FREE(&tokens->sampled_prompt);
        response_free(&tokens->response);
    }
    VEC_FREE(received);
}
