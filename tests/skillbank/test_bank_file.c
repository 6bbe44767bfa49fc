/* Reading and writing bank files. */
#include <unistd.h>

#include "engine/base/files.h"
#include "tests/skillbank/fixture.h"

#define STEP_SKILLS(skills) "{'task_skills':[],'step_skills':[" skills "]}"

static void every_field_survives_exactly(void **state) {
    Fixture *fixture = *state;
    cJSON *bank = parse_quoted(
        "{'version':1,'next_id':40,'task_skills':[{'skill_id':'task_003','title':'é \\'%s\\'',"
        "'principle':'a\\nb','when_to_apply':'w','retrieval_obs':'k','utility':0.30000000000000004,"
        "'retrieval_count':5000000000,'last_retrieval_step':7,'created_at_step':2,"
        "'origin':{'reflector':'self','task_id':'train/a','group':0,'failed_rollout':3,"
        "'successful_rollout':0,'wrong_turn':1}}],"
        "'step_skills':[{'skill_id':'gen_001','title':'t','principle':'p','when_to_apply':'',"
        "'retrieval_topic':'k','utility':0,'retrieval_count':0,'last_retrieval_step':0,"
        "'created_at_step':0}]}");
    Error err;
    assert_ok(fixture->memory->load(fixture->memory, bank, &err), &err);
    char *expected = json_print(bank, false), *saved = print_bank(fixture);
    assert_string_equal(saved, expected);
    assert_true(skill_number(fixture, "task_003", "utility") == 0.1 + 0.2);
    free(saved);
    free(expected);
    cJSON_Delete(bank);
}

static void a_bad_bank_is_refused_with_its_cause(void **state) {
    Fixture *fixture = *state;
    static const char *const CASES[][2] = {
        {"[]", "not a JSON object"},
        {"{}", "no \"task_skills\" list (its keys: none)"},
        {"{'general_skills':[],'common_mistakes':[]}", "general_skills, common_mistakes"},
        {"{'task_skills':[],'step_skills':{}}", "no \"step_skills\" list"},
        {"{'task_skills':[],'step_skills':[],'task_skills':[]}", "task_skills comes twice"},
        {"{'version':2}", "format version 2, and this program reads version 1"},
        {"{'version':'0.1.0','seed':0}", "not a skill bank"},
        {"{'version':'1','task_skills':[]}", "version must be a whole number"},
        {"{'next_id':1.5}", "next_id must be a whole number"},
        {STEP_SKILLS("3"), "step_skills[0]: a skill must be an object"},
        {STEP_SKILLS(SKILL("a", "k", "") ",{}"), "step_skills[1]: skill_id is missing"},
        {STEP_SKILLS(SKILL("", "k", "")), "skill_id is empty"},
        {STEP_SKILLS(SKILL("step_99999999999999999999", "k", "")), "must be below"},
        {"{'task_skills':[" SKILL("a", "k", "") "],'step_skills':[" SKILL("a", "k", "") "]}",
         "step_skills[0]: skill \"a\": its skill_id is used twice"},
        {STEP_SKILLS("{'skill_id':'a','title':1}"), "title must be a string"},
        {STEP_SKILLS("{'skill_id':'a','title':'t'}"), "principle is missing"},
        {STEP_SKILLS("{'skill_id':'a','title':'t','principle':'p'}"), "retrieval_obs is missing"},
        {STEP_SKILLS(SKILL("a", "k", ",'when_to_apply':[]")), "when_to_apply must be a string"},
        {STEP_SKILLS(SKILL("a", "k", ",'utility':'high'")), "utility must be a finite number"},
        {STEP_SKILLS(SKILL("a", "k", ",'utility':1e999")), "utility must be a finite number"},
        {STEP_SKILLS(SKILL("a", "k", ",'retrieval_count':-1")), "retrieval_count must be"},
        {STEP_SKILLS(SKILL("a", "k", ",'last_retrieval_step':0.5")), "last_retrieval_step must be"},
        {STEP_SKILLS(SKILL("a", "k", ",'created_at_step':1e30")), "created_at_step must be"},
        {STEP_SKILLS(SKILL("a", "k", ",'origin':'o3'")), "origin must be an object"},
        {STEP_SKILLS(SKILL("a", "k", ",'origin':{'reflector':'r','task_id':'t','group':0}")),
         "origin: failed_rollout is missing"},
    };
    load_bank(fixture, "", SKILL("kept", "k", ""));
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        cJSON *bank = parse_quoted(CASES[i][0]);
        Error err;
        assert_false(fixture->memory->load(fixture->memory, bank, &err));
        assert_contains(err.message, CASES[i][1]);
        assert_pool(fixture, "step_skills", "kept");
        cJSON_Delete(bank);
    }
}

static void assert_init_refused(Fixture *fixture, const char *cause) {
    Error err;
    assert_false(method_check(&fixture->options, &fixture->run, true, &err));
    assert_contains(err.message, "skills.init");
    assert_contains(err.message, fixture->options.memory.init);
    assert_contains(err.message, cause);
    Memory *memory = fixture->memory;
    assert_false(
        method_create(&memory, &fixture->options, &fixture->run, &fixture->embedder.client, &err));
    assert_null(memory);
}

static void skills_init_reads_a_bank_in_the_authors_layout(void **state) {
    Fixture *fixture = *state;
    char path[] = "/tmp/twinroll-bank-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    free(fixture->options.memory.init);
    fixture->options.memory.init = alloc_string(path);
    assert_init_refused(fixture, "not valid JSON");

    /* Their pools number ids apart, and a skill may lack figures or have other members. */
    cJSON *bank = parse_quoted("{'task_skills':[{'skill_id':'task_012','title':'t','principle':'p',"
                               "'retrieval_obs':'[1]','utility':null}],"
                               "'step_skills':[{'skill_id':'step_012','title':'t','principle':'p',"
                               "'retrieval_obs':'[1]','origin':'o3'}]}");
    Error err;
    assert_ok(json_write(path, bank, &err), &err);
    assert_ok(method_check(&fixture->options, &fixture->run, true, &err), &err);
    fixture->memory->destroy(fixture->memory);
    assert_ok(method_create(&fixture->memory, &fixture->options, &fixture->run,
                            &fixture->embedder.client, &err),
              &err);
    const Group *group = play_pair(fixture, "[1]", "[1]|go|lost", "[1]|go|lost");
    assert_ids(&group->episodes[1].task_skills, "task_012");
    finish_step(fixture, 1);
    assert_pool(fixture, "step_skills", "step_012 step_013");

    assert_int_equal(unlink(path), 0);
    assert_init_refused(fixture, "No such file");
    cJSON_Delete(bank);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(every_field_survives_exactly),
        FIXTURE_TEST(a_bad_bank_is_refused_with_its_cause),
        FIXTURE_TEST(skills_init_reads_a_bank_in_the_authors_layout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
