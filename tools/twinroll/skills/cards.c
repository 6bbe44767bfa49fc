#include "tools/twinroll/skills/cards.h"

#include "skillbank/d2skill/skill_json.h"

Card card_of(const Bank *bank, PoolKind kind, const Skill *skill) {
    return (Card){kind, skill, pool_key_of(&bank->pools[kind], skill)};
}

cJSON *card_to_json(const Card *card) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "pool", pool_name(card->kind));
    skill_to_json(json, card->skill, card->key);
    return json;
}

Cards cards_of(const Bank *bank) {
    Cards cards = {0};
    for (PoolKind kind = 0; kind < N_POOLS; kind++)
        for (size_t i = 0; i < bank->pools[kind].skills.n; i++)
            VEC_PUSH(&cards, card_of(bank, kind, &bank->pools[kind].skills.items[i]));
    return cards;
}

static int compare_cards(const void *left, const void *right) {
    const Card *a = left, *b = right;
    if (a->kind != b->kind) return a->kind < b->kind ? -1 : 1;
    if (a->skill->utility != b->skill->utility)
        return a->skill->utility > b->skill->utility ? -1 : 1;
    return (a->skill > b->skill) - (a->skill < b->skill);
}

void cards_rank(Cards *cards) {
    if (cards->n) qsort(cards->items, cards->n, sizeof *cards->items, compare_cards);
}
