/* pool.h: skills with their keys. They stay in the order they were added, which breaks ties. Other
 * modules read the struct freely, and change skills only through these functions. */
#ifndef SKILLBANK_D2SKILL_POOL_H
#define SKILLBANK_D2SKILL_POOL_H
#include "engine/base/string_map.h"
#include "skillbank/d2skill/skill.h"
#include "skillbank/retrieval/int8_index.h"

/* All zeros is empty. */
typedef struct {
    VEC(Skill) skills;
    VEC(Key) keys;           /* skills that share one tie exactly in cosine */
    Int8Index int8_index;    /* of the first keys; retrieval adds the rest */
    int64_t retrieval_count; /* summed over `skills` */
    bool has_topics;         /* some skill has one */
    StringMap skill_by_id, skill_by_content, key_by_text;
} SkillPool;

typedef struct {
    size_t capacity;
    int protect_steps;
    double ucb;
    bool by_age; /* drop the oldest, whatever their worth */
} PruneOptions;

/* NULL if there is none. The pointer holds until the pool gains or loses a skill. */
const Skill *pool_find(const SkillPool *pool, const char *id);
/* Borrowed likewise. */
const char *pool_key_of(const SkillPool *pool, const Skill *skill);
/* Whether some skill has this key and advice, ignoring case and whitespace. */
bool pool_has_duplicate(const SkillPool *pool, const Advice *advice, const char *key);
/* Appends a skill whose id is new to the pool, and takes over its strings. Copies `key`. */
void pool_insert(SkillPool *pool, Skill skill, const char *key);

/* ucb sqrt(ln(1 + N) / (1 + n)), with n the skill's retrieval count and N the pool's. */
double pool_bonus(const SkillPool *pool, const Skill *skill, double ucb);
/* Its utility plus that bonus. */
double pool_ucb_score(const SkillPool *pool, const Skill *skill, double ucb);
/* u = (1 - beta) u + beta credit, and n grows by one. False if the pool has no such skill. */
bool pool_credit(SkillPool *pool, const char *id, double credit, double beta, int step);
/* Drops the unprotected skills of least worth, down to the capacity. Returns how many. */
size_t pool_prune(SkillPool *pool, const PruneOptions *options, int step);
/* Leaves the pool empty. */
void pool_free(SkillPool *pool);

#endif
