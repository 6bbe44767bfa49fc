#include "skillbank/empo2/tip_report.h"

#include "engine/base/log.h"

void tip_report_review(cJSON *item, const Group *group, const TipStore *store) {
    TipCounts counts = {0};
    for (const Episode *episode = group->episodes; episode < group->episodes + group->n_episodes;
         episode++) {
        if (episode->error) continue;
        counts.n_episodes++;
        counts.novelty += episode->intrinsic;
        if (episode->arm != ARM_SKILL) continue;
        const Buffer *buffer = buffers_find(&store->buffers, buffer_name(episode, store->options));
        counts.n_turns += (double)episode->turns.n;
        if (buffer && buffer->tips.n) counts.n_searches += (double)episode->turns.n;
        for (size_t t = 0; t < episode->turns.n; t++)
            counts.n_hits += episode->turns.items[t].memory != NULL;
    }
    cJSON_AddNumberToObject(item, "episodes", counts.n_episodes);
    cJSON_AddNumberToObject(item, "novelty", counts.novelty);
    cJSON_AddNumberToObject(item, "turns", counts.n_turns);
    cJSON_AddNumberToObject(item, "searches", counts.n_searches);
    cJSON_AddNumberToObject(item, "hits", counts.n_hits);
}

void tip_report_count(TipCounts *counts, const cJSON *item) {
    counts->n_episodes += json_number(item, "episodes", 0);
    counts->novelty += json_number(item, "novelty", 0);
    counts->n_turns += json_number(item, "turns", 0);
    counts->n_searches += json_number(item, "searches", 0);
    counts->n_hits += json_number(item, "hits", 0);
}

void tip_report_add(cJSON *metrics, const TipCounts *counts, const Buffers *buffers) {
    cJSON_AddNumberToObject(metrics, "tips/stored", (double)buffers_count_tips(buffers));
    cJSON_AddNumberToObject(metrics, "tips/added", (double)counts->n_added);
    cJSON_AddNumberToObject(metrics, "tips/duplicates", (double)counts->n_duplicates);
    cJSON_AddNumberToObject(metrics, "tips/dropped", (double)counts->n_dropped);
    if (counts->n_turns > 0)
        cJSON_AddNumberToObject(metrics, "tips/retrieved", counts->n_hits / counts->n_turns);
    if (!counts->has_novelty) return;
    size_t n_states = 0;
    for (size_t b = 0; b < buffers->items.n; b++)
        n_states += buffers->items.items[b].states.items.n;
    cJSON_AddNumberToObject(metrics, "novelty/states", (double)n_states);
    if (counts->n_episodes > 0)
        cJSON_AddNumberToObject(metrics, "novelty/reward", counts->novelty / counts->n_episodes);
}

static bool warn_of_writing(const TipCounts *counts) {
    if (counts->n_unread)
        log_warning("%zu of %zu episodes got no tip, as the model had no room to read them: raise "
                    "rollout.max_prompt_tokens, or lower tips.max_tokens",
                    counts->n_unread, counts->n_asked);
    else if (counts->n_asked && counts->n_added + counts->n_duplicates == 0)
        log_warning("the policy wrote only empty tips, for %zu episodes", counts->n_asked);
    else
        return false;
    return true;
}

/* A first step, or a first trial, is expected to find its buffers empty. */
static bool warn_of_buffers(const TipCounts *counts, const TipStore *store, int step) {
    if (step == 1 || counts->n_turns == 0 || counts->n_searches > 0) return false;
    size_t n_before = buffers_count_tips(&store->buffers) + counts->n_dropped - counts->n_added;
    if (n_before)
        log_warning("all %zu tips are in the buffers of other tasks than those of step %d: tips "
                    "help only where a task, or with tips.buffer=kind its kind, comes again",
                    n_before, step);
    return n_before > 0;
}

static bool warn_of_retrieval(const TipCounts *counts, const TipOptions *options) {
    if (counts->n_searches == 0 || counts->n_hits > 0) return false;
    log_warning("none of %.0f turns retrieved a tip: is tips.min_similarity (%g) too high?",
                counts->n_searches, options->min_similarity);
    return true;
}

void tip_report_warn(TipWarnings *warned, const TipCounts *counts, const TipStore *store,
                     int step) {
    warned->of_writing = warned->of_writing || warn_of_writing(counts);
    warned->of_buffers = warned->of_buffers || warn_of_buffers(counts, store, step);
    warned->of_retrieval = warned->of_retrieval || warn_of_retrieval(counts, store->options);
}
