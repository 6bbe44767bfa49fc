#include "engine/run/progress.h"

#include <math.h>

#include "engine/base/log.h"
#include "engine/run/run_folder.h"

/* Steps change in cost as episodes and the memory do, so recent ones count most. */
static void follow(double *mean, const cJSON *metrics, const char *key) {
    double seconds = json_number(metrics, key, *mean);
    *mean = *mean > 0 ? 0.75 * *mean + 0.25 * seconds : seconds;
}

static void add_figure(Text *line, const cJSON *metrics, const char *key, const char *before,
                       double scale, const char *after) {
    if (json_get(metrics, key))
        text_addf(line, "%s%.0f%s", before, scale * json_number(metrics, key, 0), after);
}

static double seconds_after(const Progress *progress, int step) {
    int n_steps = progress->options->steps, every = progress->validate_every;
    int n_validations = every ? (n_steps - 1) / every - step / every + 1 : 0;
    return (n_steps - step) * progress->step_s + n_validations * progress->validation_s;
}

/* Times are left out, as the run may have moved to another machine. */
static void recall_step(void *health, const cJSON *metrics, const char *line, size_t n_bytes) {
    (void)line, (void)n_bytes;
    health_note(health, metrics, NULL);
}

bool progress_resume(Progress *progress, Error *err) {
    return run_folder_read_metrics(progress->options->dir, recall_step, &progress->health, err);
}

void progress_begin_step(const Progress *progress, int step) {
    status_begin_step(step, progress->options->steps,
                      progress->step_s > 0 ? seconds_after(progress, step - 1) : 0);
}

static void warn(Health *health, const cJSON *metrics) {
    Strings warnings = {0};
    health_note(health, metrics, &warnings);
    for (size_t i = 0; i < warnings.n; i++) log_warning("%s", warnings.items[i]);
    strings_free(&warnings);
}

/* Success, or the reward where that is unknown. */
static void add_result(Text *line, const cJSON *metrics, const char *success, const char *reward) {
    if (json_get(metrics, success))
        text_addf(line, "%.1f%%", 100 * json_number(metrics, success, 0));
    else if (json_get(metrics, reward))
        text_addf(line, "%.4g", json_number(metrics, reward, 0));
    else
        text_add(line, "unknown");
}

static void show_validation(const Progress *progress, const cJSON *metrics, int step) {
    Text line = {0};
    text_addf(&line, "validation at step %d: %s ", step,
              json_get(metrics, "val/success") ? "success" : "reward");
    add_result(&line, metrics, "val/success", "val/reward");
    text_addf(&line, " on %.0f tasks", json_number(metrics, "val/tasks", 0));
    if (progress->has_memory) {
        text_add(&line, ", ");
        add_result(&line, metrics, "val/success_no_memory", "val/reward_no_memory");
        text_add(&line, " without memory");
    }
    log_info("%s", line.items);
    VEC_FREE(&line);
}

void progress_show(Progress *progress, const cJSON *metrics) {
    int step = (int)json_number(metrics, "step", 0), n_steps = progress->options->steps;
    follow(&progress->step_s, metrics, "time/step");
    follow(&progress->validation_s, metrics, "time/validation");
    if (step > 0) {
        Text line = {0};
        text_addf(&line, "step %d/%d", step, n_steps);
        add_figure(&line, metrics, "train/success", "  success ", 100, "%");
        if (!json_get(metrics, "train/success") && json_get(metrics, "train/reward"))
            text_addf(&line, "  reward %.4g", json_number(metrics, "train/reward", 0));
        if (!json_get(metrics, "train/success_baseline")) {
            if (json_get(metrics, "train/success_skill")) text_add(&line, " (with memory)");
        } else if (json_get(metrics, "train/success_skill")) {
            add_figure(&line, metrics, "train/success_skill", " (with skills ", 100, "%");
            add_figure(&line, metrics, "train/success_baseline", ", without ", 100, "%");
            text_add(&line, ")");
        }
        if (json_get(metrics, "sft/loss"))
            text_addf(&line, "  loss %.4f", json_number(metrics, "sft/loss", 0));
        add_figure(&line, metrics, "skills/task", "  skills ", 1, "");
        add_figure(&line, metrics, "skills/step", "+", 1, "");
        add_figure(&line, metrics, "tips/stored", "  tips ", 1, "");
        double step_s = json_number(metrics, "time/step", 0);
        text_addf(&line, "  %.1f s", step_s);
        add_figure(&line, metrics, "time/idle", " (", 100 / step_s, "% idle)");
        if (step < n_steps)
            text_addf(&line, "  %s left", clock_format(seconds_after(progress, step)).text);
        log_info("%s", line.items);
        VEC_FREE(&line);
    }
    if (json_get(metrics, "val/tasks")) show_validation(progress, metrics, step);
    warn(&progress->health, metrics);
}
