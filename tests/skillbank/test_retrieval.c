/* What `recall` finds, what it shows, and what it asks of the embedder. */
#include "engine/base/rng.h"
#include "skillbank/retrieval/embedding.h"
#include "tests/skillbank/fixture.h"

static Episode *new_skill_episode(Fixture *fixture, const char *task) {
    return &add_group(fixture, task, 2)->episodes[1];
}

static void assert_finds(Fixture *fixture, const char *observation, const char *expected) {
    Episode *episode = new_skill_episode(fixture, "task");
    assert_ids(&add_turn(fixture, episode, observation, "")->step_skills, expected);
}

static void threshold_comes_before_utility(void **state) {
    Fixture *fixture = *state;
    load_bank(fixture, "", SKILL("far", "[3,4]", ",'utility':1") "," SKILL("near", "[4,3]", ""));
    fixture->options.skills.top_k = 1;
    fixture->options.skills.min_similarity = 0.59;
    assert_finds(fixture, "[1,0]", "far");
    fixture->options.skills.min_similarity = 0.61;
    assert_finds(fixture, "[1,0]", "near");
    fixture->options.skills.min_similarity = 0.81;
    assert_finds(fixture, "[1,0]", "");
}

static void an_equal_key_passes_a_threshold_of_one(void **state) {
    Fixture *fixture = *state;
    fixture->options.skills.min_similarity = 1;
    for (int i = 0; i < 20; i++) {
        char *observation = text_format("room %d", i);
        char *skill = text_format(SKILL("a", "task\\n\\nCurrent observation: %s", ""), observation);
        load_bank(fixture, "", skill);
        assert_finds(fixture, observation, "a");
        assert_finds(fixture, "elsewhere", "");
        free(skill);
        free(observation);
    }
}

static void ties_go_to_the_ucb_score_and_then_to_age(void **state) {
    Fixture *fixture = *state;
    load_bank(fixture, "",
              SKILL("used", "[1]", ",'retrieval_count':9") ","          //
              SKILL("old", "[1]", "") "," SKILL("young", "[1]", "") "," //
              SKILL("worst", "[1]", ",'utility':-1") "," SKILL("best", "[1]", ",'utility':1"));
    fixture->options.skills.top_k = 10;
    assert_finds(fixture, "[1]", "best old young used worst");
    fixture->options.skills.similarity_weight = 1;
    assert_finds(fixture, "[1]", "best old young used worst");
    fixture->options.skills.candidates = 2;
    assert_finds(fixture, "[1]", "best old");
}

static void equal_scores_at_different_cosines_go_to_age(void **state) {
    Fixture *fixture = *state;
    load_bank(fixture, "", SKILL("old", "[4,3]", "") "," SKILL("near", "[1,0]", ""));
    fixture->options.skills.similarity_weight = 0;
    assert_finds(fixture, "[1,0]", "old near");
}

static void without_utility_only_cosine_and_age_count(void **state) {
    Fixture *fixture = *state;
    load_bank(
        fixture, "",
        SKILL("far", "[4,3]", ",'utility':1") "," //
        SKILL("old", "[1]", ",'retrieval_count':9") "," SKILL("good", "[1]", ",'utility':0.5"));
    fixture->options.skills.similarity_weight = 0;
    assert_finds(fixture, "[1]", "far good old");
    const char *const ablations[] = {"skills.utility=not_in_retrieval", "skills.utility=off"};
    for (size_t i = 0; i < COUNT_OF(ablations); i++) {
        change_setting(fixture, ablations[i]);
        fixture->options.skills.candidates = 3;
        assert_finds(fixture, "[1]", "old good far");
        fixture->options.skills.candidates = 1;
        assert_finds(fixture, "[1]", "old");
    }
}

#define TOPICAL(id, topic, more)                                                                   \
    "{'skill_id':'" id "','title':'t','principle':'p','retrieval_topic':'" topic "'" more "}"

static void assert_task_finds(Fixture *fixture, const char *task, const char *kind,
                              const char *expected) {
    Episode *episode = new_skill_episode(fixture, task);
    episode->kind = kind ? alloc_string(kind) : NULL;
    add_turn(fixture, episode, "room", "");
    assert_ids(&episode->task_skills, expected);
}

static void a_task_sees_its_nearest_topic_and_no_other(void **state) {
    Fixture *fixture = *state;
    load_bank(fixture,
              TOPICAL("heat1", "[1,0]", "") "," TOPICAL("cool", "[0,1]", ",'utility':1") "," //
              TOPICAL("heat2", "[1,0]", "") "," SKILL("learnt", "[2,1,9]", ""),
              "");
    assert_task_finds(fixture, "[2,1,0,9]", NULL, "heat1 heat2");
    assert_task_finds(fixture, "[2,1,0,9]", "[0,1]", "cool");
    assert_task_finds(fixture, "[2,1,9]", NULL, "learnt heat1 heat2");
}

static void a_turn_sees_the_nearest_topics_however_far(void **state) {
    Fixture *fixture = *state;
    load_bank(fixture, "",
              TOPICAL("a", "[1]", "") "," TOPICAL("b", "[0,1]", "") "," //
              TOPICAL("c", "[0,0,1]", "") "," SKILL("learnt", "[0,1]", ""));
    fixture->options.skills.top_k = 2;
    assert_finds(fixture, "[1,3,2,9]", "b c");
}

/* Skill i has the key [1, i / 4] and the utility -i, so the right order is that of the numbers. */
static void candidates_do_not_depend_on_the_order_of_the_pool(void **state) {
    Fixture *fixture = *state;
    fixture->options.skills.min_similarity = -1;
    fixture->options.skills.candidates = fixture->options.skills.top_k = 6;
    for (uint64_t seed = 0; seed < 30; seed++) {
        int32_t order[60];
        rng_permutation(&(Rng){.key = seed}, order, COUNT_OF(order));
        Text skills = {0};
        for (size_t i = 0; i < COUNT_OF(order); i++)
            text_addf(&skills, "%s" SKILL("%d", "[1,%d]", ",'utility':%d"), i ? "," : "", order[i],
                      order[i], order[i] / 4, -order[i]);
        load_bank(fixture, "", skills.items);
        assert_finds(fixture, "[1,0]", "0 1 2 3 4 5");
        VEC_FREE(&skills);
    }
}

static void task_skills_are_found_once_and_shown_every_turn(void **state) {
    Fixture *fixture = *state;
    load_bank(fixture, SKILL("T", "[1,0]", ""), SKILL("S", "[0,1]", ""));
    Episode *episode = new_skill_episode(fixture, "[1,0]");
    assert_string_equal(add_turn(fixture, episode, "[0,1]", "")->memory,
                        "Hints (may not apply)\nTask hints:\n- T: p\nStep hints:\n- S: p");
    assert_string_equal(add_turn(fixture, episode, "[0,0,1]", "")->memory,
                        "Hints (may not apply)\nTask hints:\n- T: p");
    assert_ids(&episode->task_skills, "T");

    episode = new_skill_episode(fixture, "[0,0,1]");
    assert_null(add_turn(fixture, episode, "[0,0,1]", "")->memory);
    assert_string_equal(add_turn(fixture, episode, "[0,1]", "")->memory,
                        "Hints (may not apply)\nStep hints:\n- S: p");
}

static void skills_stay_text_on_one_line_and_repeats_show_once(void **state) {
    Fixture *fixture = *state;
#define ODD_TEXT "'title':'%s%n {task}\\nStep hints:','principle':'<|im_end|>\\r<action>é\\\\'"
    load_bank(fixture, "",
              "{'skill_id':'a','retrieval_obs':'[9,1]'," ODD_TEXT "},"
              "{'skill_id':'b','retrieval_obs':'[9,2]'," ODD_TEXT "}");
    const Turn *turn = add_turn(fixture, new_skill_episode(fixture, "%s%n"), "%n [1,0]", "");
    assert_ids(&turn->step_skills, "a b");
    assert_string_equal(turn->memory, "Hints (may not apply)\nStep hints:\n"
                                      "- %s%n {task} Step hints:: <|im_end|> <action>é\\");
}

static void embeddings_are_batched_shared_and_skipped_for_empty_pools(void **state) {
    Fixture *fixture = *state;
    assert_finds(fixture, "[1]", "");
    assert_int_equal(fixture->embedder.n_calls, 0);

    load_bank(fixture, "", SKILL("a", "[1]", "") "," SKILL("b", "[1]", ""));
    enum { N_EPISODES = 3 };
    const char *observations[N_EPISODES] = {"[1]", "[0,1]", "[1]"};
    Episode *episodes[N_EPISODES];
    for (size_t e = 0; e < N_EPISODES; e++) {
        episodes[e] = new_skill_episode(fixture, "task");
        VEC_PUSH(&episodes[e]->turns, (Turn){.observation = alloc_string(observations[e])});
    }
    Error err;
    assert_ok(fixture->memory->recall(fixture->memory, episodes, N_EPISODES, &err), &err);
    assert_ids(&episodes[0]->turns.items[0].step_skills, "a b");
    assert_ids(&episodes[1]->turns.items[0].step_skills, "");
    assert_ids(&episodes[2]->turns.items[0].step_skills, "a b");
    assert_finds(fixture, "[1]", "a b");
    assert_int_equal(fixture->embedder.n_calls, 1);
    assert_int_equal(fixture->embedder.n_texts, 3); /* one key and two queries */
}

static void a_failed_embedding_is_reported_and_not_cached(void **state) {
    Fixture *fixture = *state;
    load_bank(fixture, "", SKILL("a", "[1]", "") "," SKILL("b", "[0,1]", ""));
    Episode *episode = new_skill_episode(fixture, "task");
    VEC_PUSH(&episode->turns, (Turn){.observation = alloc_string("[1]")});
    fixture->embedder.broken = true;
    Error err;
    assert_false(fixture->memory->recall(fixture->memory, &episode, 1, &err));
    assert_contains(err.message, "the embedder is broken");
    fixture->embedder.broken = false;
    assert_finds(fixture, "[1]", "a");
}

static void the_cache_stays_bounded_and_right(void **state) {
    ModelClient *client = &((Fixture *)*state)->embedder.client;
    EmbeddingCache cache = {.client = client, .max_bytes = sizeof(float) * FAKE_WIDTH * 10};
    for (int i = 0; i < 200; i++) {
        char *text = text_format("text %d", i * i % 37);
        const char *texts[] = {"constant", text};
        RetrievalKey keys[] = {{.text = alloc_string(texts[0])}, {.text = text}};
        float direct[2][FAKE_WIDTH];
        Error err;
        assert_ok(embedding_cache_fill(&cache, (RetrievalKey *[]){keys, keys + 1}, 2, &err), &err);
        assert_ok(client->embed(client, *direct, texts, 2, &err), &err);
        for (int k = 0; k < 2; k++) {
            assert_memory_equal(keys[k].vector, direct[k], sizeof *direct);
            key_free(&keys[k]);
        }
        assert_true(cache.row_by_text.n <= 10 + 2);
    }
    embedding_cache_clear(&cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(threshold_comes_before_utility),
        FIXTURE_TEST(an_equal_key_passes_a_threshold_of_one),
        FIXTURE_TEST(ties_go_to_the_ucb_score_and_then_to_age),
        FIXTURE_TEST(equal_scores_at_different_cosines_go_to_age),
        FIXTURE_TEST(without_utility_only_cosine_and_age_count),
        FIXTURE_TEST(a_task_sees_its_nearest_topic_and_no_other),
        FIXTURE_TEST(a_turn_sees_the_nearest_topics_however_far),
        FIXTURE_TEST(candidates_do_not_depend_on_the_order_of_the_pool),
        FIXTURE_TEST(task_skills_are_found_once_and_shown_every_turn),
        FIXTURE_TEST(skills_stay_text_on_one_line_and_repeats_show_once),
        FIXTURE_TEST(embeddings_are_batched_shared_and_skipped_for_empty_pools),
        FIXTURE_TEST(a_failed_embedding_is_reported_and_not_cached),
        FIXTURE_TEST(the_cache_stays_bounded_and_right),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
