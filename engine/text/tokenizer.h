/* tokenizer.h: text to token ids and back, as a model's tokenizer.json defines it: byte-level BPE
 * for the language models, and WordPiece for BERT. Not thread-safe. */
#ifndef TEXT_TOKENIZER_H
#define TEXT_TOKENIZER_H
#include "engine/base/text.h"

typedef struct Tokenizer Tokenizer;

/* Reads the tokenizer of a model folder. What it cannot reproduce exactly, it refuses by name. */
bool tokenizer_load(Tokenizer **out, const char *model_dir, Error *err);
/* Accepts NULL. */
void tokenizer_destroy(Tokenizer *tokenizer);

/* One more than the highest id. */
int tokenizer_size(const Tokenizer *tokenizer);
/* The class that transformers takes for the model's family, whatever its folder names, or NULL. */
const char *tokenizer_forced_class(const Tokenizer *tokenizer);

/* The id of the added token with this content, or -1. Also -1 if the token takes white space with
 * it, since its id could then not simply be put between two plain texts. */
int32_t tokenizer_control_id(const Tokenizer *tokenizer, const char *content);
/* Whether it is a special token, or an added tag such as <think>. */
bool tokenizer_is_control(const Tokenizer *tokenizer, int32_t id);
/* Marks the bytes of added tokens that stand in the text as a pair, such as <action> and </action>,
 * and of </think>, whose pair may be in the prompt. Returns whether there are any. */
bool tokenizer_mark_tags(const Tokenizer *tokenizer, bool *marks, const char *text);

/* The encoders append to `ids`. They fail on text that is not UTF-8. */

/* As transformers' tokenizer(text): added tokens are recognised, and the post-processor's tokens
 * are put around the rest. */
bool tokenizer_encode(Tokenizer *tokenizer, Ids *ids, const char *text, Error *err);
/* The same, with plain text before `text`. */
bool tokenizer_encode_prefaced(Tokenizer *tokenizer, Ids *ids, const char *preface,
                               const char *text, Error *err);
/* Text stays text: nothing in it becomes a control token (a special one, or a tag such as <think>),
 * and nothing is put around it. */
bool tokenizer_encode_plain(Tokenizer *tokenizer, Ids *ids, const char *text, Error *err);
/* The same, but a control token is recognised where `marks` is true for every byte of it. */
bool tokenizer_encode_marked(Tokenizer *tokenizer, Ids *ids, const char *text, const bool *marks,
                             Error *err);
/* For what a model wrote, or is to write: plain text, but for the tags of tokenizer_mark_tags. */
bool tokenizer_encode_response(Tokenizer *tokenizer, Ids *ids, const char *text, Error *err);
/* For an embedder: plain text inside the post-processor's tokens, with the text's end cut off so
 * that there are at most `max_tokens` in all. */
bool tokenizer_encode_framed(Tokenizer *tokenizer, Ids *ids, const char *text, size_t max_tokens,
                             Error *err);
/* The same, but what gives way first is the end of all before `kept`, which is a suffix of `text`.
 */
bool tokenizer_encode_keeping(Tokenizer *tokenizer, Ids *ids, const char *text, const char *kept,
                              size_t max_tokens, Error *err);

/* Appends the tokens' raw bytes, which need not be valid UTF-8; control tokens are written out, and
 * an id that has no token adds nothing. */
void tokenizer_decode(const Tokenizer *tokenizer, Text *bytes, const int32_t *ids, size_t n_ids);

#endif
