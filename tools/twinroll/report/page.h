/* page.h: the files in page/, which are built into the program, and the runs, as one HTML file. */
#ifndef REPORT_PAGE_H
#define REPORT_PAGE_H
#include "engine/base/json.h"

/* Fails unless the folder of `path` exists, and `path` is new, empty or an earlier report. */
bool page_check_place(const char *path, Error *err);
/* Writes the page whole or not at all. `runs` is the list that gather_run fills. */
bool page_write(const char *path, const cJSON *runs, Error *err);

#endif
