/* vocabulary.h: tokens as tokenizer.json spells them, and their ids. */
#ifndef TEXT_VOCABULARY_H
#define TEXT_VOCABULARY_H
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
} Vocabulary;

bool vocabulary_load(Vocabulary *vocabulary, const cJSON *vocab, Error *err);
void vocabulary_free(Vocabulary *vocabulary);

/* -1 if there is no such token. */
int32_t vocabulary_id(const Vocabulary *vocabulary, Slice spelling);
/* Empty if there is no such token. */
Slice vocabulary_spelling(const Vocabulary *vocabulary, int32_t id);

#endif
