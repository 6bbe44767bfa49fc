#include "tests/counting/meter.h"

#include <algorithm>
#include <map>
#include <vector>

#include "tests/counting/costs.h"
#include "tests/emulator/counts.h"

namespace counting {
namespace {

using emulator::counts;

/* Measured on an H100 by others, in bf16 products and in copying. */
constexpr double CEILING_FLOPS = 798e12, CEILING_BYTES_PER_S = 3.0e12;

Reading readings[N_PHASES];
Phase phase = PHASE_NONE;
bool is_paused = false;
Device unmetered;

/* The emulator keeps no data while it only counts, and attention's cost depends on its indices. */
std::map<const char *, std::vector<char>> &uploads() {
    static std::map<const char *, std::vector<char>> by_address;
    return by_address;
}

void upload(Device *device, void *memory, const void *host, size_t n_bytes) {
    const char *to = static_cast<const char *>(memory), *from = static_cast<const char *>(host);
    uploads()[to].assign(from, from + n_bytes);
    unmetered.upload(device, memory, host, n_bytes);
}

template <typename T> const T *uploaded(const T *memory) {
    if (!memory) return nullptr;
    return reinterpret_cast<const T *>(uploads().at(reinterpret_cast<const char *>(memory)).data());
}

void add(Cost cost) {
    readings[phase].flops += cost.flops;
    readings[phase].bytes += cost.bytes;
    readings[phase].floor_s +=
        std::max(cost.flops / CEILING_FLOPS, cost.bytes / CEILING_BYTES_PER_S);
}

void collect_counts() {
    Reading &reading = readings[phase];
    reading.n_kernels += static_cast<double>(counts.n_kernels);
    reading.n_launches += static_cast<double>(counts.n_launches);
    reading.n_captures += static_cast<double>(counts.n_captures);
    reading.n_waits += static_cast<double>(counts.n_waits);
    reading.n_copied_bytes += static_cast<double>(counts.n_copied_bytes);
    counts = {};
}

void enter(Device *device, Phase next) {
    collect_counts();
    phase = next;
    unmetered.queue.enter(device, next);
}

/* A graph calls no operation, so they run once for their costs alone. */
void replay(Device *device, const GraphKey *key, void (*run)(void *), void *user) {
    emulator::Counts before = counts;
    run(user);
    counts = before;
    is_paused = true;
    unmetered.queue.replay(device, key, run, user);
    is_paused = false;
}

/* Makes an operation first give its arguments, without the device, to `count`. Each lambda has a
 * type of its own, and so statics of its own. */
template <typename Count, typename... Arguments>
void watch(void (*&operation)(Device *, Arguments...), Count count) {
    static auto *const original = operation;
    static const Count counter = count;
    operation = [](Device *device, Arguments... arguments) {
        bool was_paused = is_paused;
        if (!was_paused) counter(arguments...);
        is_paused = true;
        original(device, arguments...);
        is_paused = was_paused;
    };
}

void add_forward(const Projection &p, int n) { add(projection(p.linear, p.lora, n, false)); }
void add_backward(const Projection &p, int n) { add(projection(p.linear, p.lora, n, true)); }

void watch_products(Device *device) {
    watch(device->linear_forward, [](auto, auto, auto, auto residual, const Linear *linear,
                                     const Lora *lora, int n) {
        add(projection(linear, lora, n, false) + moving(residual ? n : 0, linear->weight.n_out));
    });
    watch(device->linear_backward,
          [](auto dx, auto, auto, auto, auto, auto, const Linear *linear, const Lora *lora, int n) {
              Cost cost = projection(linear, lora, n, true);
              if (!dx) cost.flops -= product(n, linear->weight.n_in, linear->weight.n_out).flops;
              add(cost);
          });
    watch(device->normed_linear_forward,
          [](auto, auto, auto, const Norm *norm, const Projection *p, int n) {
              add(moving(n, 2 * norm->width));
              add_forward(*p, n);
          });
    watch(device->mlp_forward, [](auto y, auto, const Mlp *mlp, int n) {
        add(moving(n, 2 * mlp->norm->width));
        add_forward(mlp->gate_up, n);
        if (!y) return;
        add(moving(n, 3 * mlp->down.linear->weight.n_in + mlp->norm->width));
        add_forward(mlp->down, n);
    });
    watch(device->mlp_backward, [](auto, auto, const Mlp *mlp, int n) {
        add_backward(mlp->down, n);
        add(moving(n, 6 * mlp->down.linear->weight.n_in + 6 * mlp->norm->width));
        add_backward(mlp->gate_up, n);
    });
}

void watch_rows(Device *device) {
    watch(device->embedding_forward, [](auto, const Matrix *table, auto, int n, auto) {
        readings[phase].n_passes++;
        add(moving(n, 2 * table->n_in));
    });
    watch(device->rmsnorm_forward,
          [](auto, auto, const Norm *norm, int n) { add(moving(n, 2 * norm->width)); });
    watch(device->rmsnorm_backward,
          [](auto, auto, auto, const Norm *norm, int n) { add(moving(n, 4 * norm->width)); });
    watch(device->swiglu_forward, [](auto, auto, int n, int width) { add(moving(n, 3 * width)); });
    watch(device->swiglu_backward,
          [](auto, auto, auto, int n, int width) { add(moving(n, 5 * width)); });
    watch(device->rope_forward, [](auto, auto, auto, const Rope *rope, int n) {
        add(moving(n, 2 * heads_qkv_width(rope->heads)));
    });
    watch(device->rope_backward, [](auto, auto, auto, const Rope *rope, int n) {
        add(moving(n, (rope->key_weight ? 3 : 2) * heads_qkv_width(rope->heads)));
    });
    watch(device->rope_store, [](auto, auto, auto, auto, const Rope *rope, int n) {
        add(moving(n, 2 * heads_qkv_width(rope->heads)));
    });
    watch(device->kv_store,
          [](auto, auto, auto, Heads heads, int n) { add(moving(n, 2 * heads_kv_width(heads))); });
}

void watch_attention(Device *device) {
    watch(device->tree_attention_forward, [](auto, auto, auto, auto ends, Heads heads, int n) {
        add(attention(heads, n, tree_keys(uploaded(ends), n)));
    });
    watch(device->tree_attention_backward,
          [](auto, auto, auto, auto, auto, auto ends, Heads heads, int n) {
              Cost forward = attention(heads, n, tree_keys(uploaded(ends), n));
              add({2.5 * forward.flops, 2 * forward.bytes}); /* five products for two */
          });
    watch(device->paged_attention, [](auto, auto, auto, const PagedBatch *batch, Heads heads) {
        PagedBatch host = *batch;
        host.query_starts = uploaded(batch->query_starts);
        host.page_starts = uploaded(batch->page_starts);
        host.prefixes = batch->n_decode ? uploaded(batch->prefixes) : nullptr;
        add(attention(heads, batch->n_queries, paged_keys(host)));
    });
}

/* Rows are taken to be free. Logits are fp32, twice the size of their gradients. */
void watch_choices(Device *device) {
    watch(device->head_forward, [](auto, auto, const Matrix *head, const AllowedTokens *rows) {
        add(product(rows->n_rows, head->n_in, rows->n_vocab) + moving(rows->n_rows, rows->n_vocab));
    });
    watch(device->head_backward, [](auto, auto, const Matrix *head, const AllowedTokens *rows) {
        add(product(rows->n_rows, head->n_in, rows->n_vocab));
    });
    watch(device->sample, [](auto, auto, const AllowedTokens *rows, auto, int n_draws) {
        add(moving(n_draws, 2 * rows->n_vocab));
    });
    watch(device->score, [](auto, auto dlogits, auto, const AllowedTokens *rows, auto, auto) {
        add(moving(rows->n_rows, (dlogits ? 3 : 2) * rows->n_vocab));
    });
    watch(device->adamw, [](auto, auto, auto, auto, auto, auto, size_t n) {
        add({0, 7 * sizeof(float) * static_cast<double>(n)});
    });
}

/* A weight's gradient is fp32, and is read and written. */
void watch_weights(Device *device) {
    watch(device->matrix_gradient, [](auto, auto, auto, const Matrix *weight, int n) {
        add(product(n, weight->n_in, weight->n_out) + moving(3 * weight->n_out, weight->n_in));
    });
    watch(device->head_gradient,
          [](auto, auto, auto, const Matrix *head, const AllowedTokens *rows) {
              add(product(rows->n_rows, head->n_in, rows->n_vocab) +
                  moving(3 * rows->n_vocab, head->n_in));
          });
    watch(device->bias_gradient, [](auto, auto, int n, int width) { add(moving(n, width)); });
    watch(device->rmsnorm_gradient, [](auto, auto, auto, const Norm *norm, Strided vectors) {
        add(moving(vectors.n, 2 * vectors.n_vectors * norm->width));
    });
    watch(device->embedding_gradient,
          [](auto, auto, auto, int n, int width) { add(moving(n, 5 * width)); });
    watch(device->matrix_pack,
          [](const Matrix *matrix, auto) { add(moving(3 * matrix->n_out, matrix->n_in)); });
}

} // namespace
} // namespace counting

using namespace counting;

void meter_attach(Device *device) {
    unmetered = *device;
    counts = {};
    device->upload = upload;
    device->queue.enter = enter;
    device->queue.replay = replay;
    watch_products(device);
    watch_rows(device);
    watch_attention(device);
    watch_choices(device);
    watch_weights(device);
}

Reading meter_read(Phase which) {
    collect_counts();
    return readings[which];
}
