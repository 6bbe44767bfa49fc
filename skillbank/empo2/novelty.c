#include "skillbank/empo2/novelty.h"

#include <assert.h>

/* A state's neighbours among those of its step, and their visits so far. */
typedef struct {
    bool is_known;
    int64_t n_stored; /* visits to its neighbours in earlier steps */
    Ids neighbours;
    int64_t n_visits; /* to itself, so far in this step */
} NearStates;

/* {"buffer", "states"}: the state that each turn led to. */
static cJSON *list_visits(const Group *group, const TipOptions *options) {
    cJSON *json = cJSON_CreateObject(), *states = cJSON_AddArrayToObject(json, "states");
    for (int e = 0; e < group->n_episodes; e++) {
        const Episode *episode = &group->episodes[e];
        if (episode->error) continue;
        if (!states->child) cJSON_AddStringToObject(json, "buffer", buffer_name(episode, options));
        for (size_t t = 1; t <= episode->turns.n; t++) {
            AUTO_FREE char *key = retrieval_key(
                episode->task, t < episode->turns.n ? episode->turns.items[t].observation
                                                    : episode->last_observation);
            cJSON_AddItemToArray(states, cJSON_CreateString(key));
        }
    }
    return json;
}

void novelty_apply(TipBuffers *buffers, const cJSON *visits) {
    const cJSON *group = NULL, *state = NULL;
    cJSON_ArrayForEach (group, visits) {
        const char *name = json_string(group, "buffer", NULL);
        if (!name) continue;
        VisitedStates *states = &buffers_find_or_add(buffers, name)->states;
        cJSON_ArrayForEach (state, json_get(group, "states"))
            states_visit(states, state->valuestring, 1);
    }
}

/* One buffer's share of a step. */
typedef struct {
    TipStore *store;
    const char *name;
    VisitedStates *stored, *fresh; /* before this step, and in it */
    NearStates *near;              /* one for each of the fresh */
    double coefficient;            /* of the reward */
} VisitCounter;

static bool embed_states(const VisitCounter *counter, Error *err) {
    AUTO_FREE VEC(RetrievalKey *) keys = {0};
    for (size_t i = 0; i < counter->stored->items.n; i++)
        VEC_PUSH(&keys, &counter->stored->items.items[i].key);
    for (size_t i = 0; i < counter->fresh->items.n; i++)
        VEC_PUSH(&keys, &counter->fresh->items.items[i].key);
    return embedding_cache_fill(&counter->store->cache, keys.items, keys.n, err);
}

static bool are_near(const VisitCounter *counter, const VisitedState *a, const VisitedState *b) {
    const TipStore *store = counter->store;
    return key_cosine(&a->key, &b->key, (size_t)store->cache.client->embedding_width) >=
           store->options->novelty_similarity;
}

static void find_neighbours(NearStates *near, const VisitCounter *counter,
                            const VisitedState *state) {
    near->is_known = true;
    for (size_t i = 0; i < counter->stored->items.n; i++)
        if (are_near(counter, state, &counter->stored->items.items[i]))
            near->n_stored += counter->stored->items.items[i].n_visits;
    for (size_t i = 0; i < counter->fresh->items.n; i++)
        if (are_near(counter, state, &counter->fresh->items.items[i]))
            VEC_PUSH(&near->neighbours, (int32_t)i);
}

static size_t note_visit(const VisitCounter *counter, const cJSON *state) {
    int64_t index =
        string_map_get(&counter->fresh->by_text, state->valuestring, strlen(state->valuestring));
    assert(index >= 0);
    counter->near[index].n_visits++;
    return (size_t)index;
}

static double count_visits(const VisitCounter *counter, size_t index) {
    NearStates *near = &counter->near[index];
    if (!near->is_known) find_neighbours(near, counter, &counter->fresh->items.items[index]);
    int64_t n_visits = near->n_stored;
    for (size_t i = 0; i < near->neighbours.n; i++)
        n_visits += counter->near[near->neighbours.items[i]].n_visits;
    return (double)n_visits;
}

static void reward_group(Group *group, const cJSON *state, const VisitCounter *counter) {

    for (Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++)
        for (size_t t = 0; !episode->error && t < episode->turns.n; t++, state = state->next)
            episode->intrinsic +=
                counter->coefficient / count_visits(counter, note_visit(counter, state));
}

static bool is_of_buffer(const cJSON *visits, const char *name) {
    const char *own = json_string(visits, "buffer", NULL);
    return own && text_equal(own, name);
}

/* Only a buffer that this rank's groups use has its states embedded here. */
static bool reward_buffer(const VisitCounter *counter, Groups *groups, const cJSON *visits,
                          Error *err) {
    Group *own = groups->items, *end = own + groups->n;
    bool is_embedded = false;
    size_t index = 0;
    for (const cJSON *item = visits->child; item && own < end; item = item->next, index++) {
        Group *group = own->index == index ? own++ : NULL;
        if (!is_of_buffer(item, counter->name)) continue;
        const cJSON *state = json_get(item, "states")->child;
        for (; !group && state; state = state->next) note_visit(counter, state);
        if (!group) continue;
        if (!is_embedded && !embed_states(counter, err)) return false;
        is_embedded = true;
        reward_group(group, state, counter);
    }
    return true;
}

bool novelty_reward(cJSON **visits, TipStore *store, Groups *groups, int max_turns, Error *err) {
    cJSON *own = cJSON_CreateArray();
    for (size_t g = 0; g < groups->n; g++)
        cJSON_AddItemToArray(own, list_visits(&groups->items[g], store->options));
    ModelClient *client = store->cache.client;
    *visits = client->collect(client, groups, own);

    TipBuffers fresh = {0};
    novelty_apply(&fresh, *visits);
    bool ok = true;
    for (size_t b = 0; ok && b < fresh.items.n; b++) {
        TipBuffer *buffer = &fresh.items.items[b],
                  *stored = buffers_find(&store->buffers, buffer->name);
        size_t n_states = buffer->states.items.n;
        VisitCounter counter = {store,
                                buffer->name,
                                stored ? &stored->states : &(VisitedStates){.clock = 0},
                                &buffer->states,
                                NEW_ARRAY(NearStates, n_states),
                                store->options->novelty_weight / max_turns};
        ok = reward_buffer(&counter, groups, *visits, err);
        for (size_t i = 0; i < n_states; i++) VEC_FREE(&counter.near[i].neighbours);
        free(counter.near);
    }
    buffers_free(&fresh);
    return ok;
}
