#include "tools/twinroll/skills/history.h"

/* Returns whether this is the newest bank that has the skill. */
static bool note_bank(History *history, const Bank *bank, int step, const char *id) {
    PoolKind kind = POOL_TASK;
    const Skill *skill = bank_find(&kind, bank, id);
    if (skill && step)
        VEC_PUSH(&history->standings, (Standing){step, skill->utility, skill->retrieval_count});
    if (history->card.skill) return false;
    if (skill)
        history->card = card_of(bank, kind, skill);
    else
        history->pruned_by_step = step;
    return skill;
}

bool history_read(History *history, const Source *source, const char *id, Error *err) {
    *history = (History){0};
    note_bank(history, &source->bank, source->step, id);
    for (size_t i = source->steps.n; i-- > 0;) {
        int step = source->steps.items[i];
        if (step >= source->step) continue;
        if (history->card.skill && step < history->card.skill->created_at_step) break;
        Bank bank = {0};
        if (!source_read_step(&bank, source, step, err)) return false;
        if (note_bank(history, &bank, step, id))
            history->last_bank = bank;
        else
            bank_free(&bank);
    }
    return history->card.skill ||
           error_set(err, "there is no skill \"%s\" in %s%s; skills list gives the ids", id,
                     source->file, source->run_dir ? ", or in an earlier bank of the run" : "");
}

void history_free(History *history) {
    VEC_FREE(&history->standings);
    bank_free(&history->last_bank);
}
