/* jobs.h: the engine's end of job_runner.py, which runs the user's agent or reward function. Jobs
 * run side by side, each in a process that can be ended without the others. */
#ifndef ENVS_AGENT_JOBS_H
#define ENVS_AGENT_JOBS_H
#include "envs/envs.h"
#include "envs/workers/worker.h"

typedef struct JobRunner JobRunner;

/* `base_url` is the agents' endpoint, or NULL for reward functions. Borrows `options` and `loop`.
 */
bool job_runner_create(JobRunner **out, const EnvOptions *options, const RunInfo *run,
                       const char *base_url, uv_loop_t *loop, Error *err);
/* As Env.sources. */
const char *const *job_runner_sources(const JobRunner *runner);
/* Accepts NULL. The loop must then run once more. */
void job_runner_destroy(JobRunner *runner);

/* An episode embeds one, and sets the first two. */
typedef struct {
    EnvCallback *callback; /* gets the episode's last reply */
    void *user;
    bool has_acted; /* so a failure is its own */

    JobRunner *runner; /* while it runs */
    double number;
} Job;

/* Takes `arguments`. */
void job_start(Job *job, JobRunner *runner, cJSON *arguments);
bool job_is_running(const Job *job);
/* While a job waits for the model, it is not on the clock. */
void job_set_waiting(const Job *job, bool is_waiting);
/* Its callback does not come afterwards. */
void job_cancel(Job *job);

#endif
