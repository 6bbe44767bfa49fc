#include "skillbank/methods.h"

#include "skillbank/d2skill/d2skill.h"
#include "skillbank/empo2/empo2.h"
#include "skillbank/reflectors/reflectors.h"

static bool has_skills(const Settings *settings) {
    return text_equal(settings->method, "d2skill") || text_equal(settings->method, "hybrid");
}

static bool has_tips(const Settings *settings) { return text_equal(settings->method, "empo2"); }

bool method_embeds(const Settings *settings) { return has_skills(settings) || has_tips(settings); }

bool method_check(const Settings *settings, bool trains, Error *err) {
    if (!api_check_secrets(settings, err)) return false;
    if (has_tips(settings)) return empo2_check(settings, err);
    return !has_skills(settings) ||
           (d2skill_check(settings, err) &&
            (!trains || settings->skills_frozen || reflector_check(settings, err)));
}

bool method_create(Memory **out, const Settings *settings, ModelClient *client, Error *err) {
    *out = NULL;
    if (has_tips(settings)) return empo2_create(out, settings, client, err);
    return !has_skills(settings) ||
           d2skill_create(out, settings, client, reflector_create(settings, client), err);
}
