#include "engine/train/schedule.h"

#include <math.h>

static const char *const SCHEDULE_NAMES[] = {
    [SCHEDULE_CONSTANT] = "constant",
    [SCHEDULE_CONSTANT_WITH_WARMUP] = "constant_with_warmup",
    [SCHEDULE_LINEAR] = "linear",
    [SCHEDULE_COSINE] = "cosine",
    NULL,
};

#define ROWS_OF ScheduleOptions
const ConfigRow SCHEDULE_ROWS[] = {
    CHOICE_ROW(kind, "train.lr_scheduler_type", SCHEDULE_CONSTANT_WITH_WARMUP, SCHEDULE_NAMES,
               KEY_TRAINING, "After the warm-up the rate stays at train.lr, or falls towards 0."),
    NUMBER_ROW(warmup_steps, "train.warmup_steps", 0, 0, 999999, KEY_TRAINING,
               "Steps in which the rate rises from 0 to train.lr. Below 1, a share of the "
               "schedule's steps."),
    INTEGER_ROW(n_steps, "train.schedule_steps", 0, 0, 999999, KEY_TRAINING,
                "Steps that the schedule spans, for a run that is trained in stages. 0 takes "
                "run.steps."),
    {0},
};

static bool decays(const ScheduleOptions *options) {
    return options->kind == SCHEDULE_LINEAR || options->kind == SCHEDULE_COSINE;
}

bool schedule_check(const ScheduleOptions *options, int run_steps, Error *err) {
    double warmup = options->warmup_steps;
    if (warmup > 1 && warmup != floor(warmup))
        return error_set(
            err, "train.warmup_steps must be a whole number, or a share below 1, not %g", warmup);
    if (warmup > 0 && options->kind == SCHEDULE_CONSTANT)
        return error_set(err, "train.lr_scheduler_type=constant has no warm-up: for "
                              "train.warmup_steps, take constant_with_warmup");
    return !decays(options) || !options->n_steps || run_steps <= options->n_steps ||
           error_set(err,
                     "run.steps is %d, but the learning rate is 0 after step %d: raise "
                     "train.schedule_steps, or set it to 0",
                     run_steps, options->n_steps);
}

double schedule_rate(const ScheduleOptions *options, double peak, int step, int run_steps) {
    double n_done = step - 1, n_steps = options->n_steps ? options->n_steps : run_steps;
    double n_warmup =
        options->warmup_steps < 1 ? ceil(n_steps * options->warmup_steps) : options->warmup_steps;
    if (n_done < n_warmup) return peak * n_done / n_warmup;
    if (options->kind == SCHEDULE_LINEAR) return peak * (n_steps - n_done) / (n_steps - n_warmup);
    if (options->kind == SCHEDULE_COSINE)
        return peak * (1 + cos(M_PI * (n_done - n_warmup) / (n_steps - n_warmup))) / 2;
    return peak;
}

bool schedule_follows_run(const ScheduleOptions *options) {
    return !options->n_steps &&
           (decays(options) || (options->warmup_steps > 0 && options->warmup_steps < 1));
}
