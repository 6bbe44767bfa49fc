#include "engine/model/families/llama.h"

#include <math.h>

enum { MAX_LAYERS = 1024, MAX_HEADS = 1024, MAX_ROPE_SCALE = 1000 };

/* How a family differs from Llama, as its model class in transformers has it. */
typedef struct {
    const char *model_type;
    int head_dim;        /* if config.json has none; 0 for hidden_size / num_attention_heads */
    bool has_head_norms; /* RMSNorm on each query and key head, before RoPE */
    bool has_qkv_bias;   /* whatever config.json says */
    bool reads_attention_bias, reads_mlp_bias; /* these keys of config.json */
} Family;

static const Family FAMILIES[] = {
    {.model_type = "llama", .reads_attention_bias = true, .reads_mlp_bias = true},
    {.model_type = "qwen2", .has_qkv_bias = true},
    {.model_type = "qwen3", .head_dim = 128, .has_head_norms = true, .reads_attention_bias = true},
};

static const Family *find_family(const char *model_type, Error *err) {
    const size_t n = COUNT_OF(FAMILIES);
    for (size_t i = 0; i < n; i++)
        if (text_equal(model_type, FAMILIES[i].model_type)) return &FAMILIES[i];
    AUTO_FREE Text known = {0};
    for (size_t i = 0; i < n; i++)
        text_addf(&known, "%s%s", i == 0 ? "" : i + 1 < n ? ", " : " and ", FAMILIES[i].model_type);
    error_write(err, "model_type \"%s\" is not supported; %s are", model_type, known.items);
    return NULL;
}

/* Llama 3 slows long waves down by `factor`, keeps short ones, and blends between. */
static bool scale_for_llama3(DecoderShape *shape, const cJSON *rope, Error *err) {
    double factor = json_number(rope, "factor", 0);
    double low = json_number(rope, "low_freq_factor", 0),
           high = json_number(rope, "high_freq_factor", 0);
    double context = json_number(rope, "original_max_position_embeddings", shape->max_positions);
    if (!(factor > 0 && low > 0 && high > low))
        return error_set(err,
                         "llama3 RoPE needs a factor, and 0 < low_freq_factor < high_freq_factor");
    for (int i = 0; i < shape->heads.dim / 2; i++) {
        double frequency = shape->frequencies[i];
        double kept = fmin(fmax((context * frequency / (2 * M_PI) - low) / (high - low), 0), 1);
        shape->frequencies[i] = (float)(frequency * (kept + (1 - kept) / factor));
    }
    return true;
}

/* The index, not whole, of the wave that turns that often within the context. */
static double find_wave(const DecoderShape *shape, double theta, double context, double n_turns) {
    return shape->heads.dim * log(context / (2 * M_PI * n_turns)) / (2 * log(theta));
}

static double sharpening(double factor, double weight) {
    return 1 + 0.1 * weight * log(fmax(factor, 1));
}

/* YaRN blends likewise, but by a wave's index, and sharpens attention to make up for it. */
static bool scale_for_yarn(DecoderShape *shape, const cJSON *rope, double theta, Error *err) {
    double context = json_number(rope, "original_max_position_embeddings", shape->max_positions);
    double factor = json_number(rope, "factor", shape->max_positions / context);
    double fast = json_number(rope, "beta_fast", 32), slow = json_number(rope, "beta_slow", 1);
    double over = json_number(rope, "mscale", 0), under = json_number(rope, "mscale_all_dim", 0);
    double scale =
        json_number(rope, "attention_factor",
                    over != 0 && under != 0 ? sharpening(factor, over) / sharpening(factor, under)
                                            : sharpening(factor, 1));
    if (!(factor >= 1 && context >= 1 && context * factor <= INT32_MAX && fast >= slow &&
          slow > 0 && theta > 1 && scale > 0 && scale < MAX_ROPE_SCALE))
        return error_set(err,
                         "yarn RoPE needs a factor of at least 1, 0 < beta_slow <= beta_fast, "
                         "and a positive attention_factor and original_max_position_embeddings");
    double first = find_wave(shape, theta, context, fast),
           last = find_wave(shape, theta, context, slow);
    bool rounds = json_bool(rope, "truncate", true);
    first = fmax(rounds ? floor(first) : first, 0);
    last = fmin(rounds ? ceil(last) : last, shape->heads.dim - 1);
    for (int i = 0; i < shape->heads.dim / 2; i++) {
        double slowed = fmin(fmax((i - first) / (last == first ? 0.001 : last - first), 0), 1);
        shape->frequencies[i] *= (float)(1 - slowed + slowed / factor);
    }
    shape->rope_scale = (float)scale;
    shape->max_positions = MAX(shape->max_positions, (int)(context * factor));
    return true;
}

static bool parse_rope(DecoderShape *shape, const cJSON *config, Error *err) {
    const cJSON *rope = json_get(config, "rope_scaling");
    if (!rope || !rope->child) rope = json_get(config, "rope_parameters");
    float theta = 0;
    if (!config_positive(&theta, json_get(rope, "rope_theta") ? rope : config, "rope_theta", 10000,
                         err))
        return false;
    if (json_number(rope, "partial_rotary_factor",
                    json_number(config, "partial_rotary_factor", 1)) != 1)
        return error_set(err, "partial_rotary_factor is not supported");
    /* In fp32 throughout, as transformers does it. */
    for (int i = 0; i < shape->heads.dim / 2; i++)
        shape->frequencies[i] = 1.0f / powf(theta, (float)(2 * i) / (float)shape->heads.dim);

    const char *type = json_string(rope, "rope_type", json_string(rope, "type", "default"));
    if (text_equal(type, "llama3")) return scale_for_llama3(shape, rope, err);
    if (text_equal(type, "yarn")) return scale_for_yarn(shape, rope, theta, err);
    return text_equal(type, "default") ||
           error_set(err, "the RoPE type \"%s\" is not supported; default, llama3 and yarn are",
                     type);
}

static bool check_features(const cJSON *config, Error *err) {
    const char *activation = json_string(config, "hidden_act", "silu");
    if (!text_equal(activation, "silu"))
        return error_set(err, "hidden_act \"%s\" is not supported; silu is", activation);
    if (json_bool(config, "use_sliding_window", false))
        return error_set(err, "use_sliding_window is not supported");
    if (json_get(config, "quantization_config"))
        return error_set(err, "quantization_config is not supported: use the unquantised model");
    return true;
}

static bool parse_sizes(DecoderShape *shape, const cJSON *config, const Family *family,
                        Error *err) {
    Heads *heads = &shape->heads;
    if (!config_size(&shape->n_layers, config, "num_hidden_layers", 0, 1, err) ||
        !config_size(&shape->d_model, config, "hidden_size", 0, 8, err) ||
        !config_size(&shape->d_ffn, config, "intermediate_size", 0, 8, err) ||
        !config_size(&shape->n_vocab, config, "vocab_size", 0, 1, err) ||
        !config_size(&shape->max_positions, config, "max_position_embeddings", 0, 1, err) ||
        !config_size(&heads->n_query, config, "num_attention_heads", 0, 1, err) ||
        !config_size(&heads->n_kv, config, "num_key_value_heads", heads->n_query, 1, err) ||
        !config_size(&heads->dim, config, "head_dim",
                     family->head_dim ? family->head_dim : shape->d_model / heads->n_query, 8, err))
        return false;
    if (shape->n_layers > MAX_LAYERS || heads->n_query > MAX_HEADS || heads->dim > MAX_HEAD_DIM)
        return error_set(err, "the limits are %d layers, %d heads and a head_dim of %d", MAX_LAYERS,
                         MAX_HEADS, MAX_HEAD_DIM);
    return heads->n_query % heads->n_kv == 0 ||
           error_set(err, "num_attention_heads must be a multiple of num_key_value_heads");
}

bool decoder_shape_parse(DecoderShape *shape, const cJSON *config, Error *err) {
    const Family *family = find_family(json_string(config, "model_type", ""), err);
    if (!family) return false;
    *shape = (DecoderShape){.has_head_norms = family->has_head_norms,
                            .rope_scale = 1,
                            .is_tied = json_bool(config, "tie_word_embeddings", false)};
    if (!check_features(config, err) || !parse_sizes(shape, config, family, err) ||
        !config_positive(&shape->eps, config, "rms_norm_eps", 1e-6f, err) ||
        !parse_rope(shape, config, err))
        return false;

    bool attention_bias =
        family->reads_attention_bias && json_bool(config, "attention_bias", false);
    bool mlp_bias = family->reads_mlp_bias && json_bool(config, "mlp_bias", false);
    int d_model = shape->d_model, d_ffn = shape->d_ffn;
    int d_query = heads_query_width(shape->heads), d_key = shape->heads.n_kv * shape->heads.dim;
    shape->linears[LINEAR_QKV] =
        (LinearShape){d_model,
                      3,
                      {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                      {d_query, d_key, d_key},
                      family->has_qkv_bias || attention_bias};
    shape->linears[LINEAR_OUTPUT] =
        (LinearShape){d_query, 1, {"self_attn.o_proj"}, {d_model}, attention_bias};
    shape->linears[LINEAR_GATE_UP] =
        (LinearShape){d_model, 2, {"mlp.gate_proj", "mlp.up_proj"}, {d_ffn, d_ffn}, mlp_bias};
    shape->linears[LINEAR_DOWN] = (LinearShape){d_ffn, 1, {"mlp.down_proj"}, {d_model}, mlp_bias};
    return true;
}
