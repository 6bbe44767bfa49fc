/* bank.h: D2Skill's skill bank: a pool of task skills and a pool of step skills. Each struct owns
 * its strings. Other modules read the structs freely, and change them only through these functions.
 */
#ifndef SKILLBANK_D2SKILL_BANK_H
#define SKILLBANK_D2SKILL_BANK_H
#include "engine/base/string_map.h"
#include "engine/base/text.h"
#include "skillbank/reflectors/reflector.h"
#include "skillbank/retrieval/int8_index.h"

/* The episodes that a skill was drawn from, in the log of the step that created it. */
typedef struct {
    char *task_id; /* NULL if the origin is not known */
    char *reflector;
    int64_t group, failed_rollout;
    int64_t successful_rollout; /* -1 if the group had none */
    int64_t wrong_turn;         /* of the failure, from 1; -1 if none was named */
} SkillOrigin;

typedef struct {
    char *id;
    SkillText text;
    SkillOrigin origin;
    size_t key;     /* in its pool's keys */
    bool has_topic; /* the key says what it is about, and is no situation that it was learnt in */
    char *only_for; /* the id of the one task that it is shown on, or NULL for any */
    double utility;
    int64_t retrieval_count, last_retrieval_step, created_at_step;
    bool has_changed; /* or is new, since bank_take_changes */
} Skill;

/* A new string, "title: principle" on one line, which is what a prompt shows. */
char *skill_text_line(const SkillText *skill_text);

/* Leaves all zeros. */
void skill_free(Skill *skill);

/* All zeros is empty. */
typedef struct {
    VEC(Skill) skills;
    VEC(RetrievalKey) keys;  /* skills that share one tie exactly in cosine */
    Int8Index int8_index;    /* of the first keys; retrieval adds the rest */
    int64_t retrieval_count; /* summed over `skills` */
    bool has_topics;         /* some skill has one */
    StringMap skill_by_id, skill_by_content, key_by_text;
    Strings pruned_ids; /* since bank_take_changes */
} SkillPool;

typedef struct {
    size_t capacity;
    int protect_steps;
    double ucb;
    bool by_age; /* drop the oldest, whatever their UCB score */
} PruneOptions;

/* Borrowed likewise. */
const char *pool_key_of(const SkillPool *pool, const Skill *skill);
/* Appends a skill whose id is new to the pool, and takes over its strings. Copies `key`. */
void pool_insert(SkillPool *pool, Skill skill, const char *key);

/* Makes the skill at `index` one for any task, with a copy of this topic as its key. */
void pool_share(SkillPool *pool, size_t index, const char *topic);

/* ucb sqrt(ln(1 + N) / (1 + n)), with n the skill's retrieval count and N the pool's. */
double pool_bonus(const SkillPool *pool, const Skill *skill, double ucb);
/* Its utility plus that bonus. */
double pool_ucb_score(const SkillPool *pool, const Skill *skill, double ucb);
/* u = (1 - beta) u + beta credit, and n grows by one. False if the pool has no such skill. */
bool pool_credit(SkillPool *pool, const char *id, double credit, double beta, int step);
/* Drops the unprotected skills of lowest UCB score, down to the capacity. Returns how many. */
size_t pool_prune(SkillPool *pool, const PruneOptions *options, int step);
/* Leaves the pool empty. */
void pool_free(SkillPool *pool);

/* All zeros is empty. */
typedef struct {
    SkillPool pools[N_POOLS];
    int64_t last_id; /* no id with a number up to this is given out again */
} Bank;

/* "task" or "step". */
const char *pool_name(PoolKind kind);

size_t bank_count_skills(const Bank *bank);
/* Sets *kind to its pool. NULL if there is none; else valid until that gains or loses a skill. */
const Skill *bank_find(PoolKind *kind, const Bank *bank, const char *id);
/* Adds the skill under the next id, and takes over its strings. Returns false, having added
 * nothing, if it is a duplicate in that pool. */
bool bank_add(Bank *bank, PoolKind kind, Skill skill, const char *key);
/* For a run that starts from another's bank: dates all skills to step 0, and drops their origins,
 * which name the other run's episodes. */
void bank_adopt(Bank *bank);
/* Leaves the bank empty. */
void bank_free(Bank *bank);

/* A new string with no final newline, or NULL if both lists are empty. The ids are in the bank. */
char *bank_render_skills(const Bank *bank, const Strings *task_skills, const Strings *step_skills);

#endif
