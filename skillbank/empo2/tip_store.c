#include "skillbank/empo2/tip_store.h"

typedef struct {
    const Buffer *buffer; /* NULL if there are no tips to search */
    Key key;
} Search;

typedef struct {
    const Tip *tip;
    double cosine;
} Match;

static int compare_matches(const void *left, const void *right) {
    const Match *a = left, *b = right;
    if (a->tip->score != b->tip->score) return a->tip->score > b->tip->score ? -1 : 1;
    if (a->cosine != b->cosine) return a->cosine > b->cosine ? -1 : 1;
    return (a->tip < b->tip) - (a->tip > b->tip);
}

static void show_tips(Turn *turn, const Match *matches, size_t n_matches) {
    Text text = {0};
    text_add(&text, "Tips from earlier tries:");
    for (size_t i = 0; i < n_matches; i++) {
        const Tip *tip = matches[i].tip;
        text_addf(&text, "\n- Score %.4g: ", tip->score);
        text_add_in_line(&text, tip->text, strlen(tip->text));
        VEC_PUSH(&turn->step_skills, tip_name(tip));
    }
    turn->memory = text_take(&text);
}

static void answer(Turn *turn, const Search *search, const TipStore *store) {
    const TipOptions *options = store->options;
    size_t width = (size_t)store->cache.client->embedding_width;
    VEC(Match) matches = {0};
    for (size_t i = 0; i < search->buffer->tips.n; i++) {
        const Tip *tip = &search->buffer->tips.items[i];
        double cosine = key_cosine(&search->key, &tip->key, width);
        if (cosine > options->min_similarity) VEC_PUSH(&matches, (Match){tip, cosine});
    }
    if (matches.n == 0) return;
    qsort(matches.items, matches.n, sizeof *matches.items, compare_matches);
    show_tips(turn, matches.items, MIN(matches.n, (size_t)options->top_k));
    VEC_FREE(&matches);
}

bool tip_store_recall(TipStore *store, Episode *const *episodes, size_t n_episodes, Error *err) {
    Search *searches = NEW_ARRAY(Search, n_episodes);
    VEC(Key *) keys = {0};
    for (size_t e = 0; e < n_episodes; e++) {
        const Episode *episode = episodes[e];
        Buffer *buffer = buffers_find(&store->buffers, buffer_name(episode, store->options));
        if (!buffer || buffer->tips.n == 0) continue;
        searches[e] = (Search){
            buffer, {.text = retrieval_key(episode->task, VEC_LAST(&episode->turns).observation)}};
        VEC_PUSH(&keys, &searches[e].key);
        for (size_t i = 0; i < buffer->tips.n; i++)
            if (!buffer->tips.items[i].key.vector) VEC_PUSH(&keys, &buffer->tips.items[i].key);
    }
    bool ok = embedding_cache_fill(&store->cache, keys.items, keys.n, err);
    for (size_t e = 0; e < n_episodes; e++) {
        if (ok && searches[e].buffer) answer(&VEC_LAST(&episodes[e]->turns), &searches[e], store);
        key_free(&searches[e].key);
    }
    VEC_FREE(&keys);
    free(searches);
    return ok;
}
