#include "tools/twinroll/skills/provenance.h"

#include <inttypes.h>

#include "engine/base/json_lines.h"
#include "engine/base/log.h"
#include "engine/run/run_folder.h"
#include "tools/twinroll/skills/print.h"

static void note_witness(Witness *witness, int64_t rollout, const cJSON *episode, size_t line) {
    if (witness->line || json_number(episode, "rollout", -2) != (double)rollout) return;
    witness->line = line;
    const cJSON *turns = json_get(episode, "turns"), *turn = NULL;
    cJSON_ArrayForEach (turn, turns)
        strings_add(&witness->actions, json_string(turn, "action", ""));
}

static bool is_key_of_task(const char *key, const char *task) {
    char *start = retrieval_key(task, "");
    bool is = text_equal(key, task) || text_starts_with(key, start);
    free(start);
    return is;
}

static void note_group(Provenance *self, const cJSON *episode) {
    if (!is_key_of_task(self->card.key, json_string(episode, "task", ""))) return;
    char *group = text_format("%.0f (%s)", json_number(episode, "group", 0),
                              json_string(episode, "task_id", ""));
    if (!self->groups.n || !text_equal(VEC_LAST(&self->groups), group))
        strings_add(&self->groups, group);
    free(group);
}

static bool note_episode(void *user, const cJSON *episode, size_t line, Error *err) {
    (void)err;
    Provenance *self = user;
    const SkillOrigin *origin = &self->card.skill->origin;
    if (!origin->task_id) {
        note_group(self, episode);
    } else if (json_number(episode, "group", -1) == (double)origin->group) {
        note_witness(&self->failure, origin->failed_rollout, episode, line);
        note_witness(&self->success, origin->successful_rollout, episode, line);
    }
    return true;
}

Provenance provenance_read(const Source *source, Card card) {
    Provenance self = {.source = source, .card = card};
    int64_t step = card.skill->created_at_step;
    if (!source->run_dir || step == 0 || step > source->step) return self;
    self.episodes_file = run_folder_step_path(source->run_dir, "episodes", (int)step, ".jsonl");
    Error err;
    if (!json_lines_read(self.episodes_file, note_episode, &self, &err))
        log_warning("%s", err.message);
    return self;
}

static void print_witness(const char *label, const Witness *witness, int64_t rollout,
                          int64_t wrong_turn) {
    Text text = {0};
    text_addf(&text, "rollout %" PRId64, rollout);
    if (witness->line) text_addf(&text, ", on line %zu", witness->line);
    if (wrong_turn > 0) text_addf(&text, ", went wrong at turn %" PRId64, wrong_turn);
    for (size_t t = 0; t < witness->actions.n; t++) {
        const char *action = *witness->actions.items[t] ? witness->actions.items[t] : "(no action)";
        text_addf(&text, "\n%c%3zu. ", (int64_t)t + 1 == wrong_turn ? '>' : ' ', t + 1);
        text_add_in_line(&text, action, strlen(action));
    }
    print_field(label, "%s", text.items);
    VEC_FREE(&text);
}

static void print_origin(const Provenance *self) {
    const SkillOrigin *origin = &self->card.skill->origin;
    print_field("Origin", "written in step %" PRId64 " by the %s reflector",
                self->card.skill->created_at_step, origin->reflector);
    print_field("Task", "%s", origin->task_id);
    print_field("Episodes", "group %" PRId64 " in %s", origin->group,
                self->episodes_file ? self->episodes_file : "its run's log of that step");
    print_witness("Failure", &self->failure, origin->failed_rollout, origin->wrong_turn);
    if (origin->successful_rollout < 0)
        print_field("Success", "none in the group");
    else
        print_witness("Success", &self->success, origin->successful_rollout, -1);
}

void provenance_print(const Provenance *self) {
    const Skill *skill = self->card.skill;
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

void provenance_to_json(cJSON *object, const Provenance *self) {
    if (self->source->run_dir)
        cJSON_AddBoolToObject(object, "imported", self->card.skill->created_at_step == 0);
    if (self->episodes_file) cJSON_AddStringToObject(object, "episodes_file", self->episodes_file);
}

void provenance_free(Provenance *self) {
    free(self->episodes_file);
    strings_free(&self->failure.actions);
    strings_free(&self->success.actions);
    strings_free(&self->groups);
}
