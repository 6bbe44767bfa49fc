#include "tools/twinroll/bench/cost.h"

double cost_count_pairs(int first, int end) { return (first + 1.0 + end) * (end - first) / 2; }

double cost_attention_flops(Heads heads, double n_pairs) {
    return 4 * n_pairs * heads_query_width(heads);
}

static double count_product_flops(const DecoderShape *shape, Load load) {
    double n_weights = 0;
    for (const LinearShape *linear_id = shape->linears; linear_id < shape->linears + N_LINEARS;
         linear_id++)
        n_weights += (double)linear_id->n_in * linear_shape_n_out(linear_id);
    return 2 * (load.n_tokens * n_weights * shape->n_layers +
                load.n_scored * shape->n_vocab * shape->d_model);
}

double cost_forward_flops(const Decoder *decoder, const Adapter *adapter, Load load) {
    const DecoderShape *shape = &decoder->shape;
    return count_product_flops(shape, load) +
           shape->n_layers * cost_attention_flops(shape->heads, load.n_pairs) +
           (adapter ? 2 * load.n_tokens * (double)adapter->n_params : 0);
}

/* Going back, frozen weights need one product and the adapter's two. */
double cost_training_flops(const Adapter *adapter, Load load) {
    const DecoderShape *shape = &adapter->decoder->shape;
    return cost_forward_flops(adapter->decoder, adapter, load) + count_product_flops(shape, load) +
           ATTENTION_BACKWARD_FACTOR * shape->n_layers *
               cost_attention_flops(shape->heads, load.n_pairs) +
           4 * load.n_tokens * (double)adapter->n_params;
}

double cost_weight_bytes(const Adapter *adapter) {
    const Decoder *decoder = adapter->decoder;
    Device *device = decoder->device;
    size_t n_bytes =
        device->matrix_bytes(device, &decoder->head) + adapter->n_params * device->act_bytes;
    for (int layer = 0; layer < decoder->shape.n_layers; layer++)
        for (int linear_id = 0; linear_id < N_LINEARS; linear_id++)
            n_bytes +=
                device->matrix_bytes(device, &decoder->layers[layer].linears[linear_id].weight);
    return (double)n_bytes;
}
