#include "engine/train/rl.h"

#include "engine/run/episode_log.h"
#include "engine/train/step.h"

/* One crash of a worker can cost a whole step, but this many in a row are no accident. */
enum { MAX_LOST_STEPS = 3 };

static bool check_not_lost(Rl *self, const Tallies *tallies, int number, Error *err) {
    Tally all = tallies_sum(tallies, BOTH_ARMS, NULL);
    bool is_lost = is_ruined(tally_finished(&all), all.n_errors, all.n_forfeits);
    self->n_lost_steps = is_lost ? self->n_lost_steps + 1 : 0;
    if (self->n_lost_steps < MIN(MAX_LOST_STEPS, self->context->options->run.steps)) return true;
    return error_set(err, "most episodes of steps %d to %d ended in an error, such as the one %s",
                     number - self->n_lost_steps + 1, number, tallies->first_error);
}

static bool play_step(Algorithm *algorithm, Text *episodes, cJSON *metrics, int number,
                      Error *err) {
    Rl *self = (Rl *)algorithm;
    const RolloutContext *context = self->context;
    Groups groups = {0};
    Tallies tallies = {0};
    bool ok = step_run(context, &groups, &tallies, metrics, number, err) &&
              check_not_lost(self, &tallies, number, err);
    if (ok) {
        episode_log_add(episodes, &groups, context->engine->vocabulary.tokenizer);
        cluster_gather_lines(context->cluster, episodes, (size_t)context->options->rollout.group);
    }
    tallies_free(&tallies);
    groups_free(&groups);
    return ok;
}

Rl rl_make(const RolloutContext *context) {
    return (Rl){.algorithm = {play_step}, .context = context};
}
