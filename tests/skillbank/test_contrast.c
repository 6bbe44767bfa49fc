/* The lessons of the contrast reflector, on written transcripts and on games of chores. */
#include "engine/base/rng.h"
#include "envs/envs.h"
#include "tests/skillbank/fixture.h"

#define ROUTE "A|take|B|heat|C|put|won"
#define PLAN "T: take, heat, put"

typedef struct {
    const char *baseline, *failure;
    const char *step_skill, *observation, *task_skill; /* skills as "title: principle", or NULL */
} Case;

static void assert_skill(const cJSON *skill, const char *expected, const char *key) {
    if (!expected) {
        assert_null(skill);
        return;
    }
    char *line = text_format("%s: %s", json_string(skill, "title", "(none)"),
                             json_string(skill, "principle", ""));
    assert_string_equal(line, expected);
    assert_string_equal(json_string(skill, "retrieval_obs", ""), key);
    free(line);
}

static void assert_lessons(Fixture *fixture, const Case *cases, size_t n_cases) {
    for (const Case *c = cases; c < cases + n_cases; c++) {
        play_pair(fixture, "T", c->baseline, c->failure);
        cJSON *items = review_groups(fixture, 1);
        const cJSON *lesson = json_get(items->child, "lesson");
        assert_non_null(lesson);
        char *key =
            text_format("T\n\nCurrent observation: %s", c->step_skill ? c->observation : "");
        assert_skill(json_get(lesson, "step"), c->step_skill, key);
        assert_skill(json_get(lesson, "task"), c->task_skill, "T");
        free(key);
        cJSON_Delete(items);
    }
}

static void a_success_shows_the_way(void **state) {
    const char *heat = "After take: \"heat\" led to success";
    const char *take = "First move: \"take\" led to success";
    const Case cases[] = {
        {ROUTE, "A|wash|lost", take, "A", PLAN},
        {ROUTE, "A|take|B|wash|lost", heat, "B", PLAN},
        /* The failure makes a detour; gets there another way; gives no action. */
        {ROUTE, "A|look|X|turn|Y|back|A|take|B|wash|lost", heat, "B", PLAN},
        {ROUTE, "A|grab|B|wash|lost", heat, "B", PLAN},
        {ROUTE, "A|take|B||B", heat, "B", PLAN},
        /* The success makes detours. */
        {"A|wait|A||A|open|X|shut|A|take|B|heat|C|put|won", "A|wash|lost", take, "A", PLAN},
        {"A|jump|No. A|take|B|heat|C|put|won", "A|wash|lost", take, "A", PLAN},
        {ROUTE, "A|take|B|jump|No. B|wash|lost", heat, "No. B", PLAN},
        /* A place further on counts only if the failure goes on from it as the success did. */
        {ROUTE, "A|go|C|wait|lost", take, "A", PLAN},
        {"A|x|Y|y|Z|take|B|heat|won", "A|go|Z|take|B|wash|lost", heat, "B", "T: x, y, take, heat"},
        /* A long way back to an observation may have done something. */
        {"A|go|X|take|Y|back|A|put|won", "A|put|lost", "First move: \"go\" led to success", "A",
         "T: go, take, back, put"},
        /* Luck alone tells these apart. */
        {ROUTE, "A|take|B|heat|C|put|lost", NULL, NULL, PLAN},
        {"A|take|B|b|C|c|D|d|E|e|F|f|G|g|won", "A|x|lost", take, "A",
         "T: end with b, c, d, e, f, g"},
    };
    assert_lessons(*state, cases, COUNT_OF(cases));
}

static void a_failure_alone_yields_only_what_it_shows(void **state) {
    Fixture *fixture = *state;
    fixture->run.max_turns = 3;
    const char *loss = "A|x|lost", *idle = "Avoid: repeating \"open\" changed nothing";
    const Case cases[] = {
        {loss, "A|take|B|wash|lost", "Avoid: \"wash\" ended in failure", "B", NULL},
        {loss, "A|look|B|take|C|wash|lost", "Avoid: \"wash\" ended in failure", "C", NULL},
        {loss, "A|open|B|open|B|take|C", idle, "B", NULL},
        {loss, "A|open|B|look|C|open|No. C", idle, "C", NULL},
        {loss, "A|a|B|b|C|c|D", NULL, NULL, NULL},
        {loss, "A|go|B|go|C|go|D", NULL, NULL, NULL},
        {loss, "A|a|A|b|A|c|A", NULL, NULL, NULL},
        {loss, "A||A||A||A", NULL, NULL, NULL},
        {loss, "A||lost", NULL, NULL, NULL},
        {loss, "A|%s%n <action>\\|lost", "Avoid: \"%s%n <action>\\\" ended in failure", "A", NULL},
    };
    assert_lessons(fixture, cases, COUNT_OF(cases));
}

static void an_action_that_paid_is_neither_a_detour_nor_a_mistake(void **state) {
    Fixture *fixture = *state;
    fixture->run.max_turns = 3;
    const char *loss = "A|x|lost", *ring = "First move: \"ring\" led to success";
    const char *take = "First move: \"take\" led to success";
    const Case cases[] = {
        {"A|ring$1|A|wait|A|go|won", "A|go|lost", ring, "A", "T: ring, go"},
        {"A|ring|B|back$1|A|go|won", "A|go|lost", ring, "A", "T: ring, back, go"},
        /* What paid was undone; a cost is no gain. */
        {"A|take$1|B|drop|A|take|B|put|won", loss, take, "A", "T: take, put"},
        {"A|ring$-1|A|take|won", loss, take, "A", "T: take"},
        {loss, "A|take|B|wash$0.5|lost", NULL, NULL, NULL},
        {loss, "A|take|B|wash$-1|lost", "Avoid: \"wash\" ended in failure", "B", NULL},
        {loss, "A|dig$1|A|dig$1|A|go|B", NULL, NULL, NULL},
        {loss, "A|dig$1|A|dig|A|go$1|lost", "Avoid: repeating \"dig\" changed nothing", "A", NULL},
    };
    assert_lessons(fixture, cases, COUNT_OF(cases));
}

static char *repeat(const char *piece, int n_times, const char *end) {
    Text text = {0};
    for (int i = 0; i < n_times; i++) text_add(&text, piece);
    text_add(&text, end);
    return text_take(&text);
}

/* Two observations that differ in their last character are the same once it is the 801st. */
static void long_texts_are_cut_between_characters(void **state) {
    char *action = repeat("€", 81, ""), *quoted = repeat("€", 80, "...");
    char *skill_text = text_format("Avoid: repeating \"%s\" changed nothing", quoted);
    Fixture *fixture = *state;
    fixture->run.max_turns = 2;
    for (int n_same = 799; n_same <= 800; n_same++) {
        char *before = repeat("é", n_same, "1"), *after = repeat("é", n_same, "2");
        char *script = text_format("A|%s|%s|%s|%s", action, before, action, after);
        Case only = {"A|x|lost", script, n_same == 800 ? skill_text : NULL, before, NULL};
        assert_lessons(fixture, &only, 1);
        free(script);
        free(before);
        free(after);
    }
    free(skill_text);
    free(quoted);
    free(action);
}

typedef struct {
    Fixture *fixture;
    Env *env;
    const char *task_id;
    Episode *episode;
    Strings actions;
    bool done;
} Client;

static void on_reply(void *user, const EnvReply *reply) {
    Client *client = user;
    assert_null(reply->error);
    free(client->episode->last_observation);
    client->episode->last_observation = alloc_string(reply->observation);
    client->episode->success = reply->success;
    if (client->episode->turns.n) VEC_LAST(&client->episode->turns).reward = reply->reward;
    client->done = reply->done;
    strings_free(&client->actions);
    for (size_t i = 0; i < reply->n_actions; i++) strings_add(&client->actions, reply->actions[i]);
}

/* Follows `plan`, a list with ", " between actions, or if that is NULL plays at random. */
static void play_chore(Client *client, Episode *episode, char *plan, Rng *rng) {
    client->episode = episode;
    EnvEpisode *game = client->env->reset(client->env, client->task_id, 0, on_reply, client);
    bool planned = plan != NULL;
    while (!client->done && episode->turns.n < 6 && (plan || !planned)) {
        const char *action = "dance";
        if (planned)
            action = strsep(&plan, ",");
        else if (rng_below(rng, 8) > 0 && client->actions.n > 0)
            action = client->actions.items[rng_below(rng, client->actions.n)];
        const Turn *turn = add_turn(client->fixture, episode, episode->last_observation,
                                    action + (*action == ' '));
        client->env->step(client->env, game, turn->action);
    }
    client->env->release(client->env, game);
    strings_free(&client->actions);
}

/* Returns whether random play gave a plan. If so, the plan must win the game. */
static bool check_chore(Client *client, Rng *rng) {
    Group *group = add_group(client->fixture, client->task_id, 200);
    for (int e = 0; e < group->n_episodes; e++) play_chore(client, &group->episodes[e], NULL, rng);
    cJSON *items = review_groups(client->fixture, 1);
    const cJSON *lesson = json_get(items->child, "lesson");
    const char *plan = json_string(json_get(lesson, "task"), "principle", NULL);
    if (plan) {
        Episode *episode = add_group(client->fixture, client->task_id, 2)->episodes;
        char *actions = alloc_string(plan);
        play_chore(client, episode, actions, rng);
        if (!episode->success || strstr(plan, "dance")) fail_msg("%s: %s", client->task_id, plan);
        assert_non_null(json_get(lesson, "step"));
        groups_free(&client->fixture->groups);
        free(actions);
    }
    cJSON_Delete(items);
    return plan != NULL;
}

static void plans_from_random_play_win_at_chores(void **state) {
    Client client = {.fixture = *state};
    Strings task_ids = {0};
    Error err;
    assert_ok(chores_create(&client.env,
                            &(EnvOptions){.difficulty = 1, .train_split = "", .val_split = ""},
                            &client.fixture->run, NULL, &err),
              &err);
    assert_ok(client.env->list_tasks(client.env, &task_ids, SPLIT_TRAIN, &err), &err);
    Rng rng = {.key = 1};
    int n_plans = 0;
    for (int i = 0; i < 100; i++) {
        client.task_id = task_ids.items[rng_below(&rng, task_ids.n)];
        n_plans += check_chore(&client, &rng);
    }
    assert_true(n_plans >= 20);
    strings_free(&task_ids);
    client.env->destroy(client.env);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_success_shows_the_way),
        FIXTURE_TEST(a_failure_alone_yields_only_what_it_shows),
        FIXTURE_TEST(an_action_that_paid_is_neither_a_detour_nor_a_mistake),
        FIXTURE_TEST(long_texts_are_cut_between_characters),
        FIXTURE_TEST(plans_from_random_play_win_at_chores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
