/* How ranks agree on the memory. The linker sends cluster_all_gather here, where two ranks take
 * turns in one process. */
#include "engine/train/replicas.h"
#include "tests/engine/rig.h"

static struct {
    int rank;
    uint64_t digests_of_rank_0[2]; /* of the policy and the memory */
    size_t n_calls, n_saves;
} job;

__typeof__(cluster_all_gather) gather_in_turn __asm__("__wrap_cluster_all_gather");
__typeof__(cluster_all_gather) real_gather __asm__("__real_cluster_all_gather");

void *gather_in_turn(Cluster *cluster, const void *mine, size_t n_mine, size_t item_bytes,
                     size_t *n_all) {
    if (!cluster) return real_gather(cluster, mine, n_mine, item_bytes, n_all);
    uint64_t *all = NEW_ARRAY(uint64_t, 2), *first = &job.digests_of_rank_0[job.n_calls++ % 2];
    all[1] = *(const uint64_t *)mine;
    if (job.rank == 0) *first = all[1];
    all[0] = *first;
    *n_all = 2;
    return all;
}

static cJSON *save(const Memory *memory) {
    (void)memory;
    job.n_saves++;
    return cJSON_CreateObject();
}

/* Each rank's last step made these changes, or NULL before the first step. */
static bool agree(const Rig *rig, const char *of_rank_0, const char *of_rank_1) {
    RolloutContext context = *rig->context;
    context.cluster = (Cluster *)&job;
    job.n_calls = job.n_saves = 0;
    bool ok = true;
    for (job.rank = 0; ok && job.rank < 2; job.rank++) {
        AUTO_JSON cJSON *changes = cJSON_Parse(job.rank ? of_rank_1 : of_rank_0);
        context.memory = &(Memory){.changes = changes, .save = save};
        ok = replicas_check_state(&context, NULL, &failure);
    }
    return ok;
}

static void only_the_start_reads_the_whole_memory_and_a_step_that_differs_is_caught(void **state) {
    (void)state;
    Rig *rig = rig_open("");
    assert_true(agree(rig, NULL, NULL));
    assert_int_equal(job.n_saves, 2);
    assert_true(agree(rig, "{\"utility\": 0.3}", "{\"utility\": 0.3}"));
    assert_int_equal(job.n_saves, 0);
    assert_false(agree(rig, "{\"utility\": 0.3}", "{\"utility\": 0.30000000000000004}"));
    assert_string_equal(failure.message, "ranks 0 and 1 have different memories");
    rig_close(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_start_reads_the_whole_memory_and_a_step_that_differs_is_caught),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
