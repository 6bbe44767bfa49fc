/* show.c: `twinroll skills show`. */
#include <inttypes.h>

#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/history.h"
#include "tools/twinroll/skills/print.h"
#include "tools/twinroll/skills/provenance.h"

static void print_skill(const Card *card) {
    const Skill *skill = card->skill;
    print_field("Id", "%s", skill->id);
    print_field("Pool", "%s", pool_name(card->kind));
    print_field("Title", "%s", skill->advice.title);
    print_field("Principle", "%s", skill->advice.principle);
    print_field("When", "%s", skill->advice.when_to_apply);
    print_field(skill->has_topic ? "Topic" : "Key", "%s", card->key);
    print_field("Utility", "%.3f, after %" PRId64 " credit(s)", skill->utility,
                skill->retrieval_count);
}

/* The run's banks may have been thinned out. */
static void print_pruning(const History *history) {
    int first = history->standings.items[0].step + 1, last = history->pruned_by_step;
    if (first == last)
        print_field("Pruned", "in step %d", last);
    else
        print_field("Pruned", "in one of steps %d to %d", first, last);
}

/* The first step, the last, and those that gave it a credit. */
static void print_standings(const History *history) {
    Table table = {.alignments = "rrrr"};
    table_add_titles(&table, (const char *[]){"step", "utility", "change", "credits"});
    const Standing *before = NULL;
    for (size_t i = history->standings.n; i-- > 0;) {
        const Standing *now = &history->standings.items[i];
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

static void print_all(const History *history, const Provenance *provenance) {
    print_skill(&history->card);
    if (history->pruned_by_step) print_pruning(history);
    print_gap();
    provenance_print(provenance);
    if (!provenance->source->run_dir) return;
    print_gap();
    print_standings(history);
}

static cJSON *all_to_json(const History *history, const Provenance *provenance) {
    cJSON *json = card_to_json(&history->card);
    provenance_to_json(json, provenance);
    if (history->pruned_by_step)
        cJSON_AddNumberToObject(json, "pruned_by_step", history->pruned_by_step);
    cJSON *standings = cJSON_AddArrayToObject(json, "history");
    for (size_t i = history->standings.n; i-- > 0;) {
        const Standing *standing = &history->standings.items[i];
        cJSON *item = cJSON_CreateObject();
        cJSON_AddNumberToObject(item, "step", standing->step);
        cJSON_AddNumberToObject(item, "utility", standing->utility);
        cJSON_AddNumberToObject(item, "retrieval_count", (double)standing->retrieval_count);
        cJSON_AddItemToArray(standings, item);
    }
    return json;
}

int skills_show(Source *source, const Inquiry *inquiry, Error *err) {
    History history;
    bool ok = history_read(&history, source, inquiry->operand, err);
    if (ok) {
        Provenance provenance = provenance_read(source, history.card);
        if (inquiry->json)
            print_json(all_to_json(&history, &provenance));
        else
            print_all(&history, &provenance);
        provenance_free(&provenance);
    }
    history_free(&history);
    return ok ? STATUS_DONE : STATUS_BAD_INPUT;
}
