/* What config.c assumes of the rows of all modules together. */
#include "tests/engine/rig.h"
#include "tools/twinroll/shared/settings.h"

static void every_key_and_field_is_unique(void **state) {
    (void)state;
    Settings settings = {0};
    ConfigFields fields = config_fields(settings_config(&settings));
    assert_true(fields.n > 100);
    for (const ConfigField *a = fields.items; a < fields.items + fields.n; a++) {
        const char *key = a->row->key;
        if (!*key || strlen(key) > CONFIG_MAX_KEY_BYTES || strchr(key, '.') != strrchr(key, '.') ||
            text_equal(key, "version"))
            fail_msg("\"%s\" cannot be a key", key);
        for (const ConfigField *b = fields.items; b < fields.items + fields.n; b++) {
            /* "model" beside "model.x" would be one member of a nested config. */
            const char *other = b->row->key;
            bool is_taken = text_starts_with(other, key) && strchr(".", other[strlen(key)]);
            if (a != b && (is_taken || a->value == b->value))
                fail_msg("%s clashes with %s", key, other);
        }
    }
    VEC_FREE(&fields);
}

static void every_default_is_allowed(void **state) {
    (void)state;
    Settings settings = {0};
    ConfigFields fields = config_fields(settings_config(&settings));
    for (size_t i = 0; i < fields.n; i++) {
        const ConfigRow *row = fields.items[i].row;
        double max = row->kind == CONFIG_FLAG ? 1 : row->max;
        if (row->kind == CONFIG_CHOICE)
            for (max = -1; row->names[(int)max + 1];) max++;
        bool is_whole =
            row->kind == CONFIG_NUMBER || (row->number == (int)row->number && max <= INT32_MAX);
        if (!(row->number >= row->min && row->number <= max && is_whole))
            fail_msg("the default of %s is outside its range", row->key);
    }
    VEC_FREE(&fields);
}

static void a_written_config_reads_back_the_same(void **state) {
    (void)state;
    Settings written, read;
    settings_init(&written);
    settings_init(&read);
    Error err;
    assert_true(settings_override(&written, "env.command=[\"a\"]", &err));
    assert_true(settings_override(&written, "device=cpu", &err));
    Strings changed = config_differences(settings_config(&written), settings_config(&read));
    assert_int_equal(changed.n, 2);
    strings_free(&changed);
    cJSON *json = config_to_json(settings_config(&written));
    if (!config_apply(settings_config(&read), json, &err)) fail_msg("%s", err.message);
    changed = config_differences(settings_config(&written), settings_config(&read));
    assert_int_equal(changed.n, 0);
    cJSON_Delete(json);
    settings_free(&read);
    settings_free(&written);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_key_and_field_is_unique),
        cmocka_unit_test(every_default_is_allowed),
        cmocka_unit_test(a_written_config_reads_back_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
