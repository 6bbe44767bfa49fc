/* Cases for storing keys and values in pages, and for attending to them. */
#include <string.h>

#include "engine/inference/shared_prefix.h"
#include "tests/kernels/cases.h"
#include "tests/kernels/reference.h"

enum { MAX_LISTED = 8, N_SPARE_PAGES = 9 };

typedef struct {
    Heads heads;
    int keys[MAX_LISTED];    /* of each sequence */
    int queries[MAX_LISTED]; /* likewise; 0 marks a decoding sequence, and those come first */
    int copies;              /* of each listed sequence, if not 1 */
    int shared;              /* leading tokens that all sequences have in the same pages */
    /* Each sequence has as many leading tokens as this in the pages of the one before. */
    int follows[MAX_LISTED]; /* the first copy of a listed sequence */
    int alike;               /* its other copies */
    Optimisations without;
    bool small_tiles;
} Shape;

/* A PagedBatch with its arrays on the host. */
typedef struct {
    PagedBatch batch;
    int32_t *query_starts, *page_starts, *pages;
    int n_distinct;
} Layout;

static int max_int(int a, int b) { return a > b ? a : b; }

/* Numbers the distinct tokens in order; `pages` holds those numbers. */
static Layout lay_out(Rig *rig, const Shape *shape) {
    int copies = max_int(shape->copies, 1), n = 0, n_keys = 0;
    for (int i = 0; i < MAX_LISTED && shape->keys[i]; i++) {
        n += copies;
        n_keys += copies * shape->keys[i];
    }
    Layout layout = {.batch = {.n_sequences = n}, .n_distinct = shape->shared};
    layout.query_starts = rig_host(rig, n + 1, sizeof(int32_t));
    layout.page_starts = rig_host(rig, n + 1, sizeof(int32_t));
    layout.pages = rig_host(rig, n_keys, sizeof(int32_t));
    for (int s = 0; s < n; s++) {
        int keys = shape->keys[s / copies], queries = max_int(shape->queries[s / copies], 1);
        layout.batch.n_decode += shape->queries[s / copies] == 0;
        layout.batch.n_queries += queries;
        layout.batch.max_keys = max_int(layout.batch.max_keys, keys);
        layout.query_starts[s + 1] = layout.query_starts[s] + queries;
        layout.page_starts[s + 1] = layout.page_starts[s] + keys;
        int32_t *pages = layout.pages + layout.page_starts[s];
        int n_followed = s % copies ? shape->alike : shape->follows[s / copies];
        for (int j = 0; j < keys; j++) {
            if (j < n_followed)
                pages[j] = layout.pages[layout.page_starts[s - 1] + j];
            else
                pages[j] = j < shape->shared ? j : layout.n_distinct++;
        }
    }
    return layout;
}

/* Stores random tokens in scrambled pages, and renumbers the layout to match. The spare pages,
 * page 0 among them, stay poisoned. */
static Tensor store_tokens(Rig *rig, Layout *layout, Heads heads) {
    int n = layout->n_distinct + 1, n_pages = n + N_SPARE_PAGES;
    int32_t *pages = rig_permutation(rig, n_pages - 1);
    for (int i = 0; i < n; i++) pages[i]++;
    pages[n - 1] = -1;
    Tensor tokens = tensor_random(rig, AS_ACT, n, heads_qkv_width(heads), 1);
    Tensor kv = tensor_output(rig, AS_ACT, n_pages, heads_kv_width(heads));
    const int32_t *device_pages = rig_indices(rig, pages, n);
    rig->device->kv_store(rig->device, kv.data, tokens.data, device_pages, heads, n);

    for (size_t i = 0; i < tensor_size(kv); i++) kv.want[i] = REAL_UNTOUCHED;
    for (int i = 0; i < n - 1; i++)
        memcpy(tensor_row(kv, pages[i]), tensor_row(tokens, i) + heads_query_width(heads),
               kv.width * sizeof(Real));
    tensor_expect(rig, "kv", kv, EXACT);
    for (int i = 0; i < layout->page_starts[layout->batch.n_sequences]; i++)
        layout->pages[i] = pages[layout->pages[i]];
    return kv;
}

static const SharedPrefix *upload_prefixes(Rig *rig, const Layout *layout, Heads heads) {
    int n = layout->batch.n_decode;
    if (n == 0) return NULL;
    SharedPrefix *prefixes = rig_host(rig, 2 * (size_t)n, sizeof *prefixes);
    shared_prefixes_find(prefixes, layout->page_starts, layout->pages, n, heads);
    return rig_upload(rig, prefixes, 2 * (size_t)n * sizeof *prefixes);
}

static void check_paged_attention(Rig *rig, const void *data) {
    const Shape *shape = data;
    Heads heads = shape->heads;
    rig_switch_off(rig, shape->without);
    rig->device->caps.small_tiles |= shape->small_tiles;
    Layout layout = lay_out(rig, shape);
    PagedBatch batch = layout.batch;
    int n_sequences = batch.n_sequences, n = layout.query_starts[n_sequences];
    rig_reserve(rig, (Workload){.max_tokens = max_int(n, layout.n_distinct + 1),
                                .max_context = batch.max_keys,
                                .max_sequences = n_sequences,
                                .heads = heads});
    Tensor kv = store_tokens(rig, &layout, heads);
    batch.query_starts = rig_indices(rig, layout.query_starts, n_sequences + 1);
    batch.page_starts = rig_indices(rig, layout.page_starts, n_sequences + 1);
    batch.pages = rig_indices(rig, layout.pages, layout.page_starts[n_sequences]);
    batch.prefixes = upload_prefixes(rig, &layout, heads);
    /* Its keys and values differ from those in the pages, and must not be read. */
    Tensor qkv = tensor_random(rig, AS_ACT, n, heads_qkv_width(heads), 1);
    Tensor out = tensor_output(rig, AS_ACT, n, heads_query_width(heads));
    rig->device->paged_attention(rig->device, out.data, qkv.data, kv.data, &batch, heads);

    for (int s = 0; s < n_sequences; s++) {
        int n_keys = layout.page_starts[s + 1] - layout.page_starts[s];
        for (int i = layout.query_starts[s]; i < layout.query_starts[s + 1]; i++) {
            int n_later = layout.query_starts[s + 1] - 1 - i;
            Context context = {heads, kv, layout.pages + layout.page_starts[s], n_keys - n_later};
            reference_attend(tensor_row(out, i), NULL, tensor_row(qkv, i), &context);
        }
    }
    /* Weights are rounded on their way into the tensor cores. That allows 1% of the terms' length,
     * and one key in 2,000 is 2% of it. */
    tensor_expect(rig, "out", out, rounding_error(rig, 1));
}

/* Runs shared at more levels than SharedPrefix has, a twin, a prefix of another, and a stranger. */
#define NESTED                                                                                     \
    .keys = {90, 75, 160, 200, 190, 190, 150, 47}, .follows = {0, 33, 70, 115, 149, 190, 150}

const Case paged_cases[] = {
    CASE(ON_ALL, paged_attention, {1, 1, 64}, .keys = {1}),
    CASE(ON_ALL, paged_attention, {1, 1, 64}, .keys = {70}, .without.split_keys = true),
    CASE(ON_ALL, paged_attention, {6, 2, 64}, .keys = {1, 2, 31, 64, 65, 130}, .shared = 20),
    CASE(ON_ALL, paged_attention, {7, 1, 128}, .keys = {97, 16, 257}, .shared = 9),
    CASE(ON_ALL, paged_attention, {3, 1, 64}, .keys = {2051, 3, 512, 1025}, .shared = 500),
    CASE(ON_ALL, paged_attention, {2, 2, 128}, .keys = {1100}),
    CASE(ON_ALL, paged_attention, {20, 1, 64}, .keys = {70, 5}),
    CASE(ON_ALL, paged_attention, {2, 1, 64}, .keys = {12, 35}, .copies = 35, .shared = 10),
    CASE(ON_ALL, paged_attention, {1, 1, 64}, .keys = {1}, .queries = {1}),
    CASE(ON_ALL, paged_attention, {2, 2, 64}, .keys = {64, 129, 7}, .queries = {64, 129, 7}),
    CASE(ON_ALL, paged_attention, {3, 1, 128}, .keys = {200, 77}, .queries = {70, 3}, .shared = 66),
    CASE(ON_ALL, paged_attention, {7, 1, 64}, .keys = {40, 300, 90, 65, 131},
         .queries = {0, 0, 33, 1, 66}, .shared = 30),
    CASE(ON_ALL, paged_attention, {4, 2, 128}, .keys = {700, 128}, .queries = {0, 17}),
    CASE(ON_ALL, paged_attention, {3, 1, 128}, .keys = {9, 200, 77}, .queries = {0, 70, 22},
         .small_tiles = true),
    CASE(ON_ALL, paged_attention, {1, 1, 128}, .keys = {130}, .queries = {65}, .small_tiles = true,
         .without.pipelining = true),
    CASE(ON_ALL, paged_attention, {36, 2, 64}, .keys = {140}),
    CASE(ON_ALL, paged_attention, {5, 5, 128}, .keys = {120, 70}, .queries = {0, 8}),
    CASE(ON_ALL, paged_attention, {4, 1, 128}, NESTED),
    CASE(ON_ALL, paged_attention, {4, 2, 64}, NESTED, .without.split_keys = true),
    CASE(ON_ALL, paged_attention, {3, 1, 64}, NESTED, .without.shared_prefix = true),
    CASE(ON_ALL, paged_attention, {3, 1, 64}, NESTED,
         .without = {.split_keys = true, .shared_prefix = true}),
    CASE(ON_ALL, paged_attention, {7, 1, 128}, .keys = {120, 101, 150}, .queries = {0, 0, 30},
         .follows = {0, 50}, .without = {.split_keys = true, .pipelining = true}),
    CASE(ON_ALL, paged_attention, {3, 1, 64}, .keys = {900, 101, 150}, .queries = {0, 0, 50},
         .follows = {0, 50}, .without.pipelining = true),
    CASE(ON_ALL, paged_attention, {14, 2, 64}, .keys = {99, 84}, .copies = 5, .shared = 35,
         .alike = 81),
    CASE(ON_ALL, paged_attention, {40, 1, 64}, .keys = {70, 50}, .shared = 40),
    CASE(ON_ALL, paged_attention, {4, 1, 256}, NESTED),
    CASE(ON_ALL, paged_attention, {20, 1, 256}, .keys = {300, 150}, .queries = {0, 37},
         .shared = 9),
    CASE(ON_GPU, paged_attention, {16, 4, 256}, .keys = {900, 333}, .copies = 8, .shared = 200),
    CASE(ON_CPU, paged_attention, {4, 2, 16}, .keys = {19, 40}, .queries = {0, 23}, .shared = 5),
    CASE(ON_CPU, paged_attention, {6, 2, 88}, .keys = {53, 40}, .queries = {0, 23}, .shared = 5),
    CASE(ON_CPU, paged_attention, {61, 1, 8}, .keys = {35, 9}, .queries = {0, 4}),
    CASE(ON_GPU, paged_attention, {32, 8, 128}, .keys = {900, 333}, .copies = 8, .shared = 200),
    CASE(ON_GPU, paged_attention, {32, 8, 128}, .keys = {825, 760}, .copies = 64, .shared = 40,
         .alike = 200),
    CASE(ON_GPU, paged_attention, {14, 2, 64}, .keys = {450, 700}, .copies = 64, .shared = 400),
    CASE(ON_GPU, paged_attention, {28, 4, 128}, .keys = {4600, 750}, .queries = {0, 550},
         .shared = 200),
    {0},
};
