/* show.c: `twinroll skills show`. */
#include <inttypes.h>
#include <math.h>

#include "engine/base/json.h"
#include "engine/base/log.h"
#include "engine/run/run_folder.h"
#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/print.h"
#include "tools/twinroll/skills/source.h"

/* A skill's life in a run, from the banks of its steps */

/* After a step. */
typedef struct {
    int step;
    double utility;
    int64_t retrieval_count;
} UtilityRecord;

typedef struct {
    BankEntry entry;            /* as it last stood */
    VEC(UtilityRecord) records; /* the newest first; none for a bank file */
    int pruned_by_step;         /* that of the first bank without it, or 0 */
    Bank last_bank;             /* holds the entry if it was pruned */
} SkillHistory;

/* Returns whether this is the newest bank that has the skill. */
static bool note_bank(SkillHistory *history, const Bank *bank, int step, const char *id) {
    PoolKind kind = POOL_TASK;
    const Skill *skill = bank_find(&kind, bank, id);
    if (skill && step)
        VEC_PUSH(&history->records, (UtilityRecord){step, skill->utility, skill->retrieval_count});
    if (history->entry.skill) return false;
    if (skill)
        history->entry = entry_of(bank, kind, skill);
    else
        history->pruned_by_step = step;
    return skill;
}

/* Up to the source's step. Reads back no further than the skill's creation. Borrows from `source`.
 * The caller frees the history, also after a failure. */
static bool history_read(SkillHistory *history, const BankSource *source, const char *id,
                         Error *err) {
    *history = (SkillHistory){0};
    note_bank(history, &source->bank, source->step, id);
    for (size_t i = source->steps.n; i-- > 0;) {
        int step = source->steps.items[i];
        if (step >= source->step) continue;
        if (history->entry.skill && step < history->entry.skill->created_at_step) break;
        Bank bank = {0};
        if (!source_read_step(&bank, source, step, err)) return false;
        if (note_bank(history, &bank, step, id))
            history->last_bank = bank;
        else
            bank_free(&bank);
    }
    return history->entry.skill ||
           error_set(err, "there is no skill \"%s\" in %s%s; skills list gives the ids", id,
                     source->file, source->run_dir ? ", or in an earlier bank of the run" : "");
}

static void history_free(SkillHistory *history) {
    VEC_FREE(&history->records);
    bank_free(&history->last_bank);
}

/* Where it came from, by its origin and the run's log of episodes */

/* Of the two that the reflector read. */
typedef struct {
    size_t line; /* in the log; 0 if it was not found */
    Strings actions;
} LoggedEpisode;

typedef struct {
    const BankSource *source;
    BankEntry entry;
    char *episodes_file; /* of the step that created it; NULL outside a run, or if imported */
    LoggedEpisode failure, success;
    Strings groups; /* with no origin: those that played its task, each as "3 (TASK_ID)" */
} Provenance;

/* The line's own episode or one of its twins, or NULL. */
static const cJSON *find_played(const cJSON *episode, double rollout) {
    if (json_number(episode, "rollout", -2) == rollout) return episode;
    const cJSON *twins = json_get(episode, "twins"), *twin = NULL;
    cJSON_ArrayForEach (twin, twins)
        if (json_number(twin, "rollout", -2) == rollout) return twin;
    return NULL;
}

/* A twin's log begins at its fork, and the turns before are its parent's. */
static void add_actions(Strings *actions, const cJSON *episode, const cJSON *played, double end) {
    double fork = json_number(played, "turn", 0), parent = json_number(played, "parent", -1);
    if (parent >= 0 && parent < json_number(played, "rollout", 0))
        add_actions(actions, episode, find_played(episode, parent), MIN(fork, end));
    const cJSON *turns = json_get(played, "turns"), *turn = NULL;
    cJSON_ArrayForEach (turn, turns)
        if ((double)actions->n < end) strings_add(actions, json_string(turn, "action", ""));
}

static void note_logged(LoggedEpisode *logged, int64_t rollout, const cJSON *episode, size_t line) {
    const cJSON *played = logged->line ? NULL : find_played(episode, (double)rollout);
    if (!played) return;
    logged->line = line;
    add_actions(&logged->actions, episode, played, INFINITY);
}

static bool is_key_of_task(const char *key, const char *task) {
    AUTO_FREE char *start = retrieval_key(task, "");
    return text_equal(key, task) || text_starts_with(key, start);
}

static void note_group(Provenance *self, const cJSON *episode) {
    if (!is_key_of_task(self->entry.key, json_string(episode, "task", ""))) return;
    AUTO_FREE char *group = text_format("%.0f (%s)", json_number(episode, "group", 0),
                                        json_string(episode, "task_id", ""));
    if (!self->groups.n || !text_equal(VEC_LAST(&self->groups), group))
        strings_add(&self->groups, group);
}

static bool note_episode(void *user, const cJSON *episode, size_t line, Error *err) {
    (void)err;
    Provenance *self = user;
    const SkillOrigin *origin = &self->entry.skill->origin;
    if (!origin->task_id) {
        note_group(self, episode);
    } else if (json_number(episode, "group", -1) == (double)origin->group) {
        note_logged(&self->failure, origin->failed_rollout, episode, line);
        note_logged(&self->success, origin->successful_rollout, episode, line);
    }
    return true;
}

/* Borrows `source` and the entry's bank. A log that is missing or damaged is only warned of. */
static Provenance provenance_read(const BankSource *source, BankEntry entry) {
    Provenance self = {.source = source, .entry = entry};
    int64_t step = entry.skill->created_at_step;
    if (!source->run_dir || step == 0 || step > source->step) return self;
    self.episodes_file = run_folder_step_path(source->run_dir, "episodes", (int)step, ".jsonl");
    Error err;
    if (!json_lines_read(self.episodes_file, note_episode, &self, &err))
        log_warning("%s", err.message);
    return self;
}

static void print_logged(const char *label, const LoggedEpisode *logged, int64_t rollout,
                         int64_t wrong_turn) {
    AUTO_FREE Text text = {0};
    text_addf(&text, "rollout %" PRId64, rollout);
    if (logged->line) text_addf(&text, ", on line %zu", logged->line);
    if (wrong_turn > 0) text_addf(&text, ", went wrong at turn %" PRId64, wrong_turn);
    for (size_t t = 0; t < logged->actions.n; t++) {
        const char *action = *logged->actions.items[t] ? logged->actions.items[t] : "(no action)";
        text_addf(&text, "\n%c%3zu. ", (int64_t)t + 1 == wrong_turn ? '>' : ' ', t + 1);
        text_add_in_line(&text, action, strlen(action));
    }
    print_field(label, "%s", text.items);
}

static void print_origin(const Provenance *self) {
    const SkillOrigin *origin = &self->entry.skill->origin;
    print_field("Origin", "written in step %" PRId64 " by the %s reflector",
                self->entry.skill->created_at_step, origin->reflector);
    print_field("Task", "%s", origin->task_id);
    print_field("Episodes", "group %" PRId64 " in %s", origin->group,
                self->episodes_file ? self->episodes_file : "its run's log of that step");
    print_logged("Failure", &self->failure, origin->failed_rollout, origin->wrong_turn);
    if (origin->successful_rollout < 0)
        print_field("Success", "none in the group");
    else
        print_logged("Success", &self->success, origin->successful_rollout, -1);
}

static void provenance_print(const Provenance *self) {
    const Skill *skill = self->entry.skill;
    if (skill->origin.task_id) {
        print_origin(self);
    } else if (skill->created_at_step > 0) {
        print_field("Origin", "written in step %" PRId64 "; the bank does not say from what",
                    skill->created_at_step);
        if (self->episodes_file) print_field("Episodes", "%s", self->episodes_file);
        for (size_t i = 0; i < self->groups.n; i++)
            print_field("", "group %s played its task", self->groups.items[i]);
    } else if (self->source->run_dir) {
        print_field("Origin", "imported by skills.init=%s",
                    self->source->settings.method.memory.init);
    } else {
        print_field("Origin", "imported or written by hand: it is dated to no step");
    }
}

/* Adds "imported" and "episodes_file", where they are known. */
static void provenance_to_json(cJSON *object, const Provenance *self) {
    if (self->source->run_dir)
        cJSON_AddBoolToObject(object, "imported", self->entry.skill->created_at_step == 0);
    if (self->episodes_file) cJSON_AddStringToObject(object, "episodes_file", self->episodes_file);
}

static void provenance_free(Provenance *self) {
    free(self->episodes_file);
    strings_free(&self->failure.actions);
    strings_free(&self->success.actions);
    strings_free(&self->groups);
}

/* The action */

static void print_skill(const BankEntry *entry) {
    const Skill *skill = entry->skill;
    print_field("Id", "%s", skill->id);
    print_field("Pool", "%s", pool_name(entry->kind));
    print_field("Title", "%s", skill->text.title);
    print_field("Principle", "%s", skill->text.principle);
    print_field("When", "%s", skill->text.when_to_apply);
    print_field(skill->has_topic ? "Topic" : "Key", "%s", entry->key);
    if (skill->only_for) print_field("Only for", "%s", skill->only_for);
    print_field("Utility", "%.3f, after %" PRId64 " credit(s)", skill->utility,
                skill->retrieval_count);
}

/* The run's banks may have been thinned out. */
static void print_pruning(const SkillHistory *history) {
    int first = history->records.items[0].step + 1, last = history->pruned_by_step;
    if (first == last)
        print_field("Pruned", "in step %d", last);
    else
        print_field("Pruned", "in one of steps %d to %d", first, last);
}

/* The first step, the last, and those that gave it a credit. */
static void print_records(const SkillHistory *history) {
    TextTable table = {.alignments = "rrrr"};
    table_add_titles(&table, (const char *[]){"step", "utility", "change", "credits"});
    const UtilityRecord *before = NULL;
    for (size_t i = history->records.n; i-- > 0;) {
        const UtilityRecord *now = &history->records.items[i];
        if (before && i > 0 && now->retrieval_count == before->retrieval_count) continue;
        table_add(&table, "%d", now->step);
        table_add(&table, "%.3f", now->utility);
        before ? table_add(&table, "%+.3f", now->utility - before->utility)
               : table_add(&table, "%s", "");
        table_add(&table, "%" PRId64, now->retrieval_count);
        before = now;
    }
    table_print(&table);
}

static void print_all(const SkillHistory *history, const Provenance *provenance) {
    print_skill(&history->entry);
    if (history->pruned_by_step) print_pruning(history);
    print_gap();
    provenance_print(provenance);
    if (!provenance->source->run_dir) return;
    print_gap();
    print_records(history);
}

static cJSON *all_to_json(const SkillHistory *history, const Provenance *provenance) {
    cJSON *json = entry_to_json(&history->entry);
    provenance_to_json(json, provenance);
    if (history->pruned_by_step)
        cJSON_AddNumberToObject(json, "pruned_by_step", history->pruned_by_step);
    cJSON *records = cJSON_AddArrayToObject(json, "history");
    for (size_t i = history->records.n; i-- > 0;) {
        const UtilityRecord *record = &history->records.items[i];
        cJSON *item = json_add_object(records);
        cJSON_AddNumberToObject(item, "step", record->step);
        cJSON_AddNumberToObject(item, "utility", record->utility);
        cJSON_AddNumberToObject(item, "retrieval_count", (double)record->retrieval_count);
    }
    return json;
}

int skills_show(BankSource *source, const SkillsArgs *args, Error *err) {
    AUTO(history_free) SkillHistory history;
    bool ok = history_read(&history, source, args->operand, err);
    if (ok) {
        AUTO(provenance_free) Provenance provenance = provenance_read(source, history.entry);
        if (args->json)
            print_json(all_to_json(&history, &provenance));
        else
            print_all(&history, &provenance);
    }
    return ok ? STATUS_DONE : STATUS_BAD_INPUT;
}
