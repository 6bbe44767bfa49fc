#include "skillbank/d2skill/skill.h"

char *advice_line(const Advice *advice) {
    Text line = {0};
    text_add_in_line(&line, advice->title, strlen(advice->title));
    text_add(&line, ": ");
    text_add_in_line(&line, advice->principle, strlen(advice->principle));
    return text_take(&line);
}

void advice_free(Advice *advice) {
    free(advice->title);
    free(advice->principle);
    free(advice->when_to_apply);
    *advice = (Advice){0};
}

void origin_free(SkillOrigin *origin) {
    free(origin->task_id);
    free(origin->reflector);
    *origin = (SkillOrigin){0};
}

void skill_free(Skill *skill) {
    free(skill->id);
    advice_free(&skill->advice);
    origin_free(&skill->origin);
    *skill = (Skill){0};
}
