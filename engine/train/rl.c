#include "engine/train/rl.h"

#include "engine/run/episode_log.h"
#include "engine/train/step.h"

/* One crash of a worker can cost a whole step, but this many in a row are no accident. */
enum { MAX_LOST_STEPS = 3 };

static bool check_not_lost(Reinforcement *self, const Tallies *tallies, int number, Error *err) {
    Tally all = tallies_sum(tallies, BOTH_ARMS, NULL);
    bool is_lost = is_ruined(tally_finished(&all), all.n_errors, all.n_forfeits);
    self->n_lost_steps = is_lost ? self->n_lost_steps + 1 : 0;
    if (self->n_lost_steps < MIN(MAX_LOST_STEPS, self->agent->settings->run_steps)) return true;
    return error_set(err, "most episodes of steps %d to %d ended in an error, such as the one %s",
                     number - self->n_lost_steps + 1, number, tallies->first_error);
}

static bool play_step(Course *course, Text *episodes, cJSON *metrics, int number, Error *err) {
    Reinforcement *self = (Reinforcement *)course;
    const Agent *agent = self->agent;
    Groups groups = {0};
    Tallies tallies = {0};
    bool ok = step_run(agent, &groups, &tallies, metrics, number, err) &&
              check_not_lost(self, &tallies, number, err);
    if (ok) {
        episode_log_add(episodes, &groups, agent->engine->vocabulary.tokenizer);
        cluster_gather_lines(agent->cluster, episodes, (size_t)agent->settings->rollout_group);
    }
    tallies_free(&tallies);
    groups_free(&groups);
    return ok;
}

Reinforcement reinforcement_make(const Agent *agent) {
    return (Reinforcement){.course = {play_step}, .agent = agent};
}
