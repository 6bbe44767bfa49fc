/* family.h: what config.json says of a decoder. A family is one file here, which reads its sizes
 * and names its blocks, and a row of FAMILIES in family.c. */
#ifndef MODEL_FAMILIES_FAMILY_H
#define MODEL_FAMILIES_FAMILY_H
#include "engine/model/shape.h"

/* Refuses, by name, whatever would change the logits and is not implemented. */
bool decoder_shape_parse(DecoderShape *shape, const cJSON *config, Error *err);
/* As a decoder or as an embedder, by its model_type alone. */
bool family_is_supported(const cJSON *config);
/* A copy of the config for a folder that holds the decoder alone, with no vision tower. */
cJSON *family_text_config(const cJSON *config);

/* For the families */

/* Where config.json is silent, as the family's classes in transformers have it. */
typedef struct {
    int head_dim;        /* 0 for hidden_size / num_attention_heads */
    int n_kv;            /* 0 for num_attention_heads */
    double rotary_share; /* partial_rotary_factor; 0 if the family has no such thing */
} FamilyDefaults;

/* Fills in the sizes, the norms' epsilon and RoPE. */
bool family_parse_sizes(DecoderShape *shape, const cJSON *config, FamilyDefaults defaults,
                        Error *err);
bool rope_parse(DecoderShape *shape, const cJSON *config, double rotary_share, Error *err);

/* Each gets the text model's own config, and a shape that is zeros but for `is_tied`. */
typedef bool FamilyParser(DecoderShape *shape, const cJSON *config, Error *err);
FamilyParser llama_parse, qwen2_parse, qwen3_parse, qwen3_5_parse;

#endif
