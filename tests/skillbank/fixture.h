/* fixture.h: a D2Skill Memory with a fake embedder, driven as the step loop drives it. */
#ifndef TESTS_SKILLBANK_FIXTURE_H
#define TESTS_SKILLBANK_FIXTURE_H
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "kernels/device.h"
#include "skillbank/methods.h"

enum { FAKE_WIDTH = 8 };

/* A text whose last bracket opens a list, such as "egg [3, 4]", embeds as those numbers scaled to
 * unit length. Any other text embeds as a hash of itself. */
typedef struct {
    ModelClient client;
    size_t n_calls, n_texts;
    bool broken;
} FakeEmbedder;

typedef struct {
    FakeEmbedder embedder;
    RunInfo run;
    MethodOptions options; /* the Memory borrows both, so a test may change them between calls */
    Memory *memory;
    Device *device;
    Groups groups; /* of the step under way */
} Fixture;

Fixture *fixture_create(void);
void fixture_destroy(Fixture *fixture);
int fixture_setup(void **state);
int fixture_teardown(void **state);
#define FIXTURE_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

/* Takes "key=value". */
void change_setting(Fixture *fixture, const char *assignment);

void assert_ok(bool ok, const Error *err);
void assert_contains(const char *text, const char *part);
/* `expected` is the ids with a space between each two. */
void assert_ids(const Strings *ids, const char *expected);
/* JSON written with ' for ". */
cJSON *parse_quoted(const char *text);

/* Loads a bank from lists of skills, which the macro writes with the id as the title. */
#define SKILL(id, key, more)                                                                       \
    "{'skill_id':'" id "','title':'" id "','principle':'p','retrieval_obs':'" key "'" more "}"
void load_bank(Fixture *fixture, const char *task_skills, const char *step_skills);
/* The saved bank as text, for the caller to free. */
char *print_bank(const Fixture *fixture);
/* Checks the ids in "task_skills" or "step_skills". */
void assert_pool(const Fixture *fixture, const char *pool, const char *expected_ids);
/* A number of a skill in the saved bank. */
double skill_number(const Fixture *fixture, const char *id, const char *field);

/* Adds a group of episodes with no turns, in the arms that the Memory gives them. */
Group *add_group(Fixture *fixture, const char *task, int n_episodes);
/* Adds a turn, and in the skill arm recalls for it. */
Turn *add_turn(Fixture *fixture, Episode *episode, const char *observation, const char *action);
/* Plays "observation|action|...|last observation". The episode succeeds if that is "won". An action
 * that ends in "$2" earns 2. */
void play(Fixture *fixture, Episode *episode, const char *script);
/* Adds a group of two. */
Group *play_pair(Fixture *fixture, const char *task, const char *baseline, const char *skill);

/* Sets the groups' credits with the CPU kernel and reviews them; then clears them. The items come
 * back through their printed form, as they would from another process. */
cJSON *review_groups(Fixture *fixture, int step);
/* Reviews, applies and reports. The metrics are for the caller to delete. */
cJSON *report_step(Fixture *fixture, int step);
void finish_step(Fixture *fixture, int step);

#endif
