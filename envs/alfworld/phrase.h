/* phrase.h: reads the strings inside a grammar: text with #rules#, {expressions} and [{lists}], and
 * the queries that select among facts. */
#ifndef ALFWORLD_PHRASE_H
#define ALFWORLD_PHRASE_H
#include "envs/alfworld/grammar.h"

typedef struct {
    Grammar *grammar; /* gains the rules and slots that are named */
    const World *world;
    /* Predicates whose facts in TextWorld depend on how its planner compiled the game. */
    bool is_opaque[2 * MAX_PREDICATES];
    Error *err;
} PhraseReader;

void phrase_start(PhraseReader *reader, Grammar *grammar, const World *world, Error *err);

int phrase_find_rule(PhraseReader *reader, const char *name);
bool phrase_find_slot(PhraseReader *reader, uint8_t *slot, const char *name);

/* Each appends to its output, which is to be freed even if it fails. */
bool phrase_read(PhraseReader *reader, Phrase *phrase, const char *source);
bool phrase_read_query(PhraseReader *reader, Query *query, const char *source);
void phrase_free(Phrase *phrase);

#endif
