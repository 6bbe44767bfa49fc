#include "skillbank/d2skill/hints.h"

#include <assert.h>

/* Every token here is paid for on every turn of the skill arm. */
static const char CAUTION[] = "Hints (may not apply)";
static const char *const LABELS[N_POOLS] = {"Task hints:", "Step hints:"};

/* Skills under different keys often say the same, which is shown once. */
static void add_list(Text *text, const Bank *bank, PoolKind kind, const Strings *ids) {
    if (ids->n == 0) return;
    text_addf(text, "\n%s", LABELS[kind]);
    StringMap shown = {0};
    for (size_t i = 0; i < ids->n; i++) {
        const Skill *skill = pool_find(&bank->pools[kind], ids->items[i]);
        assert(skill);
        char *line = advice_line(&skill->advice);
        if (string_map_get(&shown, line, strlen(line)) < 0) text_addf(text, "\n- %s", line);
        string_map_put(&shown, line, strlen(line), 0);
        free(line);
    }
    string_map_free(&shown);
}

char *hints_render(const Bank *bank, const Strings *task_skills, const Strings *step_skills) {
    if (task_skills->n == 0 && step_skills->n == 0) return NULL;
    Text text = {0};
    text_add(&text, CAUTION);
    add_list(&text, bank, POOL_TASK, task_skills);
    add_list(&text, bank, POOL_STEP, step_skills);
    return text_take(&text);
}
