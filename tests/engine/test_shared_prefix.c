/* The shared prefixes of decoding sequences, on random tries and on the batches that training
 * makes. */
#include "engine/base/rng.h"
#include "engine/inference/shared_prefix.h"
#include "tests/engine/rig.h"

enum { MAX_SEQUENCES = 128 };

typedef struct {
    int n;
    int32_t starts[MAX_SEQUENCES + 1];
    Ids pages;
    SharedPrefix prefixes[2 * MAX_SEQUENCES];
} Trie;

static int length_of(const Trie *trie, int s) { return trie->starts[s + 1] - trie->starts[s]; }

/* Adds a sequence with the first `n_common` pages of `parent`, then `n_new` that no other has. */
static void add_sequence(Trie *trie, int parent, int n_common, int n_new) {
    for (int i = 0; i < n_common + n_new; i++) {
        int32_t page = i < n_common ? trie->pages.items[trie->starts[parent] + i]
                                    : (int32_t)(trie->pages.n * 7919 % 1000003);
        VEC_PUSH(&trie->pages, page);
    }
    trie->starts[++trie->n] = (int32_t)trie->pages.n;
}

static void expect_runs_spell_sequence(const Trie *trie, int s) {
    const SharedPrefix *runs[SHARED_PREFIX_LEVELS] = {0}, *own = &trie->prefixes[s];
    for (const SharedPrefix *prefix = trie->prefixes; prefix < trie->prefixes + 2 * trie->n;
         prefix++)
        for (int m = 0; m < prefix->n_members; m++) {
            if (prefix->members[m] != s) continue;
            assert_true(prefix->level >= 0 && prefix->level <= own->level &&
                        prefix->level < SHARED_PREFIX_LEVELS && !runs[prefix->level]);
            runs[prefix->level] = prefix;
        }
    assert_true(own->n_members == 1 && runs[own->level] == own);
    int n_keys = 0;
    for (int level = 0; level < SHARED_PREFIX_LEVELS && runs[level]; level++) {
        const SharedPrefix *run = runs[level];
        assert_true(run->n_keys > 0 && n_keys + run->n_keys <= length_of(trie, s));
        assert_memory_equal(trie->pages.items + run->first_page,
                            trie->pages.items + trie->starts[s] + n_keys,
                            (size_t)run->n_keys * sizeof(int32_t));
        n_keys += run->n_keys;
    }
    assert_int_equal(n_keys, length_of(trie, s));
}

/* Finds the prefixes, checks all that SharedPrefix promises of them, and returns how many keys they
 * read.
 */
static int count_keys_read(Trie *trie, int group) {
    memset(trie->prefixes, 0xff, sizeof trie->prefixes);
    shared_prefixes_find(trie->prefixes, trie->starts, trie->pages.items, trie->n,
                         (Heads){2 * group, 2, 64});
    int n_keys = 0;
    for (int b = 0; b < 2 * trie->n; b++) {
        const SharedPrefix *prefix = &trie->prefixes[b];
        if (prefix->n_members == 0) continue;
        n_keys += prefix->n_keys;
        if (b < trie->n) continue;
        assert_in_range(prefix->n_members, 2, MIN(SHARED_PREFIX_MEMBERS, WARP_QUERIES(64) / group));
        assert_true(prefix->n_keys >= SHARED_PREFIX_LEAST_SHARED);
    }
    for (int s = 0; s < trie->n; s++) expect_runs_spell_sequence(trie, s);
    return n_keys;
}

static void shared_prefixes_cover_every_sequence_of_a_random_trie(void **state) {
    (void)state;
    static const int GROUPS[] = {1, 3, 4, 7, 16, 40};
    int n_at_level[SHARED_PREFIX_LEVELS] = {0};
    Rng rng = {.key = 5};
    for (int round = 0; round < 600; round++) {
        Trie trie = {0};
        add_sequence(&trie, 0, 0, 1 + (int)rng_below(&rng, 200));
        for (size_t more = rng_below(&rng, 40); more > 0; more--) {
            int parent = (int)rng_below(&rng, (size_t)trie.n), length = length_of(&trie, parent);
            int n_common = rng_below(&rng, 4) ? (int)rng_below(&rng, (size_t)length) : length;
            int n_new = rng_below(&rng, 4) ? (int)rng_below(&rng, 200) : 0;
            add_sequence(&trie, parent, n_common, n_common ? n_new : n_new + 1);
        }
        count_keys_read(&trie, GROUPS[rng_below(&rng, COUNT_OF(GROUPS))]);
        for (int s = 0; s < trie.n; s++) n_at_level[trie.prefixes[s].level]++;
        VEC_FREE(&trie.pages);
    }
    for (int level = 0; level < SHARED_PREFIX_LEVELS; level++) assert_true(n_at_level[level] > 100);
}

/* The groups are interleaved in the batch, and all have one system prompt. */
static void a_group_reads_its_prefix_once_for_each_tile_that_it_fills(void **state) {
    (void)state;
    enum { N_GROUPS = 16, SYSTEM = 50, PREFIX = 200, LENGTH = 825 };
    Trie trie = {0};
    for (int s = 0; s < MAX_SEQUENCES; s++) {
        int n_common = s == 0 ? 0 : s < N_GROUPS ? SYSTEM : PREFIX;
        add_sequence(&trie, s < N_GROUPS ? 0 : s % N_GROUPS, n_common, LENGTH - n_common);
    }
    int n_own = MAX_SEQUENCES * (LENGTH - PREFIX);
    assert_int_equal(count_keys_read(&trie, 3), n_own + N_GROUPS * PREFIX);
    assert_int_equal(count_keys_read(&trie, 4), n_own + N_GROUPS * PREFIX);
    assert_int_equal(count_keys_read(&trie, 7), n_own + 2 * N_GROUPS * PREFIX);
    VEC_FREE(&trie.pages);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shared_prefixes_cover_every_sequence_of_a_random_trie),
        cmocka_unit_test(a_group_reads_its_prefix_once_for_each_tile_that_it_fills),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
