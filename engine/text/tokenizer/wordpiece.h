/* wordpiece.h: BERT's encoding of one word, by the longest token that fits at each place. */
#ifndef TEXT_TOKENIZER_WORDPIECE_H
#define TEXT_TOKENIZER_WORDPIECE_H
#include "engine/text/tokenizer/tokens.h"

typedef struct WordPiece WordPiece;

/* `model` is tokenizer.json's. Borrows `table`, which must outlive the result. */
bool wordpiece_create(WordPiece **out, const cJSON *model, const TokenTable *table, Error *err);
/* Accepts NULL. */
void wordpiece_destroy(WordPiece *wordpiece);

/* Appends the word's ids, or the unknown token if it is too long or has no tokens. */
void wordpiece_encode(WordPiece *wordpiece, Ids *ids, Slice word);
/* Appends a token's text, after a space if it starts a word. */
void wordpiece_decode(const WordPiece *wordpiece, Text *bytes, Slice piece);

#endif
