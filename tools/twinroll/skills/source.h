/* source.h: finds and reads the bank of a run, a checkpoint, a file or a folder of Agent Skills,
 * and lists its skills. */
#ifndef SKILLS_SOURCE_H
#define SKILLS_SOURCE_H
#include "engine/base/json.h"
#include "skillbank/d2skill/bank.h"
#include "skillbank/empo2/buffers.h"
#include "tools/twinroll/shared/settings.h"

/* Borrows from the bank. */
typedef struct {
    PoolKind kind;
    const Skill *skill;
    const char *key;
} BankEntry;

typedef VEC(BankEntry) BankEntries;

BankEntry entry_of(const Bank *bank, PoolKind kind, const Skill *skill);
/* "pool", and the members of a bank file. For the caller to delete. */
cJSON *entry_to_json(const BankEntry *entry);

/* The task pool and then the step pool, in the bank's order. For the caller to free. */
BankEntries entries_of(const Bank *bank);
/* By pool, then by falling utility, then by age. */
void entries_rank(BankEntries *entries);

typedef struct {
    char *file;        /* that was read */
    char *run_dir;     /* NULL for a file, or a checkpoint outside its run */
    int step;          /* after which it was written; 0 for a file */
    Ids steps;         /* that have a bank in the run, oldest first */
    Settings settings; /* the run's, or else the defaults */
    bool has_tips;     /* in place of a bank */
    Bank bank;
    TipBuffers tips;
} BankSource;

/* A `step` of 0 is a run's newest. The caller closes the source, also after a failure. */
bool source_open(BankSource *source, const char *path, int step, Error *err);
void source_close(BankSource *source);

/* Reads the run's bank after another step. */
bool source_read_step(Bank *bank, const BankSource *source, int step, Error *err);

#endif
