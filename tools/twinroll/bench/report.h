/* report.h: the benchmark's results, as one JSON object and as a table. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H
#include "kernels/device.h"
#include "tools/twinroll/bench/bench.h"

/* The caller deletes it. */
cJSON *report_create(const Device *device, const Cluster *cluster, Ceilings ceilings);
/* Runs the bench's part, and adds its results under its name. */
bool report_add_part(cJSON *report, const Bench *bench, Error *err);
bool report_has_part(const cJSON *report);
/* For the caller to free. */
char *report_to_table(const cJSON *report);

#endif
