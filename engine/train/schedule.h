/* schedule.h: learning-rate schedules, as transformers' get_scheduler defines them. A schedule
 * counts training steps, so all the updates of a step share one rate. */
#ifndef TRAIN_SCHEDULE_H
#define TRAIN_SCHEDULE_H
#include "engine/config/config.h"

typedef enum {
    SCHEDULE_CONSTANT,
    SCHEDULE_CONSTANT_WITH_WARMUP,
    SCHEDULE_LINEAR,
    SCHEDULE_COSINE,
} ScheduleKind;

typedef struct {
    ScheduleKind kind;
    double warmup_steps; /* below 1, a share of the steps */
    int n_steps;         /* 0 takes the run's */
} ScheduleOptions;

extern const ConfigRow SCHEDULE_ROWS[];

/* Refuses a warm-up that would be ignored, and a run that would outlast its decay. */
bool schedule_check(const ScheduleOptions *options, int run_steps, Error *err);
/* The rate of `step`, from 1, in a run that passes that check. */
double schedule_rate(const ScheduleOptions *options, double peak, int step, int run_steps);
/* Whether the rates depend on the length of the run. */
bool schedule_follows_run(const ScheduleOptions *options);

#endif
