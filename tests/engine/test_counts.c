/* What the engine asks of a GPU, by the emulator's counts: launches, captures and waits. */
#include "engine/base/files.h"
#include "tests/emulator/counts.h"
#include "tests/engine/rig.h"

enum { N_EPISODES = 128, TINY_LAYERS = 2 };

/* A model of one layer is the tiny one without its last. */
static void set_layers(int n_layers) {
    char *path = path_join(rig_model_folder(), "config.json");
    cJSON *config = NULL;
    expect_ok(json_read(&config, path, &failure));
    cJSON_SetNumberHelper(cJSON_GetObjectItem(config, "num_hidden_layers"), n_layers);
    expect_ok(json_write(path, config, &failure));
    cJSON_Delete(config);
    free(path);
}

static Rig *open_rig(int n_layers, const char *switches) {
    set_layers(n_layers);
    char *overrides = text_format("device=cuda rollout.max_episodes=%d rollout.constrain=false "
                                  "rollout.max_response_tokens=8 %s",
                                  N_EPISODES, switches);
    Rig *rig = rig_open(overrides);
    rig->engine->policy.vocabulary.stop_ids.n = 0;
    free(overrides);
    return rig;
}

typedef struct {
    Ids prompts[N_EPISODES];
    Response responses[N_EPISODES];
} Requests;

/* Each has a prompt of its own, and a response `stagger` tokens longer than the one before. */
static Requests *submit(const Rig *rig, int n_requests, int shortest, int stagger) {
    Requests *requests = NEW(Requests);
    scheduler_set_weights(rig->engine->scheduler, policy_model(&rig->engine->policy), 0);
    for (int i = 0; i < n_requests; i++) {
        ids_append(&requests->prompts[i], (int32_t[]){'?', i}, 2);
        Request request = {.prompt = &requests->prompts[i],
                           .params = {.temperature = 1, .max_tokens = shortest + i * stagger},
                           .response = &requests->responses[i]};
        expect_ok(scheduler_submit(rig->engine->scheduler, &request, &failure));
    }
    return requests;
}

static void finish(const Rig *rig, Requests *requests) {
    expect_ok(scheduler_finish(rig->engine->scheduler, &failure));
    for (int i = 0; i < N_EPISODES; i++) {
        VEC_FREE(&requests->prompts[i]);
        response_free(&requests->responses[i]);
    }
    free(requests);
}

/* Pass 0 is the prompts', and pass 1 the first of its size. */
static Counts count_rig_pass(const Rig *rig, int pass) {
    Requests *requests = submit(rig, 5, 4, 0);
    RequestOutputs outputs;
    for (int i = 0; i <= pass; i++) {
        counts = (Counts){0};
        expect_ok(scheduler_step(rig->engine->scheduler, &outputs, &failure));
    }
    Counts counted = counts;
    finish(rig, requests);
    return counted;
}

static Counts count_pass(int pass, int n_layers, const char *switches) {
    Rig *rig = open_rig(n_layers, switches);
    Counts counted = count_rig_pass(rig, pass);
    rig_close(rig);
    return counted;
}

/* Five launches: the feed, the graph, and the head's gather, product and draw. */
static void a_replayed_pass_is_five_launches_and_one_wait_at_any_depth(void **state) {
    (void)state;
    Counts shallow = count_pass(2, 1, ""), deep = count_pass(2, TINY_LAYERS, "");
    assert_true(deep.n_kernels > shallow.n_kernels);
    assert_int_equal(shallow.n_launches, 5);
    assert_int_equal(deep.n_launches, 5);
    assert_true(shallow.n_waits == 1 && deep.n_waits == 1 && deep.n_captures == 0);

    Counts plain = count_pass(2, TINY_LAYERS, "cuda.graphs=false");
    assert_int_equal(plain.n_launches, plain.n_kernels);
}

static void skip_attention(Device *device, Act *out, const Act *qkv, const Act *kv,
                           const PagedBatch *batch, Heads heads) {
    (void)device, (void)out, (void)qkv, (void)kv, (void)batch, (void)heads;
}

/* With its adapters, and without attention. */
static size_t count_layer_kernels(const char *switches) {
    size_t n_kernels[TINY_LAYERS];
    for (int i = 0; i < TINY_LAYERS; i++) {
        Rig *rig = open_rig(i + 1, switches);
        rig->engine->policy.decoder->device->paged_attention = skip_attention;
        n_kernels[i] = count_rig_pass(rig, 2).n_kernels;
        rig_close(rig);
    }
    return n_kernels[1] - n_kernels[0];
}

static void fusion_takes_a_decode_layer_from_21_kernels_to_12(void **state) {
    (void)state;
    assert_int_equal(count_layer_kernels("cuda.fusion=false"), 21);
    assert_int_equal(count_layer_kernels(""), 12);
}

static void with_overlap_the_first_pass_is_not_waited_for(void **state) {
    (void)state;
    assert_int_equal(count_pass(0, TINY_LAYERS, "").n_waits, 0);
    assert_int_equal(count_pass(0, TINY_LAYERS, "cuda.overlap=false").n_waits, 1);
}

static void only_counting_gives_the_counts_of_running(void **state) {
    (void)state;
    for (int pass = 0; pass < 3; pass++) {
        only_counts = false;
        Counts run = count_pass(pass, TINY_LAYERS, "");
        only_counts = true;
        Counts counted = count_pass(pass, TINY_LAYERS, "");
        assert_memory_equal(&counted, &run, sizeof run);
    }
}

static Counts count_step(const Rig *rig, int step) {
    Groups groups = {0};
    counts = (Counts){0};
    cJSON_Delete(rig_step(rig, &groups, step));
    groups_free(&groups);
    return counts;
}

/* The batch takes every size from 128 to 1. The graphs are of 1, 2, 4, 8, and multiples of 16. */
static void twelve_graphs_serve_every_batch_and_outlast_an_update(void **state) {
    (void)state;
    Rig *rig = open_rig(TINY_LAYERS, "");
    counts = (Counts){0};
    finish(rig, submit(rig, N_EPISODES, 2, 1));
    assert_int_equal(counts.n_captures, 12);
    count_step(rig, 1);
    finish(rig, submit(rig, N_EPISODES, 2, 1));
    assert_int_equal(counts.n_captures, 0);
    rig_close(rig);
}

static void a_steps_waits_do_not_grow_with_the_layers(void **state) {
    (void)state;
    Counts counted[TINY_LAYERS];
    for (int i = 0; i < TINY_LAYERS; i++) {
        Rig *rig = open_rig(i + 1, "");
        counted[i] = count_step(rig, 1);
        rig_close(rig);
    }
    assert_true(counted[1].n_kernels > counted[0].n_kernels);
    assert_int_equal(counted[1].n_waits, counted[0].n_waits);
    assert_int_equal(counted[1].n_copies, counted[0].n_copies);
}

static Queue real_queue;
static Text traffic; /* 'f' for each fetch, and 'c' for each collection */

static Ticket note_fetch(Device *device, void *host, const void *memory, size_t n_bytes) {
    text_add(&traffic, "f");
    return real_queue.fetch(device, host, memory, n_bytes);
}

static const char *note_collection(Device *device, Ticket ticket) {
    text_add(&traffic, "c");
    return real_queue.collect(device, ticket);
}

/* Of an update on three trees, with the reference pass. The last fetch is the optimiser's. */
static void expect_traffic(const char *switches, const char *wanted) {
    enum { N_TREES = 3, PROMPT_TOKENS = 300 };
    Rig *rig = open_rig(TINY_LAYERS, switches);
    Requests *requests = submit(rig, N_TREES, 4, 0);
    expect_ok(scheduler_finish(rig->engine->scheduler, &failure));
    Examples examples = {0};
    for (int i = 0; i < N_TREES; i++) {
        while (requests->prompts[i].n < PROMPT_TOKENS) VEC_PUSH(&requests->prompts[i], i);
        VEC_PUSH(&examples, example_make(&requests->prompts[i], &requests->responses[i],
                                         LOSS_POLICY_GRADIENT));
    }
    Queue *queue = &rig->engine->policy.decoder->device->queue;
    real_queue = *queue;
    queue->fetch = note_fetch;
    queue->collect = note_collection;
    UpdateStats stats = {0};
    counts = (Counts){0};
    expect_ok(update_accumulate(&rig->engine->learner, &examples, 1, &stats, &failure));
    expect_ok(
        update_apply(&rig->engine->learner, rig->engine->options->optimiser.lr, &stats, &failure));
    assert_int_equal(counts.n_waits, N_TREES + 1);
    char *got = text_take(&traffic);
    assert_string_equal(got, wanted);
    free(got);
    VEC_FREE(&examples);
    finish(rig, requests);
    rig_close(rig);
}

static void an_update_waits_once_a_tree_with_the_next_one_started(void **state) {
    (void)state;
    expect_traffic("train.kl=0.01", "ffcfccfc");
    expect_traffic("train.kl=0.01 cuda.overlap=false", "fcfcfcfc");
}

static Device real_device;

static void note_mlp_forward(Device *device, Act *y, const Act *x, const Mlp *mlp, int n) {
    text_addf(&traffic, "f%d ", n);
    real_device.mlp_forward(device, y, x, mlp, n);
}

static void note_mlp_backward(Device *device, Act *dx, const Act *x, const Mlp *mlp, int n) {
    text_addf(&traffic, "b%d ", n);
    real_device.mlp_backward(device, dx, x, mlp, n);
}

/* Prefill takes a prompt of 40 tokens in two chunks. Then three decode passes, the reference, and
 * training. */
static void the_last_mlp_gets_only_the_tokens_that_need_logits(void **state) {
    (void)state;
    Rig *rig = open_rig(TINY_LAYERS, "train.kl=0.01 rollout.batch_tokens=32 cuda.graphs=false");
    Device *device = rig->engine->policy.decoder->device;
    real_device = *device;
    device->mlp_forward = note_mlp_forward;
    device->mlp_backward = note_mlp_backward;
    Requests *requests = submit(rig, 0, 0, 0);
    while (requests->prompts->n < 40) VEC_PUSH(requests->prompts, '?');
    Request request = {.prompt = requests->prompts,
                       .params = {.temperature = 1, .max_tokens = 4},
                       .response = requests->responses};
    expect_ok(scheduler_submit(rig->engine->scheduler, &request, &failure));
    expect_ok(scheduler_finish(rig->engine->scheduler, &failure));
    Examples examples = {0};
    VEC_PUSH(&examples, example_make(requests->prompts, requests->responses, LOSS_POLICY_GRADIENT));
    expect_ok(update_accumulate(&rig->engine->learner, &examples, 1, &(UpdateStats){0}, &failure));
    char *got = text_take(&traffic);
    assert_string_equal(got, "f32 f8 f1 f1 f1 f1 f1 f1 f1 f43 f4 f43 f4 b4 b43 ");
    free(got);
    VEC_FREE(&examples);
    finish(rig, requests);
    rig_close(rig);
}

/* The emulator's events take the host's time, so phases that overlapped would exceed it. */
static void phases_lie_within_their_parts_of_the_step(void **state) {
    (void)state;
    Rig *rig = open_rig(TINY_LAYERS, "train.kl=0.01");
    Device *device = rig->engine->policy.decoder->device;
    Groups groups = {0};
    cJSON *metrics = rig_step(rig, &groups, 1);
    PhaseTimes times = device->queue.read_phases(device);
    const double *seconds = times.seconds;
    for (Phase phase = PHASE_PREFILL; phase < N_PHASES; phase++)
        assert_int_equal(seconds[phase] > 0, phase != PHASE_EMBED);
    assert_true(seconds[PHASE_PREFILL] + seconds[PHASE_DECODE] <=
                json_number(metrics, "time/rollout", 0));
    assert_true(seconds[PHASE_REFERENCE] + seconds[PHASE_TRAIN] + seconds[PHASE_OPTIMISER] <=
                json_number(metrics, "time/update", 0));
    cJSON_Delete(metrics);
    groups_free(&groups);
    rig_close(rig);
}

int main(void) {
    only_counts = true;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replayed_pass_is_five_launches_and_one_wait_at_any_depth),
        cmocka_unit_test(fusion_takes_a_decode_layer_from_21_kernels_to_12),
        cmocka_unit_test(with_overlap_the_first_pass_is_not_waited_for),
        cmocka_unit_test(only_counting_gives_the_counts_of_running),
        cmocka_unit_test(twelve_graphs_serve_every_batch_and_outlast_an_update),
        cmocka_unit_test(a_steps_waits_do_not_grow_with_the_layers),
        cmocka_unit_test(an_update_waits_once_a_tree_with_the_next_one_started),
        cmocka_unit_test(the_last_mlp_gets_only_the_tokens_that_need_logits),
        cmocka_unit_test(phases_lie_within_their_parts_of_the_step),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
