/* normalizer.h: tokenizer.json's normalizers: none, NFC, or BERT's. The tokenizers library has
 * older Unicode tables than utf8proc, so marks added since Unicode 8 may be treated differently. */
#ifndef TEXT_TOKENIZER_NORMALIZER_H
#define TEXT_TOKENIZER_NORMALIZER_H
#include "engine/base/json.h"
#include "engine/text/slice.h"

/* All zeros changes nothing. */
typedef struct {
    bool compose;
    bool clean, space_ideographs, strip_accents, lowercase; /* BERT's steps, in order */
} Normalizer;

/* `json` may be NULL. */
bool normalizer_load(Normalizer *normalizer, const cJSON *json, Error *err);

/* The result borrows either `text` or `buffer`, which is overwritten. */
Slice normalizer_apply(const Normalizer *normalizer, Text *buffer, Slice text);

#endif
