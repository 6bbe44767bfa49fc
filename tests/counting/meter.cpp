#include "tests/counting/meter.h"

#include <algorithm>
#include <map>
#include <vector>

#include "tests/counting/costs.h"
#include "tests/emulator/block.h"
#include "tests/emulator/counts.h"

namespace counting {
namespace {

using emulator::counts;

/* Measured on an H100 by others, in bf16 products and in copying. */
constexpr double CEILING_FLOPS = 798e12, CEILING_BYTES_PER_S = 3.0e12;

Reading readings[N_PHASES];
Phase phase = PHASE_NONE;
size_t n_charged; /* kernels, since the counts were last collected */
bool is_paused = false;
Device unmetered;
const Device *gpu;

/* The emulator keeps no data while it only counts, and some costs depend on indices. */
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

Recurrence on_host(const Recurrence *recurrence) {
    Recurrence host = *recurrence;
    host.chunks = uploaded(recurrence->chunks);
    return host;
}

void add(Cost cost) {
    readings[phase].flops += cost.flops;
    readings[phase].bytes += cost.bytes;
    readings[phase].floor_s +=
        std::max(cost.flops / CEILING_FLOPS, cost.bytes / CEILING_BYTES_PER_S);
}

void collect_counts() {
    if (n_charged != counts.n_kernels)
        emulator::fault("the phase \"%s\" ran %zu kernels, but tests/counting has costs for %zu",
                        phase_name(phase), counts.n_kernels, n_charged);
    Reading &reading = readings[phase];
    reading.n_kernels += static_cast<double>(counts.n_kernels);
    reading.n_launches += static_cast<double>(counts.n_launches);
    reading.n_captures += static_cast<double>(counts.n_captures);
    reading.n_waits += static_cast<double>(counts.n_waits);
    reading.n_copied_bytes += static_cast<double>(counts.n_copied_bytes);
    counts = {};
    n_charged = 0;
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
 * type of its own, and so statics of its own. An operation that calls another leaves that one to
 * count for itself. */
template <typename Count, typename... Arguments>
void watch(void (*&operation)(Device *, Arguments...), Count count) {
    static auto *const original = operation;
    static const Count counter = count;
    operation = [](Device *device, Arguments... arguments) {
        if (!is_paused) counter(arguments...);
        original(device, arguments...);
    };
}

void watch_products(Device *device) {
    watch(device->linear_forward,
          [](auto y, auto, auto, auto residual, const Linear *linear, const Lora *lora, int n) {
              linear_forward(gpu, linear, lora, y, residual, n);
          });
    watch(device->linear_backward,
          [](auto dx, auto, auto, auto, auto, auto, auto, const Lora *lora, int n) {
              if (!lora) return;
              shrink_backward(gpu, lora, n);
              finish_backward(lora, dx, n);
          });
    watch(device->normed_linear_forward,
          [](auto, auto, auto, const Norm *norm, const Projection *projection, int n) {
              shrink_normed(gpu, projection->lora, n, norm->width);
              finish_forward(projection->linear, projection->lora, false, n);
          });
    watch(device->mlp_forward,
          [](auto y, auto x, const Mlp *mlp, int n) { mlp_forward(gpu, mlp, y, x, n); });
    watch(device->mlp_backward,
          [](auto, auto, const Mlp *mlp, int n) { mlp_backward(gpu, mlp, n); });
}

void watch_rows(Device *device) {
    watch(device->zero, [](auto, size_t n_bytes) { add({0, static_cast<double>(n_bytes)}); });
    watch(device->embedding_forward, [](auto, const Matrix *table, auto, int n, auto) {
        readings[phase].n_passes++;
        charge(moving(n, 2 * table->n_in));
    });
    watch(device->gather_forward,
          [](auto, auto, auto, int n, int width) { charge(moving(n, 2 * width)); });
    watch(device->gather_backward,
          [](auto, auto, auto, int n, int width) { charge(moving(n, 3 * width)); });
    watch(device->rmsnorm_forward,
          [](auto, auto, const Norm *norm, int n) { charge(moving(n, 2 * norm->width)); });
    watch(device->rmsnorm_backward,
          [](auto, auto, auto, const Norm *norm, int n) { charge(moving(n, 4 * norm->width)); });
    watch(device->swiglu_forward,
          [](auto, auto, int n, int width) { charge(moving(n, 3 * width)); });
    watch(device->swiglu_backward,
          [](auto, auto, auto, int n, int width) { charge(moving(n, 5 * width)); });
}

/* Of the queries and keys. */
int turning_width(Heads heads) { return heads_query_width(heads) + heads_kv_width(heads) / 2; }

/* Its launches depend on the size of the workspace, and its work does not. */
void tree_attention_backward(Device *device, Act *dqkv, const Act *dout, const Act *out,
                             const float *lse, const Act *qkv, const int32_t *ends, Heads heads,
                             int n) {
    size_t n_uncharged = counts.n_kernels - n_charged;
    tree_backward(uploaded(ends), heads, n);
    unmetered.tree_attention_backward(device, dqkv, dout, out, lse, qkv, ends, heads, n);
    n_charged = counts.n_kernels - n_uncharged;
}

void watch_attention(Device *device) {
    watch(device->rope_forward, [](auto out, auto qkv, auto, const Rope *rope, int n) {
        charge(moving(n, 2 * (out == qkv ? turning_width : heads_qkv_width)(rope->heads)));
    });
    watch(device->rope_backward, [](auto, auto, auto, const Rope *rope, int n) {
        charge(moving(n, (rope->key_weight ? 3 : 2) * turning_width(rope->heads)));
    });
    watch(device->rope_store, [](auto, auto, auto, auto, const Rope *rope, int n) {
        charge(moving(n, 2 * heads_qkv_width(rope->heads)));
    });
    watch(device->kv_store, [](auto, auto, auto, Heads heads, int n) {
        charge(moving(n, 2 * heads_kv_width(heads)));
    });
    watch(device->tree_attention_forward, [](auto, auto, auto, auto ends, Heads heads, int n) {
        tree_forward(uploaded(ends), heads, n);
    });
    device->tree_attention_backward = tree_attention_backward;
    watch(device->paged_attention, [](auto, auto, auto, const PagedBatch *batch, Heads heads) {
        PagedBatch host = *batch;
        host.query_starts = uploaded(batch->query_starts);
        host.page_starts = uploaded(batch->page_starts);
        host.prefixes = batch->n_decode ? uploaded(batch->prefixes) : nullptr;
        if (batch->n_decode) decode(gpu, host, heads);
        if (batch->n_sequences > batch->n_decode) prefill(host, heads);
    });
    watch(device->move_query_gates, [](auto, auto, auto, Heads heads, int n, auto) {
        charge(moving(n, 2 * (heads_qkv_width(heads) + heads_query_width(heads))));
    });
    watch(device->sigmoid_gate_forward,
          [](auto, auto, auto, int n, int width) { charge(moving(n, 3 * width)); });
    watch(device->sigmoid_gate_backward,
          [](auto, auto, auto, auto, auto, int n, int width) { charge(moving(n, 5 * width)); });
}

void watch_delta_net(Device *device) {
    watch(device->delta_conv_forward,
          [](auto, auto tails, auto, const DeltaNet *net, const Recurrence *walks) {
              int width = delta_qkv_width(net->heads), n_tails = CONV_HISTORY * walks->n_walks;
              charge(moving(2 * walks->n_tokens + (tails ? n_tails : 0), width));
              if (tails) charge(moving(2 * n_tails, width));
          });
    watch(device->delta_conv_backward,
          [](auto, auto, auto, const DeltaNet *net, const Recurrence *walks) {
              int n = walks->n_tokens, width = delta_qkv_width(net->heads);
              charge(moving(n, 3 * width));
              charge(moving(n, (net->dtaps ? 3 : 2) * width));
              if (net->dtaps) add_parts(n, CONV_TAPS * width);
          });
    watch(device->delta_rule_forward,
          [](auto, auto, auto, auto, const DeltaNet *net, const Recurrence *walks) {
              delta_rule_forward(net->heads, on_host(walks));
          });
    watch(device->delta_rule_backward,
          [](auto, auto, auto, auto, auto, auto, const DeltaNet *net, const Recurrence *walks) {
              delta_rule_backward(net, on_host(walks));
          });
    watch(device->gated_norm_forward, [](auto, auto, auto, const DeltaNet *net, int n) {
        charge(moving(n, 3 * delta_value_width(net->heads)));
    });
    watch(device->gated_norm_backward, [](auto, auto, auto, auto, const DeltaNet *net, int n) {
        charge(moving(n, 5 * delta_value_width(net->heads)));
        if (net->dnorm) add_parts(n, delta_value_width(net->heads));
    });
}

/* Only free rows have costs, and their products are cuBLAS's. Logits are fp32, twice the size of
 * their gradients. */
void watch_choices(Device *device) {
    watch(device->sample, [](auto, auto, const AllowedTokens *rows, auto, int n_draws) {
        charge(moving(n_draws, 2 * rows->n_vocab));
    });
    watch(device->top_logprobs, [](auto, auto, const AllowedTokens *rows, auto, int n_requests) {
        charge(moving(n_requests, 2 * rows->n_vocab));
    });
    watch(device->score, [](auto, auto dlogits, auto, const AllowedTokens *rows, auto, auto) {
        charge(moving(rows->n_rows, (dlogits ? 3 : 2) * rows->n_vocab));
    });
    watch(device->queue.feed, [](auto, auto, int n) { charge(moving(n, 4)); });
    watch(device->advantages, [](auto, auto, auto, auto) { charge({}); });
}

/* Parameters, their gradients and their moments are fp32. */
void watch_weights(Device *device) {
    watch(device->bias_gradient, [](auto, auto, int n, int width) { column_sums(n, width, 1); });
    watch(device->rmsnorm_gradient, [](auto, auto, auto, const Norm *norm, Strided vectors) {
        charge(moving(vectors.n * vectors.n_vectors, norm->width));
        column_sums(vectors.n * vectors.n_vectors, norm->width, 2);
    });
    watch(device->embedding_gradient,
          [](auto, auto, auto, int n, int width) { charge(moving(n, 5 * width)); });
    watch(device->grad_norm, [](auto, auto, size_t n) {
        charge(moving(2, n));
        charge({});
    });
    watch(device->adamw,
          [](auto, auto, auto, auto, auto, auto, size_t n) { charge(moving(2 * 7, n)); });
    watch(device->floats_shift, [](auto, auto, auto, size_t n) { charge(moving(2 * 2, n)); });
    watch(device->matrix_pack,
          [](const Matrix *matrix, auto) { charge(moving(3 * matrix->n_out, matrix->n_in)); });
    watch(device->lora_pack, [](const Lora *lora) {
        charge(moving(2, factor_elements(lora)) + moving(1, packed_elements(lora)));
    });
}

} // namespace

void charge(Cost cost) {
    if (is_paused) return;
    n_charged++;
    add(cost);
}

} // namespace counting

using namespace counting;

void meter_attach(Device *device) {
    unmetered = *device;
    gpu = device;
    counts = {};
    emulator::on_product = [](double flops, double bytes) { charge({flops, bytes}); };
    device->upload = upload;
    device->queue.enter = enter;
    device->queue.replay = replay;
    watch_products(device);
    watch_rows(device);
    watch_attention(device);
    watch_delta_net(device);
    watch_choices(device);
    watch_weights(device);
}

Reading meter_read(Phase which) {
    collect_counts();
    return readings[which];
}
