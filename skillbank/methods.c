#include "skillbank/methods.h"

#include "skillbank/d2skill.h"

static bool is_d2skill(const Settings *settings) { return text_equal(settings->method, "d2skill"); }

bool method_embeds(const Settings *settings) { return is_d2skill(settings); }

bool method_check(const Settings *settings, Error *err) {
    return !is_d2skill(settings) || d2skill_check(settings, err);
}

bool method_create(Memory **out, const Settings *settings, Services *services, Error *err) {
    *out = NULL;
    return !is_d2skill(settings) ||
           d2skill_create(out, settings, services, contrast_reflector_create(), err);
}
