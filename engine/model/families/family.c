#include "engine/model/families/family.h"

enum { MAX_HEADS = 1024 };

typedef struct {
    const char *model_type;
    FamilyParser *parse;
    /* For a multimodal model, whose decoder is under text_config: that decoder's own names. */
    const char *text_type, *text_architecture;
} Family;

static const Family FAMILIES[] = {
    {"llama", llama_parse, NULL, NULL},
    {"qwen2", qwen2_parse, NULL, NULL},
    {"qwen3", qwen3_parse, NULL, NULL},
    {"qwen3_5", qwen3_5_parse, "qwen3_5_text", "Qwen3_5ForCausalLM"},
    {"qwen3_5_text", qwen3_5_parse, NULL, NULL},
};

static const Family *find_family(const cJSON *config, Error *err) {
    const char *model_type = json_string(config, "model_type", "");
    const size_t n = COUNT_OF(FAMILIES);
    for (size_t i = 0; i < n; i++)
        if (text_equal(model_type, FAMILIES[i].model_type)) return &FAMILIES[i];
    AUTO_FREE Text known = {0};
    for (size_t i = 0; i < n; i++)
        text_addf(&known, "%s%s", i == 0 ? "" : i + 1 < n ? ", " : " and ", FAMILIES[i].model_type);
    error_write(err, "model_type \"%s\" is not supported; %s are", model_type, known.items);
    return NULL;
}

bool family_is_supported(const cJSON *config) {
    return find_family(config, &(Error){""}) ||
           text_equal(json_string(config, "model_type", ""), "bert");
}

static const cJSON *text_part(const cJSON *config, const Family *family) {
    return family->text_type ? json_get(config, "text_config") : config;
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

bool family_parse_sizes(DecoderShape *shape, const cJSON *config, FamilyDefaults defaults,
                        Error *err) {
    Heads *heads = &shape->heads;
    if (!config_size(&shape->n_layers, config, "num_hidden_layers", 0, 1, err) ||
        !config_size(&shape->d_model, config, "hidden_size", 0, 8, err) ||
        !config_size(&shape->d_ffn, config, "intermediate_size", 0, 8, err) ||
        !config_size(&shape->n_vocab, config, "vocab_size", 0, 1, err) ||
        !config_size(&shape->max_positions, config, "max_position_embeddings", 0, 1, err) ||
        !config_size(&heads->n_query, config, "num_attention_heads", 0, 1, err) ||
        !config_size(&heads->n_kv, config, "num_key_value_heads",
                     defaults.n_kv ? defaults.n_kv : heads->n_query, 1, err) ||
        !config_size(&heads->dim, config, "head_dim",
                     defaults.head_dim ? defaults.head_dim : shape->d_model / heads->n_query, 8,
                     err))
        return false;
    if (shape->n_layers > MAX_LAYERS || heads->n_query > MAX_HEADS || heads->dim > MAX_HEAD_DIM)
        return error_set(err, "the limits are %d layers, %d heads and a head_dim of %d", MAX_LAYERS,
                         MAX_HEADS, MAX_HEAD_DIM);
    if (heads->n_query % heads->n_kv != 0)
        return error_set(err, "num_attention_heads must be a multiple of num_key_value_heads");
    return config_positive(&shape->eps, config, "rms_norm_eps", 1e-6f, err) &&
           rope_parse(shape, config, defaults.rotary_share, err);
}

bool decoder_shape_parse(DecoderShape *shape, const cJSON *config, Error *err) {
    const Family *family = find_family(config, err);
    if (!family) return false;
    const cJSON *text = text_part(config, family);
    if (!cJSON_IsObject(text)) return error_set(err, "text_config is missing");
    const char *tie = "tie_word_embeddings";
    *shape = (DecoderShape){.is_tied = json_bool(text, tie, json_bool(config, tie, false))};
    return check_features(config, err) && check_features(text, err) &&
           family->parse(shape, text, err);
}

cJSON *family_text_config(const cJSON *config) {
    const Family *family = find_family(config, &(Error){0});
    cJSON *text = cJSON_Duplicate(family ? text_part(config, family) : config, true);
    if (family && family->text_type) {
        json_set(text, "model_type", cJSON_CreateString(family->text_type));
        json_set(text, "architectures", cJSON_CreateStringArray(&family->text_architecture, 1));
    }
    return text;
}
