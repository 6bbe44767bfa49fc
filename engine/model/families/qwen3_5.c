/* qwen3_5.c: Qwen3.5's dense decoders, whose layers have Gated DeltaNet or gated attention. */
#include "engine/model/families/family.h"
#include "engine/model/layers/layers.h"

enum { FULL, LINEAR };
enum { MAX_LINEAR_HEADS = 1024, MAX_LINEAR_DIM = 1024 };

static bool parse_delta_heads(DeltaHeads *heads, const cJSON *config, Error *err) {
    int n_taps = 0;
    if (!config_size(&heads->n_key, config, "linear_num_key_heads", 16, 1, err) ||
        !config_size(&heads->n_value, config, "linear_num_value_heads", 32, heads->n_key, err) ||
        !config_size(&heads->key_dim, config, "linear_key_head_dim", 128, 8, err) ||
        !config_size(&heads->value_dim, config, "linear_value_head_dim", 128, 8, err) ||
        !config_size(&n_taps, config, "linear_conv_kernel_dim", CONV_TAPS, 1, err))
        return false;
    if (heads->n_value > MAX_LINEAR_HEADS || MAX(heads->key_dim, heads->value_dim) > MAX_LINEAR_DIM)
        return error_set(err, "linear attention may have at most %d heads, of size %d",
                         MAX_LINEAR_HEADS, MAX_LINEAR_DIM);
    return n_taps == CONV_TAPS ||
           error_set(err, "linear_conv_kernel_dim %d is not supported; %d is", n_taps, CONV_TAPS);
}

static bool parse_layer_types(DecoderShape *shape, const cJSON *config, Error *err) {
    const cJSON *types = json_get(config, "layer_types");
    int interval = 0;
    if (!config_size(&interval, config, "full_attention_interval", 4, 1, err)) return false;
    if (types && (!cJSON_IsArray(types) || cJSON_GetArraySize(types) != shape->n_layers))
        return error_set(err, "layer_types must list each of the %d layers", shape->n_layers);
    for (int l = 0; l < shape->n_layers; l++) {
        const char *type = types                ? cJSON_GetStringValue(cJSON_GetArrayItem(types, l))
                           : (l + 1) % interval ? "linear_attention"
                                                : "full_attention";
        if (!type || !(text_equal(type, "linear_attention") || text_equal(type, "full_attention")))
            return error_set(err,
                             "the layer type \"%s\" is not supported; linear_attention and "
                             "full_attention are",
                             type ? type : "");
        shape->mixer_of[l] = text_equal(type, "linear_attention") ? LINEAR : FULL;
    }
    return true;
}

bool qwen3_5_parse(DecoderShape *shape, const cJSON *config, Error *err) {
    FamilyDefaults defaults = {.head_dim = 256, .n_kv = 4, .rotary_share = 0.25};
    if (!family_parse_sizes(shape, config, defaults, err) ||
        !parse_delta_heads(&shape->delta_heads, config, err) ||
        !parse_layer_types(shape, config, err))
        return false;
    bool has_bias = json_bool(config, "attention_bias", false);
    shape->has_head_norms = true;
    shape->norm_shift = 1;
    shape->mixers[FULL] = attention_block(shape, (AttentionTraits){has_bias, has_bias, true});
    shape->mixers[LINEAR] = delta_net_block(shape);
    shape->feed_forward = mlp_block(shape, false);
    return true;
}
