#include "tests/skillbank/fixture.h"

#include <math.h>

#include "engine/base/rng.h"

static void fake_vector(float *vector, const char *text) {
    const char *bracket = strrchr(text, '[');
    cJSON *list = bracket ? cJSON_Parse(bracket) : NULL;
    Rng rng = {.key = rng_derive_text(0, text)};
    double values[FAKE_WIDTH], squares = 0.0;
    for (int i = 0; i < FAKE_WIDTH; i++) {
        const cJSON *item = cJSON_GetArrayItem(list, i);
        values[i] = list ? (item ? item->valuedouble : 0.0) : rng_uniform(&rng) - 0.5;
        squares += values[i] * values[i];
    }
    for (int i = 0; i < FAKE_WIDTH; i++) vector[i] = (float)(values[i] / sqrt(squares));
    cJSON_Delete(list);
}

static cJSON *collect_alone(ModelClient *client, const Groups *groups, cJSON *items) {
    (void)groups;
    (void)client;
    return items;
}

static bool fake_embed(ModelClient *client, float *vectors, const char *const *texts,
                       size_t n_texts, Error *err) {
    FakeEmbedder *embedder = (FakeEmbedder *)client;
    if (embedder->broken) return error_set(err, "the embedder is broken");
    embedder->n_calls++;
    embedder->n_texts += n_texts;
    for (size_t i = 0; i < n_texts; i++) fake_vector(vectors + i * FAKE_WIDTH, texts[i]);
    return true;
}

void assert_ok(bool ok, const Error *err) {
    if (!ok) fail_msg("%s", err->message);
}

void assert_contains(const char *text, const char *part) {
    if (!text || !strstr(text, part)) fail_msg("no \"%s\" in \"%s\"", part, text ? text : "");
}

void assert_ids(const Strings *ids, const char *expected) {
    Text joined = {0};
    for (size_t i = 0; i < ids->n; i++) text_addf(&joined, "%s%s", i ? " " : "", ids->items[i]);
    assert_string_equal(joined.n ? joined.items : "", expected);
    VEC_FREE(&joined);
}

Fixture *fixture_create(void) {
    Fixture *fixture = NEW(Fixture);
    fixture->embedder.client =
        (ModelClient){.embedding_width = FAKE_WIDTH, .embed = fake_embed, .collect = collect_alone};
    config_init(CONFIG_OF(METHOD_ROWS, &fixture->options));
    fixture->run = (RunInfo){.n_steps = 160, .group_size = 8, .max_turns = 50, .key_env = ""};
    char why[DEVICE_MESSAGE_BYTES];
    fixture->device = cpu_device_open((CpuOptions){.n_threads = 1, .isa = "auto"}, why);
    if (!fixture->device) fail_msg("%s", why);
    Error err;
    assert_ok(method_create(&fixture->memory, &fixture->options, &fixture->run,
                            &fixture->embedder.client, &err),
              &err);
    return fixture;
}

void fixture_destroy(Fixture *fixture) {
    if (!fixture) return;
    groups_free(&fixture->groups);
    fixture->memory->destroy(fixture->memory);
    fixture->device->close(fixture->device);
    config_free(CONFIG_OF(METHOD_ROWS, &fixture->options));
    free(fixture);
}

int fixture_setup(void **state) {
    *state = fixture_create();
    return 0;
}

int fixture_teardown(void **state) {
    fixture_destroy(*state);
    return 0;
}

void change_setting(Fixture *fixture, const char *assignment) {
    Error err;
    assert_ok(config_override(CONFIG_OF(METHOD_ROWS, &fixture->options), assignment, &err), &err);
}

cJSON *parse_quoted(const char *text) {
    char *copy = alloc_string(text);
    for (char *at = strchr(copy, '\''); at; at = strchr(at, '\'')) *at = '"';
    cJSON *json = NULL;
    Error err;
    assert_ok(json_parse(&json, copy, strlen(copy), &err), &err);
    free(copy);
    return json;
}

void load_bank(Fixture *fixture, const char *task_skills, const char *step_skills) {
    char *text = text_format("{'task_skills':[%s],'step_skills':[%s]}", task_skills, step_skills);
    cJSON *json = parse_quoted(text);
    Error err;
    assert_ok(fixture->memory->load(fixture->memory, json, &err), &err);
    cJSON_Delete(json);
    free(text);
}

char *print_bank(const Fixture *fixture) {
    cJSON *bank = fixture->memory->save(fixture->memory);
    char *text = json_print(bank, false);
    cJSON_Delete(bank);
    return text;
}

void assert_pool(const Fixture *fixture, const char *pool, const char *expected_ids) {
    cJSON *bank = fixture->memory->save(fixture->memory);
    Strings ids = {0};
    const cJSON *skills = json_get(bank, pool), *skill = NULL;
    assert_non_null(skills);
    cJSON_ArrayForEach (skill, skills) strings_add(&ids, json_string(skill, "skill_id", ""));
    assert_ids(&ids, expected_ids);
    strings_free(&ids);
    cJSON_Delete(bank);
}

double skill_number(const Fixture *fixture, const char *id, const char *field) {
    cJSON *bank = fixture->memory->save(fixture->memory);
    double number = NAN;
    const cJSON *pool = NULL, *skill = NULL;
    cJSON_ArrayForEach (pool, bank) {
        cJSON_ArrayForEach (skill, pool) {
            if (text_equal(json_string(skill, "skill_id", ""), id))
                number = json_number(skill, field, NAN);
        }
    }
    cJSON_Delete(bank);
    if (isnan(number)) fail_msg("the bank has no %s of %s", field, id);
    return number;
}

Group *add_group(Fixture *fixture, const char *task, int n_episodes) {
    Group *group = groups_add(&fixture->groups, task, 0, n_episodes);
    for (int e = 0; e < n_episodes; e++) {
        group->episodes[e].task = alloc_string(task);
        group->episodes[e].arm = fixture->memory->arm(fixture->memory, 1, e, n_episodes);
    }
    return group;
}

Turn *add_turn(Fixture *fixture, Episode *episode, const char *observation, const char *action) {
    VEC_PUSH(&episode->turns, (Turn){.observation = alloc_string(observation)});
    Error err;
    if (episode->arm == ARM_SKILL)
        assert_ok(fixture->memory->recall(fixture->memory, &episode, 1, &err), &err);
    VEC_LAST(&episode->turns).action = alloc_string(action);
    return &VEC_LAST(&episode->turns);
}

void play(Fixture *fixture, Episode *episode, const char *script) {
    char *copy = alloc_string(script), *rest = copy;
    const char *observation = strsep(&rest, "|");
    while (rest) {
        char *reward = strsep(&rest, "|");
        Turn *turn = add_turn(fixture, episode, observation, strsep(&reward, "$"));
        turn->reward = reward ? strtod(reward, NULL) : 0;
        observation = strsep(&rest, "|");
    }
    episode->last_observation = alloc_string(observation);
    episode->success = text_equal(observation, "won");
    episode->out_of_turns =
        !text_equal(observation, "lost") && episode->turns.n == (size_t)fixture->run.max_turns;
    free(copy);
}

Group *play_pair(Fixture *fixture, const char *task, const char *baseline, const char *skill) {
    Group *group = add_group(fixture, task, 2);
    play(fixture, &group->episodes[0], baseline);
    play(fixture, &group->episodes[1], skill);
    return group;
}

/* The CPU device's memory is the host's. */
static void compute_credits(Device *device, Group *group) {
    Outcome *episodes = NEW_ARRAY(Outcome, group->n_episodes);
    int32_t n_turns = 0;
    for (int e = 0; e < group->n_episodes; e++) {
        const Episode *episode = &group->episodes[e];
        episodes[e] = (Outcome){.first_turn = n_turns,
                                .n_turns = (int32_t)episode->turns.n,
                                .success = episode->success,
                                .skill_arm = episode->arm == ARM_SKILL,
                                .failed = episode->error != NULL};
        n_turns += episodes[e].n_turns;
    }
    uint8_t *turn_invalid = NEW_ARRAY(uint8_t, n_turns);
    float *advantages = NEW_ARRAY(float, n_turns);
    EpisodeCredit *credits = NEW_ARRAY(EpisodeCredit, group->n_episodes);
    GroupCredit group_credit = {0};
    device->advantages(device, &group_credit, credits, advantages,
                       &(Outcomes){.n_groups = 1,
                                   .starts = (int32_t[]){0, group->n_episodes},
                                   .episodes = episodes,
                                   .turn_invalid = turn_invalid});
    assert_null(device->sync(device));
    group->paired = group_credit.paired;
    group->credit = group_credit.credit;
    for (int e = 0; e < group->n_episodes; e++) group->episodes[e].credit = credits[e].credit;
    free(credits);
    free(advantages);
    free(turn_invalid);
    free(episodes);
}

cJSON *review_groups(Fixture *fixture, int step) {
    for (size_t g = 0; g < fixture->groups.n; g++)
        compute_credits(fixture->device, &fixture->groups.items[g]);
    cJSON *items = NULL;
    Error err;
    assert_ok(fixture->memory->review(fixture->memory, &items, &fixture->groups, step, &err), &err);
    if (fixture->memory->conclude)
        assert_ok(fixture->memory->conclude(fixture->memory, &err), &err);
    assert_int_equal(cJSON_GetArraySize(items), fixture->groups.n);
    groups_free(&fixture->groups);

    char *text = json_print(items, false);
    cJSON_Delete(items);
    assert_ok(json_parse(&items, text, strlen(text), &err), &err);
    free(text);
    return items;
}

cJSON *report_step(Fixture *fixture, int step) {
    cJSON *items = review_groups(fixture, step), *metrics = cJSON_CreateObject();
    Error err;
    assert_ok(fixture->memory->apply(fixture->memory, items, step, &err), &err);
    fixture->memory->report(fixture->memory, metrics, step);
    cJSON_Delete(items);
    return metrics;
}

void finish_step(Fixture *fixture, int step) { cJSON_Delete(report_step(fixture, step)); }
