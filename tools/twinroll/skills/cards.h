/* cards.h: a skill together with its pool and its key, as every action presents it. */
#ifndef SKILLS_CARDS_H
#define SKILLS_CARDS_H
#include "engine/base/json.h"
#include "skillbank/d2skill/bank.h"

/* Borrows from the bank. */
typedef struct {
    PoolKind kind;
    const Skill *skill;
    const char *key;
} Card;

typedef VEC(Card) Cards;

Card card_of(const Bank *bank, PoolKind kind, const Skill *skill);
/* "pool", and the members of a bank file. For the caller to delete. */
cJSON *card_to_json(const Card *card);

/* The task pool and then the step pool, in the bank's order. For the caller to free. */
Cards cards_of(const Bank *bank);
/* By pool, then by falling utility, then by age. */
void cards_rank(Cards *cards);

#endif
