#include "skillbank/d2skill/bank.h"

#include <inttypes.h>

const char *pool_name(PoolKind kind) { return kind == POOL_TASK ? "task" : "step"; }

size_t bank_count_skills(const Bank *bank) {
    return bank->pools[POOL_TASK].skills.n + bank->pools[POOL_STEP].skills.n;
}

const Skill *bank_find(PoolKind *kind, const Bank *bank, const char *id) {
    *kind = pool_find(&bank->pools[POOL_TASK], id) ? POOL_TASK : POOL_STEP;
    return pool_find(&bank->pools[*kind], id);
}

bool bank_add(Bank *bank, PoolKind kind, Skill skill, const char *key) {
    if (pool_has_duplicate(&bank->pools[kind], &skill.advice, key)) {
        skill_free(&skill);
        return false;
    }
    skill.id = text_format("%s_%03" PRId64, pool_name(kind), ++bank->last_id);
    pool_insert(&bank->pools[kind], skill, key);
    return true;
}

void bank_adopt(Bank *bank) {
    for (SkillPool *pool = bank->pools; pool < bank->pools + N_POOLS; pool++) {
        for (size_t i = 0; i < pool->skills.n; i++) {
            Skill *skill = &pool->skills.items[i];
            skill->created_at_step = skill->last_retrieval_step = 0;
            origin_free(&skill->origin);
        }
    }
}

void bank_free(Bank *bank) {
    for (PoolKind kind = 0; kind < N_POOLS; kind++) pool_free(&bank->pools[kind]);
    *bank = (Bank){0};
}
