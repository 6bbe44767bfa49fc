/* tip_report.h: what a step did with EMPO²'s buffers, as metrics and as warnings. */
#ifndef SKILLBANK_EMPO2_TIP_REPORT_H
#define SKILLBANK_EMPO2_TIP_REPORT_H
#include "skillbank/empo2/tip_store.h"

/* Of one step, over all ranks. */
typedef struct {
    size_t n_asked, n_unread; /* episodes to write a tip on, and those too long to read */
    size_t n_added, n_duplicates, n_dropped;
    bool has_novelty;
    double n_episodes, novelty;
    /* Turns that might have shown tips, those whose buffer had any, and those that showed one. */
    double n_turns, n_searches, n_hits;
} TipCounts;

/* Each is given once. */
typedef struct {
    bool of_writing, of_buffers, of_retrieval;
} TipWarnings;

/* Notes a group's counts in its item of a review, before the buffers change. */
void tip_report_review(cJSON *item, const Group *group, const TipStore *store);
/* Adds up what that noted. */
void tip_report_count(TipCounts *counts, const cJSON *item);

void tip_report_add(cJSON *metrics, const TipCounts *counts, const Buffers *buffers);
/* Warns if no tips are written, or none are shown. */
void tip_report_warn(TipWarnings *warned, const TipCounts *counts, const TipStore *store, int step);

#endif
