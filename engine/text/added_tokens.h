/* added_tokens.h: the tokens that are matched whole, before text is cut into words. */
#ifndef TEXT_ADDED_TOKENS_H
#define TEXT_ADDED_TOKENS_H
#include "engine/text/normalizer.h"
#include "engine/text/token_table.h"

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

/* Finds the first token in `rest`, the longest on a tie, and takes it and the text `before` it off
 * the front. Returns NULL, having taken everything, if there is none. */
const AddedToken *added_tokens_take(const AddedTokens *added, Slice *before, Slice *rest,
                                    bool normalized, bool with_controls);

#endif
