/* bpe.h: byte-level byte-pair encoding of one word, in O(n log n). */
#ifndef TEXT_TOKENIZER_BPE_H
#define TEXT_TOKENIZER_BPE_H
#include "engine/text/tokenizer/tokens.h"

typedef struct Bpe Bpe;

/* `model` is tokenizer.json's. Borrows `table`, which must outlive the result. */
bool bpe_create(Bpe **out, const cJSON *model, const TokenTable *table, Error *err);
/* Accepts NULL. */
void bpe_destroy(Bpe *bpe);

/* Appends the word's ids. A byte that has no token is dropped, as the tokenizers library does. */
void bpe_encode(Bpe *bpe, Ids *ids, Slice word);
/* Appends the bytes that a token's text stands for. */
void bpe_decode(const Bpe *bpe, Text *bytes, Slice piece);

#endif
