/* rope.c: RoPE's frequencies, with the ways of scaling them for long contexts. */
#include <math.h>

#include "engine/model/families/family.h"

enum { MAX_ROPE_SCALE = 1000 };

/* Llama 3 slows long waves down by `factor`, keeps short ones, and blends between. */
static bool scale_for_llama3(DecoderShape *shape, const cJSON *rope, Error *err) {
    double factor = json_number(rope, "factor", 0);
    double low = json_number(rope, "low_freq_factor", 0),
           high = json_number(rope, "high_freq_factor", 0);
    double context = json_number(rope, "original_max_position_embeddings", shape->max_positions);
    if (!(factor > 0 && low > 0 && high > low))
        return error_set(err,
                         "llama3 RoPE needs a factor, and 0 < low_freq_factor < high_freq_factor");
    for (int i = 0; i < shape->rotary_dim / 2; i++) {
        double frequency = shape->frequencies[i];
        double kept = fmin(fmax((context * frequency / (2 * M_PI) - low) / (high - low), 0), 1);
        shape->frequencies[i] = (float)(frequency * (kept + (1 - kept) / factor));
    }
    return true;
}

/* The index, not whole, of the wave that turns that often within the context. */
static double find_wave(const DecoderShape *shape, double theta, double context, double n_turns) {
    return shape->rotary_dim * log(context / (2 * M_PI * n_turns)) / (2 * log(theta));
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
    last = fmin(rounds ? ceil(last) : last, shape->rotary_dim - 1);
    for (int i = 0; i < shape->rotary_dim / 2; i++) {
        double slowed = fmin(fmax((i - first) / (last == first ? 0.001 : last - first), 0), 1);
        shape->frequencies[i] *= (float)(1 - slowed + slowed / factor);
    }
    shape->rope_scale = (float)scale;
    shape->max_positions = MAX(shape->max_positions, (int)(context * factor));
    return true;
}

bool rope_parse(DecoderShape *shape, const cJSON *config, double rotary_share, Error *err) {
    const cJSON *rope = json_get(config, "rope_scaling");
    if (!rope || !rope->child) rope = json_get(config, "rope_parameters");
    float theta = 0;
    if (!config_positive(&theta, json_get(rope, "rope_theta") ? rope : config, "rope_theta", 10000,
                         err))
        return false;
    const char *key = "partial_rotary_factor";
    double share =
        json_number(rope, key, json_number(config, key, rotary_share > 0 ? rotary_share : 1));
    if (share != 1 && rotary_share == 0) return error_set(err, "%s is not supported", key);
    shape->rotary_dim = share > 0 && share <= 1 ? (int)(shape->heads.dim * share) : 0;
    if (shape->rotary_dim == 0 || shape->rotary_dim % 8 != 0)
        return error_set(err, "%s times head_dim must be a multiple of 8, up to head_dim", key);
    shape->rope_scale = 1;
    /* In fp32 throughout, as transformers does it. */
    for (int i = 0; i < shape->rotary_dim / 2; i++)
        shape->frequencies[i] = 1.0f / powf(theta, (float)(2 * i) / (float)shape->rotary_dim);

    const char *type = json_string(rope, "rope_type", json_string(rope, "type", "default"));
    if (text_equal(type, "llama3")) return scale_for_llama3(shape, rope, err);
    if (text_equal(type, "yarn")) return scale_for_yarn(shape, rope, theta, err);
    return text_equal(type, "default") ||
           error_set(err, "the RoPE type \"%s\" is not supported; default, llama3 and yarn are",
                     type);
}
