/* catalogue.h: a step's skill bank, or its tips, as one list of entries. */
#ifndef REPORT_CATALOGUE_H
#define REPORT_CATALOGUE_H
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/empo2/buffers.h"
#include "tools/twinroll/report/redaction.h"

/* Borrows its texts from the catalogue. Of a tip, `pool` is the buffer and `value` the score. */
typedef struct {
    const char *id, *pool, *title, *text, *when, *key;
    double value;
    int64_t n_uses, created_step, last_used_step;
} Entry;

/* All zeros is empty. */
typedef struct {
    int step;
    bool has_tips;
    VEC(Entry) entries;
    StringMap by_id;
    Bank bank;
    TipBuffers buffers;
    Strings tip_ids;
} Catalogue;

/* Reads RUN/skills/step-N.json into an empty catalogue, which a failure leaves empty. */
bool catalogue_read(Catalogue *catalogue, const char *run_dir, int step, Error *err);
void catalogue_free(Catalogue *catalogue);

/* By the id that episodes record. NULL if there is none. */
const Entry *catalogue_find(const Catalogue *catalogue, const char *id);
/* For the caller to delete. */
cJSON *entry_to_json(const Entry *entry, const Redaction *redaction);

#endif
