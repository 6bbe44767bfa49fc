#include "envs/alfworld/display_names.h"

/* ALFWorld unescapes these when it names an entity, but not when it counts its kind. */
static bool has_escape(const char *noun) {
    static const char *const ESCAPES[] = {"_minus_", "_plus_", "_dot_", "_comma_"};
    for (size_t i = 0; i < COUNT_OF(ESCAPES); i++)
        if (strstr(noun, ESCAPES[i])) return true;
    return false;
}

/* The noun is what comes before the first "_bar_". An id with none gets a space and no number. */
static char *next_name(StringMap *counts, const char *id) {
    const char *bar = strstr(id, "_bar_");
    if (!bar) return text_format("%s ", id);
    Text name = {0};
    text_add_bytes(&name, id, (size_t)(bar - id));
    if (strstr(id, "basin")) text_add(&name, "basin");
    int64_t n_before = string_map_get(counts, name.items, name.n), number = MAX(n_before, 0) + 1;
    string_map_put(counts, name.items, name.n, number);
    text_addf(&name, " %d", (int)number);
    return text_take(&name);
}

bool display_names_assign(World *world, const bool *is_mentioned, Error *err) {
    StringMap counts = {0};
    bool ok = true;
    for (size_t i = world->entities.n; ok && i-- > 0;) { /* a noun's last id is its number 1 */
        if (!is_mentioned[i]) continue;
        const char *id = world->entity_ids.list.items[i];
        world->entities.items[i].name = next_name(&counts, id);
        if (has_escape(world->entities.items[i].name))
            ok = error_set(err, "%s: an escape before the first _bar_ is not supported", id);
    }
    string_map_free(&counts);
    return ok;
}
