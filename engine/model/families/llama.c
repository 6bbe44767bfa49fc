/* llama.c: the decoders with Llama's layers: Llama 3 and SmolLM2, Qwen2.5, and Qwen3. */
#include "engine/model/families/family.h"
#include "engine/model/layers/layers.h"

static bool parse(DecoderShape *shape, const cJSON *config, FamilyDefaults defaults,
                  AttentionTraits attention, bool has_mlp_bias, Error *err) {
    if (!family_parse_sizes(shape, config, defaults, err)) return false;
    shape->mixers[0] = attention_block(shape, attention);
    shape->feed_forward = mlp_block(shape, has_mlp_bias);
    return true;
}

static AttentionTraits read_biases(const cJSON *config) {
    bool has_bias = json_bool(config, "attention_bias", false);
    return (AttentionTraits){.has_qkv_bias = has_bias, .has_output_bias = has_bias};
}

bool llama_parse(DecoderShape *shape, const cJSON *config, Error *err) {
    return parse(shape, config, (FamilyDefaults){0}, read_biases(config),
                 json_bool(config, "mlp_bias", false), err);
}

bool qwen2_parse(DecoderShape *shape, const cJSON *config, Error *err) {
    return parse(shape, config, (FamilyDefaults){0}, (AttentionTraits){.has_qkv_bias = true}, false,
                 err);
}

bool qwen3_parse(DecoderShape *shape, const cJSON *config, Error *err) {
    shape->has_head_norms = true;
    return parse(shape, config, (FamilyDefaults){.head_dim = 128}, read_biases(config), false, err);
}
