/* Sorted by their pages, sequences are the leaves of a trie, in order. That row is cut into
 * sets small enough for one SharedPrefix, and the forks of the trie of each set end its runs. */
#include "engine/inference/shared_prefix.h"

#include "engine/base/alloc.h"

typedef struct {
    const int32_t *pages;
    int32_t sequence, first_page;
    int n_sharable; /* all its pages but the last, so that its own run is never empty */
    int n_common;   /* of those, with the leaf before */
    int set_start;  /* if a set ends with this leaf, */
    int64_t saving; /* and the keys that it and the earlier sets then need not read */
} Leaf;

static int count_common(const Leaf *a, const Leaf *b) {
    int least = 0, most = MIN(a->n_sharable, b->n_sharable);
    while (least < most) {
        int middle = (least + most) / 2;
        if (a->pages[middle] == b->pages[middle])
            least = middle + 1;
        else
            most = middle;
    }
    return least;
}

static int32_t page_at(const Leaf *leaf, int place) {
    return place < leaf->n_sharable ? leaf->pages[place] : -1;
}

static int compare_leaves(const void *left, const void *right) {
    const Leaf *a = left, *b = right;
    int fork = count_common(a, b), order = page_at(a, fork) - page_at(b, fork);
    return order ? order : a->sequence - b->sequence;
}

/* A set saves the pages that each member has in common with the one before. This finds the cuts
 * that save most, by dynamic programming. */
static void choose_sets(Leaf *leaves, int n, int most_members) {
    for (int last = 0; last < n; last++) {
        int64_t within = 0;
        leaves[last].saving = -1;
        for (int first = last; first >= 0 && last - first < most_members; first--) {
            int64_t saving = within + (first ? leaves[first - 1].saving : 0);
            if (saving > leaves[last].saving) {
                leaves[last].saving = saving;
                leaves[last].set_start = first;
            }
            within += leaves[first].n_common;
        }
    }
}

static SharedPrefix make_prefix(const Leaf *members, int n, int level, int first_key, int end_key) {
    SharedPrefix prefix = {members->first_page + first_key, end_key - first_key, level, n, {0}};
    for (int i = 0; i < n; i++) prefix.members[i] = members[i].sequence;
    return prefix;
}

typedef struct {
    SharedPrefix *own, *next_shared;
} PrefixWriter;

/* Covers the keys of n sequences, after the `n_covered` that are in runs below `level`. */
static void cover(PrefixWriter *out, const Leaf *leaves, int n, int level, int n_covered) {
    if (n == 1) {
        out->own[leaves->sequence] =
            make_prefix(leaves, 1, level, n_covered, leaves->n_sharable + 1);
        return;
    }
    int fork = leaves[1].n_common;
    for (int i = 2; i < n; i++) fork = MIN(fork, leaves[i].n_common);
    if (fork - n_covered >= SHARED_PREFIX_LEAST_SHARED && level + 1 < SHARED_PREFIX_LEVELS) {
        *out->next_shared++ = make_prefix(leaves, n, level++, n_covered, fork);
        n_covered = fork;
    }
    for (int first = 0, end = 1; end <= n; end++) {
        if (end < n && leaves[end].n_common > fork) continue;
        cover(out, leaves + first, end - first, level, n_covered);
        first = end;
    }
}

void shared_prefixes_find(SharedPrefix *prefixes, const int32_t *page_starts, const int32_t *pages,
                          int n, Heads heads) {
    AUTO_FREE Leaf *leaves = NEW_ARRAY(Leaf, n);
    for (int s = 0; s < n; s++)
        leaves[s] = (Leaf){.pages = pages + page_starts[s],
                           .sequence = s,
                           .first_page = page_starts[s],
                           .n_sharable = page_starts[s + 1] - page_starts[s] - 1};
    qsort(leaves, (size_t)n, sizeof *leaves, compare_leaves);
    for (int i = 1; i < n; i++) leaves[i].n_common = count_common(&leaves[i - 1], &leaves[i]);
    int n_fitting = WARP_QUERIES(heads.dim) / (heads.n_query / heads.n_kv);
    choose_sets(leaves, n, MAX(1, MIN(n_fitting, SHARED_PREFIX_MEMBERS)));

    PrefixWriter out = {prefixes, prefixes + n};
    memset(out.next_shared, 0, (size_t)n * sizeof *prefixes);
    for (int end = n, first; end > 0; end = first) {
        first = leaves[end - 1].set_start;
        cover(&out, leaves + first, end - first, 0, 0);
    }
}
