/* An Int8Index's ceiling is never below the exact cosine, and seldom far above it. */
#include "engine/base/rng.h"
#include "skillbank/retrieval/int8_index.h"
#include "tests/skillbank/fixture.h"

enum { N_KEYS = 60 };

/* Keys are flat, or all of one sign and size, or have one large element; and of any length. */
static RetrievalKey random_key(Rng *rng, size_t width, int kind) {
    float *vector = NEW_ARRAY(float, width);
    double length = 0.01 + 5 * rng_uniform(rng);
    for (size_t i = 0; i < width; i++)
        vector[i] = (float)(length * (kind == 1 ? 1 : rng_uniform(rng) - 0.5));
    if (kind == 2) vector[rng_below(rng, width)] = (float)(30 * length);
    RetrievalKey key = {0};
    key_set_vector(&key, vector, width);
    free(vector);
    return key;
}

static void check_width(Rng *rng, size_t width) {
    RetrievalKey keys[N_KEYS];
    Int8Index int8_index = {0};
    for (int k = 0; k < N_KEYS; k++) {
        keys[k] = random_key(rng, width, k % 3);
        int8_index_add(&int8_index, &keys[k], width);
    }
    for (int q = 0; q < N_KEYS; q++) {
        float ceilings[N_KEYS];
        int8_index_bound(ceilings, &int8_index, &keys[q], width);
        for (int k = 0; k < N_KEYS; k++) {
            double excess = ceilings[k] - key_cosine(&keys[q], &keys[k], width);
            assert_true(excess >= 0);
            assert_true(k % 3 == 2 || excess < 0.015);
        }
    }
    for (int k = 0; k < N_KEYS; k++) key_free(&keys[k]);
    int8_index_free(&int8_index);
}

static void ceilings_are_safe_and_close(void **state) {
    (void)state;
    const size_t widths[] = {1, 2, 7, 128, 129, 384, 1024, 4096};
    Rng rng = {.key = 1};
    for (size_t i = 0; i < COUNT_OF(widths); i++) check_width(&rng, widths[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ceilings_are_safe_and_close)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
