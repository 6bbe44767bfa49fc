/* grammar.h: a game's text rules, compiled from TextWorld's .twl2 notation. Its text may hold
 * #rule#, {expression | query} and [{...}], and an expression strings, +, or, .name, .id, .definite
 * and .indefinite. Anything else is refused. */
#ifndef ENVS_ALFWORLD_GRAMMAR_H
#define ENVS_ALFWORLD_GRAMMAR_H
#include <stddef.h>

#include "envs/alfworld/world.h"

const char *spaces_skip(const char *text);
/* The number of bytes before the trailing spaces. */
size_t spaces_trimmed_length(const char *text);

enum { MAX_SLOTS = 32 }; /* names of variables, in the grammar and the actions together */

/* predicate(slot:type, ...) */
typedef struct {
    uint16_t predicate;
    uint8_t n_slots, slots[MAX_ARITY], types[MAX_ARITY];
} FactPattern;

/* Patterns joined by "&". With none, it has one match. */
typedef VEC(FactPattern) FactQuery;

typedef enum {
    SYMBOL_TEXT,
    SYMBOL_RULE,       /* #rule# */
    SYMBOL_NAME,       /* {o} or {o.name} */
    SYMBOL_ID,         /* {o.id} */
    SYMBOL_INDEFINITE, /* {o.indefinite} */
    SYMBOL_DEFINITE,   /* {o.definite} */
    SYMBOL_EACH,       /* {body | query} */
    SYMBOL_LIST        /* [{body | query}] */
} SymbolKind;

typedef struct PhraseSymbol PhraseSymbol;
typedef struct {
    PhraseSymbol *items;
    size_t n, capacity;
} Phrase;

struct PhraseSymbol {
    SymbolKind kind;
    int index; /* of the rule or the slot */
    char *text;
    Phrase body;
    FactQuery query;
};

typedef struct {
    FactQuery condition;
    Phrase phrase;
} Alternative;

/* The first alternative whose condition has a match is used. An undefined rule has none. */
typedef VEC(Alternative) GrammarRule;

typedef struct {
    bool is_defined;
    Phrase command, feedback;
    uint8_t slots[MAX_VARIABLES]; /* of the action's parameters */
} Wording;

/* The rules that the engine itself calls on come first. */
enum { RULE_INTRO, RULE_LIST_EMPTY, RULE_LIST_SEPARATOR, RULE_LIST_LAST_SEPARATOR };

typedef struct {
    NameTable rule_names, slot_names;
    VEC(GrammarRule) rules;
    VEC(Wording) wordings; /* one for each of the world's actions */
} Grammar;

/* Reads into a zeroed grammar, which is to be freed even if this fails. */
bool grammar_read(Grammar *grammar, const World *world, const char *source, Error *err);
void grammar_free(Grammar *grammar);

#endif
