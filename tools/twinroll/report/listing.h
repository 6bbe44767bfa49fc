/* listing.h: a step's skill bank, or its tips, as one list of entries. */
#ifndef REPORT_LISTING_H
#define REPORT_LISTING_H
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/empo2/buffers.h"
#include "tools/twinroll/shared/redaction.h"

/* Borrows its texts from the listing. Of a tip, `pool` is the buffer and `value` the score. */
typedef struct {
    const char *id, *pool, *title, *text, *when, *key;
    double value;
    int64_t n_uses, created_step, last_used_step;
} ListingEntry;

/* All zeros is empty. */
typedef struct {
    int step;
    bool has_tips;
    VEC(ListingEntry) entries;
    StringMap by_id;
    Bank bank;
    TipBuffers buffers;
    Strings tip_ids;
} Listing;

/* Reads RUN/skills/step-N.json into an empty listing, which a failure leaves empty. */
bool listing_read(Listing *listing, const char *run_dir, int step, Error *err);
void listing_free(Listing *listing);

/* By the id that episodes record. NULL if there is none. */
const ListingEntry *listing_find(const Listing *listing, const char *id);
/* For the caller to delete. */
cJSON *listing_entry_to_json(const ListingEntry *entry, const Redaction *redaction);

/* {step, tips, total, entries, histogram}, for the caller to delete. The entries of a large
 * listing are its extremes. The histogram is of all skills that have been credited: for each
 * pool, the counts of utilities that round to -1, -0.9, ..., 1. */
cJSON *listing_summarise(const Listing *listing, const Redaction *redaction);

#endif
