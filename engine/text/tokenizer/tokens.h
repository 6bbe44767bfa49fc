/* tokens.h: a tokenizer's tokens: the table of model.vocab, and the added tokens, which are matched
 * whole before text is cut into words. */
#ifndef TEXT_TOKENIZER_TOKENS_H
#define TEXT_TOKENIZER_TOKENS_H
#include "engine/base/string_map.h"
#include "engine/text/tokenizer/normalizer.h"

enum { MAX_TOKEN_ID = (1 << 22) - 1 };

/* All zeros is empty. */
typedef struct {
    StringMap ids;
    Text pieces;     /* each ends in a NUL; the first is the empty one that unused ids share */
    size_t *offsets; /* [n_ids], into `pieces` */
    size_t n_ids;    /* one more than the highest */
} TokenTable;

bool token_table_load(TokenTable *table, const cJSON *vocab, Error *err);
void token_table_free(TokenTable *table);

/* -1 if there is no such token. */
int32_t token_table_id(const TokenTable *table, Slice piece);
/* Empty if there is no such token. */
Slice token_table_piece(const TokenTable *table, int32_t id);

typedef struct {
    char *content;
    char *pattern; /* the content as it is looked for */
    int32_t id;
    bool control;    /* special, or a tag such as <think>, which Qwen does not mark as special */
    bool normalized; /* looked for in normalized text, after the others */
    bool strips_left, strips_right; /* takes the white space on that side with it */
} AddedToken;

/* All zeros is empty. */
typedef struct {
    VEC(AddedToken) tokens;
    StringMap by_content, by_id; /* to indices in `tokens` */
    const AddedToken **sorted;   /* by pattern, and then as in `tokens` */
    bool first_bytes[256];
    bool any_plain; /* whether some token is not a control token */
} AddedTokens;

/* Reads tokenizer.json's list, then what tokenizer_config.json (`config`) adds or changes. */
bool added_tokens_load(AddedTokens *added, const cJSON *list, const cJSON *config,
                       const TokenTable *table, const Normalizer *normalizer, Error *err);
void added_tokens_free(AddedTokens *added);

/* NULL if there is none. */
const AddedToken *added_tokens_by_content(const AddedTokens *added, Slice content);
const AddedToken *added_tokens_by_id(const AddedTokens *added, int32_t id);

/* Where in a text control tokens are recognised. All zeros is nowhere. */
typedef struct {
    bool anywhere;
    const char *text;  /* otherwise, in this text before it is normalized, */
    const bool *marks; /* where all of a token's bytes are marked here */
} ControlPlaces;

/* Finds the first token in `rest`, the longest on a tie, and takes it and the text `before` it off
 * the front. Returns NULL, having taken everything, if there is none. */
const AddedToken *added_tokens_take(const AddedTokens *added, Slice *before, Slice *rest,
                                    bool normalized, ControlPlaces controls);

/* "bos_token", "eos_token" and so on, up to a NULL. */
extern const char *const SPECIAL_TOKEN_KEYS[];
/* The token that tokenizer_config.json names under `key`, such as "eos_token", or `fallback`. */
const char *tokenizer_config_token(const cJSON *config, const char *key, const char *fallback);

#endif
