#include "skillbank/d2skill/options.h"

const char *const POOL_CHOICE_NAMES[] = {
    [POOLS_BOTH] = "both", [POOLS_TASK] = "task", [POOLS_STEP] = "step", NULL};
static const char *const UTILITY_NAMES[] = {[UTILITY_ON] = "on",
                                            [UTILITY_NOT_IN_RETRIEVAL] = "not_in_retrieval",
                                            [UTILITY_OFF] = "off",
                                            NULL};

#define ROWS_OF SkillOptions
const ConfigRow SKILL_ROWS[] = {
    CHOICE_ROW(pools, "skills.pools", POOLS_BOTH, POOL_CHOICE_NAMES, KEY_FIXED | KEY_TRAINING,
               "The kinds of skill that are written and retrieved."),
    FLAG_ROW(baseline, "skills.baseline", true, KEY_FIXED | KEY_TRAINING,
             "Keep half of each group without skills, to measure them against. If false, a "
             "credit is success itself."),
    CHOICE_ROW(utility, "skills.utility", UTILITY_ON, UTILITY_NAMES, KEY_FIXED | KEY_TRAINING,
               "Whether utilities are kept, and whether retrieval ranks by them. off also "
               "drops the baseline arm."),
    NUMBER_ROW(min_similarity, "skills.min_similarity", 0.7, -1, 1, KEY_TRAINING | KEY_VALIDATION,
               "The least cosine at which a skill is retrieved. Each embedder needs its own "
               "value."),
    INTEGER_ROW(candidates, "skills.candidates", 10, 1, 10000, KEY_TRAINING | KEY_VALIDATION,
                "Nearest skills that are ranked."),
    INTEGER_ROW(top_k, "skills.top_k", 3, 1, 10000, KEY_TRAINING | KEY_VALIDATION,
                "Skills shown from each pool."),
    NUMBER_ROW(similarity_weight, "skills.similarity_weight", 0.1, 0, 1,
               KEY_TRAINING | KEY_VALIDATION,
               "Weight of similarity, against utility, in the ranking (alpha)."),
    NUMBER_ROW(ucb, "skills.ucb", 0.05, 0, 1000, KEY_TRAINING | KEY_VALIDATION,
               "Weight of the bonus for seldom-used skills (eta)."),
    NUMBER_ROW(beta, "skills.beta", 0.5, 0, 1, KEY_TRAINING, "How far one credit moves a utility."),
    NUMBER_ROW(intrinsic, "skills.intrinsic", 1, 0, 1e6, KEY_TRAINING,
               "Weight of a skill rollout's lead over the baseline in its reward (lambda)."),
    INTEGER_ROW(reflect_groups, "skills.reflect_groups", 10, 0, 4096, KEY_TRAINING,
                "The most groups reflected on in a step."),
    NUMBER_ROW(reflect_below, "skills.reflect_below", 0.5, 0, 2, KEY_TRAINING,
               "A group is reflected on if its skill arm's success is below this."),
    INTEGER_ROW(prune_every, "skills.prune_every", 5, 0, 999999, KEY_TRAINING,
                "Steps between prunings. 0 never prunes."),
    INTEGER_ROW(capacity, "skills.capacity", 300, 1, 10000000, KEY_TRAINING,
                "Skills that pruning leaves in each pool."),
    INTEGER_ROW(protect_steps, "skills.protect_steps", 10, 0, 999999, KEY_TRAINING,
                "Steps for which a new skill is exempt from pruning."),
    NESTED_ROWS(reflector, REFLECTOR_ROWS),
    {0},
};
#undef ROWS_OF
