#include "tools/twinroll/report/curves.h"

#include <math.h>
#include <stdio.h>

#include "engine/base/string_map.h"
#include "engine/run/run_folder.h"

/* A chart is about 400 pixels wide, and a point takes up to 50 bytes of the page. */
enum { MAX_CURVE_POINTS = 512, MIN_CURVE_POINTS = 4, MAX_RUN_POINTS = 32000 };

typedef struct {
    int step; /* the last */
    double count, mean, low, high;
} Bin;

typedef struct {
    char *key;
    int64_t width;
    VEC(Bin) bins; /* in order */
    bool has_merged;
    double last, best; /* the latter NaN if it has none */
} Curve;

typedef struct {
    VEC(Curve) items;
    StringMap by_key;
} Curves;

typedef struct {
    Curves metrics, leads;
    Ids *paired_steps;
    int best_step;
} CurveReader;

static void curves_free(Curves *curves) {
    for (size_t c = 0; c < curves->items.n; c++) {
        free(curves->items.items[c].key);
        VEC_FREE(&curves->items.items[c].bins);
    }
    VEC_FREE(&curves->items);
    string_map_free(&curves->by_key);
}

/* Step 0, the validation before training, is always alone in its bin. */
static int64_t number_of(const Curve *curve, const Bin *bin) {
    return howmany(bin->step, curve->width);
}

static Bin merge(Bin a, Bin b) {
    double count = a.count + b.count;
    return (Bin){.step = MAX(a.step, b.step),
                 .count = count,
                 .mean = a.mean * (a.count / count) + b.mean * (b.count / count),
                 .low = fmin(a.low, b.low),
                 .high = fmax(a.high, b.high)};
}

static void add_bin(Curve *curve, Bin bin) {
    int64_t number = number_of(curve, &bin);
    size_t at = curve->bins.n;
    while (at && number_of(curve, &curve->bins.items[at - 1]) > number) at--;
    if (at && number_of(curve, &curve->bins.items[at - 1]) == number) {
        curve->bins.items[at - 1] = merge(curve->bins.items[at - 1], bin);
        curve->has_merged = true;
        return;
    }
    VEC_PUSH(&curve->bins, bin);
    Bin *bins = curve->bins.items;
    memmove(bins + at + 1, bins + at, (curve->bins.n - 1 - at) * sizeof *bins);
    bins[at] = bin;
}

/* Doubles the width until it has no more bins than that. */
static void coarsen(Curve *curve, size_t max_bins) {
    while (curve->bins.n > max_bins) {
        size_t n_narrow = curve->bins.n;
        curve->width *= 2;
        curve->bins.n = 0;
        for (size_t i = 0; i < n_narrow; i++) add_bin(curve, curve->bins.items[i]);
    }
}

static void add_value(Curves *curves, const char *key, int step, double value, int best_step) {
    if (!isfinite(value)) return;
    size_t index = string_map_number(&curves->by_key, key, strlen(key));
    if (index == curves->items.n)
        VEC_PUSH(&curves->items, (Curve){.key = alloc_string(key), .width = 1, .best = NAN});
    Curve *curve = &curves->items.items[index];
    add_bin(curve, (Bin){step, 1, value, value, value});
    coarsen(curve, MAX_CURVE_POINTS);
    if (step == VEC_LAST(&curve->bins).step) curve->last = value;
    if (step == best_step) curve->best = value;
}

static void add_step(void *user, const cJSON *metrics, const char *line, size_t n_bytes) {
    static const char *const ARMS[][2] = {{"train/success_skill", "train/success_baseline"},
                                          {"train/reward_skill", "train/reward_baseline"},
                                          {"val/success", "val/success_no_memory"},
                                          {"val/reward", "val/reward_no_memory"}};
    (void)line, (void)n_bytes;
    CurveReader *reader = user;
    const cJSON *step = json_get(metrics, "step"), *metric = NULL;
    if (!json_is_integer(step, 0, INT32_MAX)) return;
    if (json_get(metrics, "train/success_skill") || json_get(metrics, "train/reward_skill") ||
        json_number(metrics, "fork/wins", 0) > 0)
        VEC_PUSH(reader->paired_steps, step->valueint);
    cJSON_ArrayForEach (metric, metrics)
        if (metric != step && cJSON_IsNumber(metric))
            add_value(&reader->metrics, metric->string, step->valueint, metric->valuedouble,
                      reader->best_step);
    for (size_t i = 0; i < COUNT_OF(ARMS); i++)
        add_value(&reader->leads, ARMS[i][0], step->valueint,
                  json_number(metrics, ARMS[i][0], NAN) - json_number(metrics, ARMS[i][1], NAN),
                  reader->best_step);
}

/* Returns the bins that are left in all. */
static size_t coarsen_all(Curves *curves, size_t max_bins) {
    size_t n_bins = 0;
    for (size_t c = 0; c < curves->items.n; c++) {
        coarsen(&curves->items.items[c], max_bins);
        n_bins += curves->items.items[c].bins.n;
    }
    return n_bins;
}

/* With more digits than the page shows, and a third of a double's. */
static void add_rounded(cJSON *list, double value) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.6g", value);
    cJSON_AddItemToArray(list, cJSON_CreateNumber(strtod(digits, NULL)));
}

static void write_ranges(cJSON *json, const Curve *curve) {
    cJSON_AddNumberToObject(json, "width", (double)curve->width);
    cJSON *lows = cJSON_AddArrayToObject(json, "lows");
    cJSON *highs = cJSON_AddArrayToObject(json, "highs");
    cJSON *counts = cJSON_AddArrayToObject(json, "counts");
    for (const Bin *bin = curve->bins.items; bin < curve->bins.items + curve->bins.n; bin++) {
        add_rounded(lows, bin->low);
        add_rounded(highs, bin->high);
        cJSON_AddItemToArray(counts, cJSON_CreateNumber(bin->count));
    }
    cJSON_AddNumberToObject(json, "last", curve->last);
    if (!isnan(curve->best)) cJSON_AddNumberToObject(json, "best", curve->best);
}

static void write_curve(cJSON *json, const Curve *curve) {
    cJSON_AddStringToObject(json, "key", curve->key);
    cJSON *steps = cJSON_AddArrayToObject(json, "steps");
    cJSON *values = cJSON_AddArrayToObject(json, "values");
    for (const Bin *bin = curve->bins.items; bin < curve->bins.items + curve->bins.n; bin++) {
        cJSON_AddItemToArray(steps, cJSON_CreateNumber(bin->step));
        if (curve->has_merged)
            add_rounded(values, bin->mean);
        else
            cJSON_AddItemToArray(values, cJSON_CreateNumber(bin->mean));
    }
    if (curve->has_merged) write_ranges(json, curve);
}

static void write_curves(cJSON *list, const Curves *curves) {
    for (size_t c = 0; c < curves->items.n; c++)
        write_curve(json_add_object(list), &curves->items.items[c]);
}

bool curves_add(cJSON *run, Ids *paired_steps, const char *run_dir, int best_step, Error *err) {
    CurveReader reader = {.paired_steps = paired_steps, .best_step = best_step};
    bool ok = run_folder_read_metrics(run_dir, add_step, &reader, err);
    for (size_t max_bins = MAX_CURVE_POINTS; max_bins >= MIN_CURVE_POINTS; max_bins /= 2)
        if (coarsen_all(&reader.metrics, max_bins) + coarsen_all(&reader.leads, max_bins) <=
            MAX_RUN_POINTS)
            break;
    write_curves(cJSON_AddArrayToObject(run, "curves"), &reader.metrics);
    write_curves(cJSON_AddArrayToObject(run, "leads"), &reader.leads);
    curves_free(&reader.leads);
    curves_free(&reader.metrics);
    return ok;
}
