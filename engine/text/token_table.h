/* token_table.h: tokens as tokenizer.json spells them, and their ids. */
#ifndef TEXT_TOKEN_TABLE_H
#define TEXT_TOKEN_TABLE_H
#include "engine/base/json.h"
#include "engine/base/string_map.h"
#include "engine/text/slice.h"

enum { MAX_TOKEN_ID = (1 << 22) - 1 };

/* All zeros is empty. */
typedef struct {
    StringMap ids;
    Text spellings;  /* each ends in a NUL; the first is the empty one that unused ids share */
    size_t *offsets; /* [n_ids], into `spellings` */
    size_t n_ids;    /* one more than the highest */
} TokenTable;

bool token_table_load(TokenTable *table, const cJSON *vocab, Error *err);
void token_table_free(TokenTable *table);

/* -1 if there is no such token. */
int32_t token_table_id(const TokenTable *table, Slice spelling);
/* Empty if there is no such token. */
Slice token_table_spelling(const TokenTable *table, int32_t id);

#endif
