/* The prefix cache and the token tree, on random sequences over a few tokens. */
#include "engine/base/rng.h"
#include "engine/base/string_map.h"
#include "engine/inference/prefix_cache.h"
#include "tests/engine/rig.h"

enum { N_PAGES = 24, N_PATHS = 4, MAX_LENGTH = 6, N_EXAMPLES = 40, CAPACITY = 30 };

/* A page is "filled" with a hash of its whole prefix, which a later hit must find there. */
static void cache_hits_hold_the_right_prefix_through_evictions(void **state) {
    (void)state;
    PrefixCache *cache = prefix_cache_create(N_PAGES);
    uint64_t contents[N_PAGES] = {0}, prefixes[N_PATHS] = {0};
    Ids paths[N_PATHS] = {{0}};
    Rng rng = {.key = 2};
    int n_hits = 0, n_misses = 0;
    for (int i = 0; i < 20000; i++) {
        size_t p = rng_below(&rng, N_PATHS);
        if (paths[p].n == MAX_LENGTH) {
            prefix_cache_release(cache, &paths[p], 0);
            prefixes[p] = 0;
        }
        int32_t token = (int32_t)rng_below(&rng, 2);
        prefixes[p] = rng_derive(prefixes[p], (uint64_t)token);
        if (prefix_cache_follow(cache, &paths[p], token)) {
            n_hits++;
            assert_true(contents[VEC_LAST(&paths[p])] == prefixes[p]);
            continue;
        }
        n_misses++;
        for (int page = 0; page < N_PAGES; page++) assert_true(contents[page] != prefixes[p]);
        prefix_cache_add(cache, &paths[p], token);
        contents[VEC_LAST(&paths[p])] = prefixes[p];
    }
    assert_true(n_hits > 5000 && n_misses > 5000);
    for (int p = 0; p < N_PATHS; p++) {
        prefix_cache_release(cache, &paths[p], 0);
        VEC_FREE(&paths[p]);
    }
    assert_int_equal(prefix_cache_room(cache), N_PAGES);
    prefix_cache_destroy(cache);
}

/* The tokens that node `i` attends to. */
static Ids visible_ids(const Forest *forest, int32_t i) {
    Ids ids = {0};
    for (int32_t j = 0; j <= i; j++)
        if (i < forest->ends.items[j]) VEC_PUSH(&ids, forest->ids.items[j]);
    return ids;
}

static void expect_distinct_nodes(const Forest *forest) {
    StringMap seen = {0};
    for (int32_t i = 0; i < (int32_t)forest->ids.n; i++) {
        Ids ids = visible_ids(forest, i);
        assert_int_equal(forest->positions.items[i], ids.n - 1);
        string_map_put(&seen, (const char *)ids.items, ids.n * sizeof(int32_t), 0);
        VEC_FREE(&ids);
    }
    assert_int_equal(seen.n, forest->ids.n);
    string_map_free(&seen);
}

static void expect_target_sees_its_own_sequence(const Tree *tree, size_t t) {
    TargetSource source = tree_target_source(tree, t);
    const LogitRequest *request = &tree->rows.requests.items[t];
    const Ids *response = &source.example->response->ids;
    Ids wanted = {0}, seen = visible_ids(&tree->forest, request->token);
    ids_append(&wanted, source.example->prompt->items, source.example->prompt->n);
    ids_append(&wanted, response->items, source.index);
    assert_int_equal(seen.n, wanted.n);
    assert_memory_equal(seen.items, wanted.items, wanted.n * sizeof(int32_t));
    int32_t choice = tree->targets.items[t].choice;
    assert_int_not_equal(request->n_allowed, 1);
    assert_int_equal(request->n_allowed ? request->allowed[choice] : choice,
                     response->items[source.index]);
    VEC_FREE(&wanted);
    VEC_FREE(&seen);
}

/* Tokens are free, forced or one of two. Returns the number of targets. */
static size_t make_sequence(Ids *prompt, Response *response, Rng *rng) {
    static const int32_t BOTH[] = {5, 6};
    size_t n_targets = 0;
    for (size_t n = 1 + rng_below(rng, MAX_LENGTH); n; n--)
        VEC_PUSH(prompt, BOTH[rng_below(rng, 2)]);
    for (size_t n = 1 + rng_below(rng, 4); n; n--) {
        size_t which = rng_below(rng, 2), n_allowed = rng_below(rng, 3);
        response_add(response, BOTH[which], 0, 0, n_allowed == 1 ? &BOTH[which] : BOTH, n_allowed);
        n_targets += n_allowed != 1;
    }
    return n_targets;
}

static void trees_share_every_prefix_and_lose_no_target(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 30; seed++) {
        Ids prompts[N_EXAMPLES] = {{0}};
        Response responses[N_EXAMPLES] = {0};
        Examples examples = {0};
        Rng rng = {.key = seed};
        size_t n_targets = 0, n_trees = 0;
        for (int i = 0; i < N_EXAMPLES; i++) {
            n_targets += make_sequence(&prompts[i], &responses[i], &rng);
            VEC_PUSH(&examples, (Example){.prompt = &prompts[i], .response = &responses[i]});
        }
        examples_sort(&examples);
        Tree tree = {0};
        for (size_t first = 0; first < examples.n; n_trees++) {
            first += tree_build(&tree, examples.items + first, examples.n - first,
                                (TreeLimits){CAPACITY, 0, SIZE_MAX});
            assert_true(tree.forest.ids.n <= CAPACITY && tree.targets.n <= CAPACITY);
            expect_distinct_nodes(&tree.forest);
            for (size_t t = 0; t < tree.targets.n; t++)
                expect_target_sees_its_own_sequence(&tree, t);
            n_targets -= tree.targets.n;
        }
        assert_true(n_targets == 0 && n_trees > 1);
        tree_free(&tree);
        VEC_FREE(&examples);
        for (int i = 0; i < N_EXAMPLES; i++) {
            VEC_FREE(&prompts[i]);
            response_free(&responses[i]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cache_hits_hold_the_right_prefix_through_evictions),
        cmocka_unit_test(trees_share_every_prefix_and_lose_no_target),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
