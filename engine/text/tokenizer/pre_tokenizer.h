/* pre_tokenizer.h: tokenizer.json's pre-tokenizers, which cut text into words that no token
 * crosses. */
#ifndef TEXT_TOKENIZER_PRE_TOKENIZER_H
#define TEXT_TOKENIZER_PRE_TOKENIZER_H
#include "engine/base/json.h"
#include "engine/text/slice.h"

typedef struct PreTokenizer PreTokenizer;
typedef VEC(Slice) Slices;

/* `json` is the file's pre_tokenizer. */
bool pre_tokenizer_create(PreTokenizer **out, const cJSON *json, Error *err);
/* Accepts NULL. */
void pre_tokenizer_destroy(PreTokenizer *pre_tokenizer);

/* Whether the words are mapped to byte-level BPE's alphabet. */
bool pre_tokenizer_is_byte_level(const PreTokenizer *pre_tokenizer);

/* Appends the words, which borrow `text`. Fails only if a pattern exceeds PCRE2's limits. */
bool pre_tokenizer_split(PreTokenizer *pre_tokenizer, Slices *words, Slice text, Error *err);

#endif
