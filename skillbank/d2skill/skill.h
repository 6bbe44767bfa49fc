/* skill.h: one skill: what it says, where it came from, and how it has fared. Each struct owns its
 * strings. */
#ifndef SKILLBANK_D2SKILL_SKILL_H
#define SKILLBANK_D2SKILL_SKILL_H
#include "engine/base/text.h"

typedef struct {
    char *title, *principle, *when_to_apply;
} Advice;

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
    Advice advice;
    SkillOrigin origin;
    size_t key;     /* in its pool's keys */
    bool has_topic; /* the key says what it is about, and is no situation that it was learnt in */
    double utility;
    int64_t retrieval_count, last_retrieval_step, created_at_step;
} Skill;

/* A new string, "title: principle" on one line, which is what a prompt shows. */
char *advice_line(const Advice *advice);

/* Each leaves all zeros. */
void advice_free(Advice *advice);
void origin_free(SkillOrigin *origin);
void skill_free(Skill *skill);

#endif
