/* list.c: `twinroll skills list`. */
#include <inttypes.h>

#include "skillbank/empo2/buffers.h"
#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/print.h"
#include "tools/twinroll/skills/source.h"

static void print_pool(const BankEntries *entries, const Bank *bank, PoolKind kind) {
    size_t n_skills = bank->pools[kind].skills.n;
    print_gap();
    print_line("%s pool: %zu skill(s)", pool_name(kind), n_skills);
    if (n_skills == 0) return;
    TextTable table = {.alignments = "lrrrl"};
    table_add_titles(&table, (const char *[]){"id", "utility", "credits", "created", "skill"});
    for (size_t i = 0; i < entries->n; i++) {
        if (entries->items[i].kind != kind) continue;
        const Skill *skill = entries->items[i].skill;
        AUTO_FREE char *line = skill_text_line(&skill->text);
        table_add(&table, "%s", skill->id);
        table_add(&table, "%.3f", skill->utility);
        table_add(&table, "%" PRId64, skill->retrieval_count);
        table_add(&table, "%" PRId64, skill->created_at_step);
        table_add(&table, "%s", line);
    }
    table_print(&table);
}

static void list_skills(const Bank *bank, bool as_json) {
    AUTO_FREE BankEntries entries = entries_of(bank);
    entries_rank(&entries);
    for (size_t i = 0; as_json && i < entries.n; i++) print_json(entry_to_json(&entries.items[i]));
    for (PoolKind kind = 0; !as_json && kind < N_POOLS; kind++) print_pool(&entries, bank, kind);
}

/* As retrieval ranks them, but for nearness: by falling score, and then the newer first. */
static int compare_tips(const void *left, const void *right) {
    const Tip *a = left, *b = right;
    if (a->score != b->score) return COMPARE(b->score, a->score);
    return COMPARE(b->id, a->id);
}

static void print_buffer(const TipBuffer *buffer) {
    print_gap();
    print_line("buffer %s: %zu tip(s)", buffer->name, buffer->tips.n);
    if (buffer->tips.n == 0) return;
    TextTable table = {.alignments = "lrrl"};
    table_add_titles(&table, (const char *[]){"id", "score", "created", "tip"});
    for (size_t i = 0; i < buffer->tips.n; i++) {
        const Tip *tip = &buffer->tips.items[i];
        VEC_PUSH(&table.cells, tip_name(tip));
        table_add(&table, "%.4g", tip->score);
        table_add(&table, "%" PRId64, tip->created_at_step);
        table_add(&table, "%s", tip->text);
    }
    table_print(&table);
}

static void list_tips(TipBuffer *buffer, bool as_json) {
    VEC_SORT(&buffer->tips, compare_tips);
    if (!as_json) print_buffer(buffer);
    for (size_t i = 0; as_json && i < buffer->tips.n; i++) {
        cJSON *json = cJSON_CreateObject();
        cJSON_AddStringToObject(json, "buffer", buffer->name);
        tip_to_json(json, &buffer->tips.items[i]);
        print_json(json);
    }
}

int skills_list(BankSource *source, const SkillsArgs *args, Error *err) {
    (void)err;
    if (!args->json) print_line("%s", source->file);
    if (!source->has_tips) list_skills(&source->bank, args->json);
    for (size_t b = 0; b < source->tips.items.n; b++)
        list_tips(&source->tips.items.items[b], args->json);
    return STATUS_DONE;
}
