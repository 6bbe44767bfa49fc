/* page.h: the files in page/, which are built into the program, and the runs, as one HTML file. */
#ifndef REPORT_PAGE_H
#define REPORT_PAGE_H
#include "engine/base/json.h"

/* Whether the file is an earlier report, or empty. */
bool page_is_report(const char *path);
/* Writes the page whole or not at all. `runs` is the list that add_run fills. */
bool page_write(const char *path, const cJSON *runs, Error *err);
/* What this would take of the page. */
size_t page_count_bytes(const cJSON *json);

#endif
