#include "skillbank/empo2/options.h"

static const char *const BUFFER_SCOPE_NAMES[] = {
    [BUFFER_PER_KIND] = "kind", [BUFFER_PER_TASK] = "task", NULL};

#define ROWS_OF TipOptions
const ConfigRow TIP_ROWS[] = {
    NUMBER_ROW(share, "tips.share", 0.25, 0, 1, KEY_TRAINING,
               "For empo2: the chance that a step's rollouts see tips (p)."),
    CHOICE_ROW(buffer, "tips.buffer", BUFFER_PER_KIND, BUFFER_SCOPE_NAMES, KEY_FIXED | KEY_TRAINING,
               "Keep a buffer for each kind of task, where the environment names kinds, or for"
               " each task."),
    INTEGER_ROW(capacity, "tips.capacity", 1000, 1, 1000000, KEY_TRAINING,
                "Tips in a buffer. The oldest go first."),
    NUMBER_ROW(min_similarity, "tips.min_similarity", 0.5, -1, 1, KEY_TRAINING | KEY_VALIDATION,
               "A tip is retrieved only at a cosine above this."),
    INTEGER_ROW(top_k, "tips.top_k", 10, 1, 10000, KEY_TRAINING | KEY_VALIDATION,
                "Tips shown: those with the highest scores."),
    INTEGER_ROW(max_tokens, "tips.max_tokens", 100, 1, 10000, KEY_TRAINING,
                "A tip is cut off here."),
    NUMBER_ROW(temperature, "tips.temperature", 1, 0, 100, KEY_TRAINING,
               "Sampling temperature of tips. 0 is greedy."),
    NUMBER_ROW(novelty_weight, "novelty.weight", 1, 0, 1e6, KEY_TRAINING,
               "For empo2: a turn earns this, over env.max_turns, over the visits to the state"
               " it leads to. 0 turns it off."),
    NUMBER_ROW(novelty_similarity, "novelty.similarity", 0.95, -1, 1, KEY_TRAINING,
               "States with at least this cosine count as one."),
    INTEGER_ROW(novelty_capacity, "novelty.capacity", 2000, 1, 1000000, KEY_TRAINING,
                "Distinct states that a buffer remembers. The longest unvisited go first."),
    {0},
};
#undef ROWS_OF
