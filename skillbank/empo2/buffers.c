#include "skillbank/empo2/buffers.h"

#include "skillbank/member.h"

Buffer *buffers_find(const Buffers *buffers, const char *name) {
    int64_t index = string_map_get(&buffers->by_name, name, strlen(name));
    return index < 0 ? NULL : &buffers->items.items[index];
}

Buffer *buffers_find_or_add(Buffers *buffers, const char *name) {
    Buffer *buffer = buffers_find(buffers, name);
    if (buffer) return buffer;
    string_map_put(&buffers->by_name, name, strlen(name), (int64_t)buffers->items.n);
    VEC_PUSH(&buffers->items, (Buffer){.name = alloc_string(name)});
    return &VEC_LAST(&buffers->items);
}

size_t buffers_count_tips(const Buffers *buffers) {
    size_t n_tips = 0;
    for (size_t b = 0; b < buffers->items.n; b++) n_tips += buffers->items.items[b].tips.n;
    return n_tips;
}

char *tip_name(const Tip *tip) { return text_format("tip_%06lld", (long long)tip->id); }

static void tip_free(Tip *tip) {
    free(tip->text);
    key_free(&tip->key);
}

void buffers_free(Buffers *buffers) {
    for (size_t b = 0; b < buffers->items.n; b++) {
        Buffer *buffer = &buffers->items.items[b];
        buffer_trim(buffer, 0, 0);
        VEC_FREE(&buffer->tips);
        VEC_FREE(&buffer->states.items);
        free(buffer->name);
    }
    VEC_FREE(&buffers->items);
    string_map_free(&buffers->by_name);
    buffers->last_id = 0;
}

/* Returns whether the text is new to the buffer. */
static bool note_text(Buffer *buffer, const char *text) {
    char *folded = text_fold(text, strlen(text));
    bool is_new = string_map_get(&buffer->folded_tips, folded, strlen(folded)) < 0;
    if (is_new) string_map_put(&buffer->folded_tips, folded, strlen(folded), 0);
    free(folded);
    return is_new;
}

bool buffer_add_tip(Buffer *buffer, Tip tip) {
    bool is_new = note_text(buffer, tip.text);
    if (is_new)
        VEC_PUSH(&buffer->tips, tip);
    else
        tip_free(&tip);
    return is_new;
}

static size_t trim_tips(Buffer *buffer, size_t capacity) {
    if (buffer->tips.n <= capacity) return 0;
    size_t n_dropped = buffer->tips.n - capacity;
    Tip *tips = buffer->tips.items;
    for (size_t i = 0; i < n_dropped; i++) tip_free(&tips[i]);
    memmove(tips, tips + n_dropped, capacity * sizeof *tips);
    buffer->tips.n = capacity;
    string_map_free(&buffer->folded_tips);
    for (size_t i = 0; i < capacity; i++) note_text(buffer, tips[i].text);
    return n_dropped;
}

static int compare_last_visits(const void *left, const void *right) {
    const State *a = left, *b = right;
    return (a->last_visit > b->last_visit) - (a->last_visit < b->last_visit);
}

static void trim_states(States *states, size_t capacity) {
    if (states->items.n == 0) return;
    State *items = states->items.items;
    qsort(items, states->items.n, sizeof *items, compare_last_visits);
    size_t n_dropped = states->items.n - MIN(states->items.n, capacity);
    for (size_t i = 0; i < n_dropped; i++) key_free(&items[i].key);
    states->items.n -= n_dropped;
    memmove(items, items + n_dropped, states->items.n * sizeof *items);
    string_map_free(&states->by_text);
    for (size_t i = 0; i < states->items.n; i++)
        string_map_put(&states->by_text, items[i].key.text, strlen(items[i].key.text), (int64_t)i);
}

size_t buffer_trim(Buffer *buffer, size_t max_tips, size_t max_states) {
    trim_states(&buffer->states, max_states);
    return trim_tips(buffer, max_tips);
}

size_t states_visit(States *states, const char *text, int64_t n_visits) {
    int64_t index = string_map_get(&states->by_text, text, strlen(text));
    if (index < 0) {
        index = (int64_t)states->items.n;
        string_map_put(&states->by_text, text, strlen(text), index);
        VEC_PUSH(&states->items, (State){.key = {.text = alloc_string(text)}});
    }
    State *state = &states->items.items[index];
    state->n_visits = MIN(state->n_visits + n_visits, (int64_t)MAX_STORED_COUNT);
    state->last_visit = ++states->clock;
    return (size_t)index;
}
