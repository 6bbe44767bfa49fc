/* splitter.h: tokenizer.json's pre-tokenizers, which cut text into words that no token crosses. */
#ifndef TEXT_SPLITTER_H
#define TEXT_SPLITTER_H
#include "engine/base/json.h"
#include "engine/text/slice.h"

typedef struct Splitter Splitter;
typedef VEC(Slice) Slices;

/* `json` is the file's pre_tokenizer. */
bool splitter_create(Splitter **out, const cJSON *json, Error *err);
/* Accepts NULL. */
void splitter_destroy(Splitter *splitter);

/* Whether the words are to be spelt byte by byte. */
bool splitter_is_byte_level(const Splitter *splitter);

/* Appends the words, which borrow `text`. Fails only if a pattern exceeds PCRE2's limits. */
bool splitter_split(Splitter *splitter, Slices *words, Slice text, Error *err);

#endif
