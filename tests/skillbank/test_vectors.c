/* Replays operations recorded from the D2Skill authors' bank, through the Memory interface. */
#include <math.h>
#include <stdio.h>

#include "engine/base/files.h"
#include "tests/skillbank/fixture.h"

/* The file has a line for each operation, and one to start each bank. */
enum { N_OPERATIONS = 699, N_BANKS = 3, EXIT_SKIPPED = 77 };

static const char *shared_folder(void) {
    const char *folder = getenv("TWINROLL_SHARED");
    return folder ? folder : "../shared";
}

static char *vectors_path(void) { return path_join(shared_folder(), "vectors/skillbank.jsonl"); }

static int integer(const cJSON *json, const char *key) { return (int)json_number(json, key, -1); }

static void add_strings(Strings *strings, const cJSON *array) {
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, array) strings_add(strings, item->valuestring);
}

static void assert_same_ids(const Strings *ids, const cJSON *expected) {
    cJSON *found = json_from_strings(ids);
    char *found_text = json_print(found, false), *expected_text = json_print(expected, false);
    assert_string_equal(found_text, expected_text);
    free(found_text);
    free(expected_text);
    cJSON_Delete(found);
}

static Fixture *start_bank(const cJSON *op) {
    Fixture *fixture = fixture_create();
    MethodOptions *options = &fixture->options;
    options->skills.similarity_weight = json_number(op, "similarity_weight", NAN);
    options->skills.ucb = json_number(op, "ucb", NAN);
    options->skills.beta = json_number(op, "beta", NAN);
    options->skills.min_similarity = json_number(op, "min_similarity", NAN);
    options->skills.capacity = integer(op, "capacity");
    options->skills.protect_steps = integer(op, "protect_steps");
    options->skills.candidates = integer(op, "candidates");
    options->skills.top_k = integer(op, "top_k");
    /* The operations say when to add and prune. */
    options->skills.reflect_below = 0;
    options->skills.prune_every = 0;
    return fixture;
}

static void apply_items(Fixture *fixture, const char *text, int step) {
    cJSON *items = parse_quoted(text);
    Error err;
    assert_ok(fixture->memory->apply(fixture->memory, items, step, &err), &err);
    cJSON_Delete(items);
}

static void replay_add(Fixture *fixture, const cJSON *op) {
    char *key = json_print(json_get(op, "key"), false);
    char *items =
        text_format("[{'lesson':{'%s':{'title':'t','principle':'p','retrieval_obs':'%s'}}}]",
                    json_string(op, "pool", ""), key);
    apply_items(fixture, items, integer(op, "step"));
    assert_true(skill_number(fixture, json_string(op, "id", ""), "created_at_step") ==
                integer(op, "step"));
    free(items);
    free(key);
}

static void replay_retrieve(Fixture *fixture, const cJSON *op) {
    char *query = json_print(json_get(op, "query"), false);
    Episode *episode = &add_group(fixture, query, 2)->episodes[1];
    const Turn *turn = add_turn(fixture, episode, query, "");
    bool of_task = text_equal(json_string(op, "pool", ""), "task");
    assert_same_ids(of_task ? &episode->task_skills : &turn->step_skills, json_get(op, "expect"));
    groups_free(&fixture->groups);
    free(query);
}

static void add_recorded_group(Fixture *fixture, const cJSON *json) {
    const cJSON *baselines = json_get(json, "baseline_success");
    const cJSON *rollouts = json_get(json, "skill_rollouts"), *item = NULL, *ids = NULL;
    int n_episodes = cJSON_GetArraySize(baselines) + cJSON_GetArraySize(rollouts);
    Episode *episode = add_group(fixture, "task", n_episodes)->episodes;
    cJSON_ArrayForEach (item, baselines) {
        play(fixture, episode++, item->valueint ? "start|go|won" : "start|go|lost");
    }
    cJSON_ArrayForEach (item, rollouts) {
        episode->success = integer(item, "success") == 1;
        add_strings(&episode->task_skills, json_get(json, "task_skills"));
        const cJSON *turns = json_get(item, "step_skills_by_turn");
        cJSON_ArrayForEach (ids, turns) {
            VEC_PUSH(&episode->turns, (Turn){.observation = alloc_string("start")});
            add_strings(&VEC_LAST(&episode->turns).step_skills, ids);
        }
        episode++;
    }
}

static void replay_credit(Fixture *fixture, const cJSON *op) {
    const cJSON *groups = json_get(op, "groups"), *expected = json_get(op, "expect"), *item = NULL;
    cJSON_ArrayForEach (item, groups) add_recorded_group(fixture, item);
    cJSON *items = review_groups(fixture, integer(op, "step"));
    Error err;
    assert_ok(fixture->memory->apply(fixture->memory, items, integer(op, "step"), &err), &err);
    cJSON_Delete(items);

    assert_true(cJSON_GetArraySize(expected) > 0);
    cJSON_ArrayForEach (item, expected) {
        double utility = skill_number(fixture, item->string, "utility");
        /* Both sides work in doubles; this allows for the digits that the file keeps. */
        if (fabs(utility - cJSON_GetArrayItem(item, 0)->valuedouble) > 1e-9)
            fail_msg("%s has utility %.17g", item->string, utility);
        assert_true(skill_number(fixture, item->string, "retrieval_count") ==
                    cJSON_GetArrayItem(item, 1)->valuedouble);
    }
}

/* Saved pools keep their order, so what `before` has beyond `after` shows in one pass. */
static void add_removed(Strings *removed, const cJSON *before, const cJSON *after) {
    const cJSON *skill = NULL, *kept = after->child;
    cJSON_ArrayForEach (skill, before) {
        if (kept && cJSON_Compare(skill, kept, true))
            kept = kept->next;
        else
            strings_add(removed, json_string(skill, "skill_id", ""));
    }
    assert_null(kept);
}

static void replay_prune(Fixture *fixture, const cJSON *op) {
    cJSON *before = fixture->memory->save(fixture->memory);
    fixture->options.skills.prune_every = 1;
    apply_items(fixture, "[]", integer(op, "step"));
    fixture->options.skills.prune_every = 0;
    cJSON *after = fixture->memory->save(fixture->memory);

    Strings removed = {0};
    add_removed(&removed, json_get(before, "step_skills"), json_get(after, "step_skills"));
    add_removed(&removed, json_get(before, "task_skills"), json_get(after, "task_skills"));
    assert_same_ids(&removed, json_get(op, "expect_removed"));
    strings_free(&removed);
    cJSON_Delete(before);
    cJSON_Delete(after);
}

static void replay(Fixture **fixture, const cJSON *op) {
    static const struct {
        const char *name;
        void (*replay)(Fixture *, const cJSON *);
    } KINDS[] = {{"add", replay_add},
                 {"retrieve", replay_retrieve},
                 {"credit", replay_credit},
                 {"prune", replay_prune}};
    const char *name = json_string(op, "op", "");
    if (text_equal(name, "new")) {
        fixture_destroy(*fixture);
        *fixture = start_bank(op);
        return;
    }
    for (size_t i = 0; *fixture && i < COUNT_OF(KINDS); i++) {
        if (!text_equal(name, KINDS[i].name)) continue;
        KINDS[i].replay(*fixture, op);
        return;
    }
    fail_msg("unexpected operation \"%s\"", name);
}

static void every_operation_gives_the_authors_result(void **state) {
    (void)state;
    char *path = vectors_path();
    Text lines = {0};
    Error err;
    assert_ok(file_read(&lines, path, JSON_MAX_FILE_BYTES, &err), &err);
    Fixture *fixture = NULL;
    int n_lines = 0;
    for (char *rest = lines.items; rest && *rest; n_lines++) {
        const char *line = strsep(&rest, "\n");
        cJSON *op = NULL;
        assert_ok(json_parse(&op, line, strlen(line), &err), &err);
        replay(&fixture, op);
        cJSON_Delete(op);
    }
    assert_int_equal(n_lines, N_OPERATIONS + N_BANKS);
    fixture_destroy(fixture);
    VEC_FREE(&lines);
    free(path);
}

int main(void) {
    char *path = vectors_path();
    bool found = path_exists(path);
    if (!found) printf("skipped: there is no %s; set TWINROLL_SHARED\n", path);
    free(path);
    if (!found) return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_gives_the_authors_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
