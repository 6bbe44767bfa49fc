#include "envs/alfworld/facts.h"

static int compare_facts(const void *a, const void *b) {
    Fact x = *(const Fact *)a, y = *(const Fact *)b;
    return (x > y) - (x < y);
}

void facts_sort(Facts *facts) {
    VEC_RESERVE(facts, 1); /* from here on, `items` is not NULL */
    qsort(facts->items, facts->n, sizeof(Fact), compare_facts);
    size_t n_kept = 0;
    for (size_t i = 0; i < facts->n; i++)
        if (n_kept == 0 || facts->items[i] != facts->items[n_kept - 1])
            facts->items[n_kept++] = facts->items[i];
    facts->n = n_kept;
}

void facts_copy(Facts *to, const Facts *from) {
    VEC_RESERVE(to, from->n);
    memcpy(to->items, from->items, from->n * sizeof(Fact));
    to->n = from->n;
}

bool facts_equal(const Facts *a, const Facts *b) {
    return a->n == b->n && memcmp(a->items, b->items, a->n * sizeof(Fact)) == 0;
}

static size_t count_below(const Facts *facts, Fact fact) {
    if (facts->n == 0) return 0;
    const Fact *low = facts->items;
    for (size_t n = facts->n; n > 1; n -= n / 2) low += low[n / 2 - 1] < fact ? n / 2 : 0;
    return (size_t)(low - facts->items) + (*low < fact);
}

bool facts_have(const Facts *facts, Fact fact) {
    size_t at = count_below(facts, fact);
    return at < facts->n && facts->items[at] == fact;
}

void facts_set(Facts *facts, Fact fact, bool is_true) {
    size_t at = count_below(facts, fact);
    if (is_true == (at < facts->n && facts->items[at] == fact)) return;
    VEC_RESERVE(facts, facts->n + 1);
    Fact *place = facts->items + at;
    if (is_true) {
        memmove(place + 1, place, (facts->n++ - at) * sizeof(Fact));
        *place = fact;
    } else {
        memmove(place, place + 1, (--facts->n - at) * sizeof(Fact));
    }
}

FactRange facts_starting(const Facts *facts, Fact prefix, int n_arguments) {
    Fact next = prefix + ((Fact)1 << (48 - 16 * n_arguments));
    return (FactRange){facts->items + count_below(facts, prefix),
                       facts->items + count_below(facts, next)};
}
