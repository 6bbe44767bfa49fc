#include "engine/learn/minibatch.h"

#include "engine/base/rng.h"

typedef struct {
    Minibatches *out;
    const Prompter *prompter;
    bool without_memory;
} Splitter;

static size_t count_turns(const Group *group) {
    size_t n_turns = 0;
    for (int e = 0; e < group->n_episodes; e++)
        if (episode_counts(&group->episodes[e])) n_turns += group->episodes[e].turns.n;
    return n_turns;
}

static bool add_turn(const Splitter *splitter, Examples *batch, const Episode *episode,
                     size_t index, Error *err) {
    const Turn *turn = &episode->turns.items[index];
    Example example = {
        .prompt = &turn->prompt, .response = &turn->sampled, .advantage = turn->advantage};
    if (splitter->without_memory && turn->memory) {
        Ids *prompt = NEW(Ids);
        VEC_PUSH(&splitter->out->prompts, prompt);
        int n_dropped = 0;
        if (!prompt_render(splitter->prompter, prompt, &n_dropped, episode, index, false, err))
            return false;
        example.prompt = prompt;
        example.off_policy = true;
    }
    VEC_PUSH(batch, example);
    return true;
}

static bool split_group(const Splitter *splitter, const Group *group, Error *err) {
    int32_t *order = NEW_ARRAY(int32_t, group->n_episodes);
    rng_permutation(&(Rng){.key = rng_derive_text(group->key, "order")}, order,
                    (size_t)group->n_episodes);
    size_t n_turns = count_turns(group), n_batches = splitter->out->batches.n, n_placed = 0;
    bool ok = true;
    for (int e = 0; n_turns && e < group->n_episodes; e++) {
        const Episode *episode = &group->episodes[order[e]];
        for (size_t t = 0; ok && episode_counts(episode) && t < episode->turns.n; t++) {
            Examples *batch = &splitter->out->batches.items[n_placed++ * n_batches / n_turns];
            ok = add_turn(splitter, batch, episode, t, err);
        }
    }
    free(order);
    return ok;
}

bool minibatches_split(Minibatches *out, Cluster *cluster, const Groups *groups, size_t size,
                       const Prompter *prompter, bool without_memory, Error *err) {
    size_t n_turns = 0;
    for (size_t g = 0; g < groups->n; g++) n_turns += count_turns(&groups->items[g]);
    cluster_add_counts(cluster, &n_turns, 1);
    while (out->batches.n * size < n_turns) VEC_PUSH(&out->batches, (Examples){0});
    Splitter splitter = {out, prompter, without_memory};
    for (size_t g = 0; g < groups->n; g++)
        if (!split_group(&splitter, &groups->items[g], err)) return false;
    return true;
}

void minibatches_free(Minibatches *minibatches) {
    for (size_t m = 0; m < minibatches->batches.n; m++) VEC_FREE(&minibatches->batches.items[m]);
    for (size_t i = 0; i < minibatches->prompts.n; i++) {
        VEC_FREE(minibatches->prompts.items[i]);
        free(minibatches->prompts.items[i]);
    }
    VEC_FREE(&minibatches->batches);
    VEC_FREE(&minibatches->prompts);
}
