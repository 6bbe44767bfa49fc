/* query.c: `twinroll skills query`. It runs training's retrieval with the embedder alone. */
#include "engine/cluster/devices.h"
#include "engine/train/engine.h"
#include "skillbank/d2skill/bank.h"
#include "skillbank/d2skill/bank_file.h"
#include "skillbank/d2skill/retrieval.h"
#include "tools/twinroll/skills/actions.h"
#include "tools/twinroll/skills/print.h"
#include "tools/twinroll/skills/source.h"

/* What retrieval made of each skill */

/* Both take the task pool's query and perhaps the step pool's, answered and explained. */

enum { N_NEAR_MISSES = 3 }; /* for each rule */

static const char *const STATUS_NAMES[] = {
    [MATCH_RETRIEVED] = "retrieved", [MATCH_TOP_K] = "top_k", [MATCH_CANDIDATES] = "candidates",
    [MATCH_THRESHOLD] = "threshold", [MATCH_TOPIC] = "topic", [MATCH_ONLY_FOR] = "only_for"};

/* A new string, or NULL. */
static char *render_hints(const SkillQueries *queries, const Bank *bank) {
    return bank_render_skills(bank, &queries->items[POOL_TASK].ids,
                              queries->n > POOL_STEP ? &queries->items[POOL_STEP].ids
                                                     : &(Strings){0});
}

static void print_rules(const BankSource *source) {
    const Settings *settings = &source->settings;
    print_field("Bank", "%s, with %s", source->file,
                source->run_dir ? "its run's settings" : "the default settings");
    print_field("Embedder", "%s", settings->engine.embedder);
    print_field("Rules",
                "threshold: a cosine of at least %g; candidates: the nearest %d; top_k: "
                "the best %d by score",
                settings->method.skills.min_similarity, settings->method.skills.candidates,
                settings->method.skills.top_k);
    double alpha = retrieval_similarity_weight(&settings->method.skills);
    print_field("Score", "%g (cosine + 1) / 2 + %g (utility + bonus)", alpha, 1 - alpha);
}

static void add_row(TextTable *table, const SkillMatch *match, const SkillPool *pool,
                    const Settings *settings) {
    const Skill *skill = &pool->skills.items[match->index];
    AUTO_FREE char *line = skill_text_line(&skill->text);
    table_add(table, "%s", skill->id);
    table_add(table, "%.4f", match->cosine);
    table_add(table, "%.3f", skill->utility);
    table_add(table, "%.3f", pool_bonus(pool, skill, settings->method.skills.ucb));
    table_add(table, "%.4f", match->score);
    table_add(table, "%s%s",
              match->status == MATCH_RETRIEVED ? "" : "cut: ", STATUS_NAMES[match->status]);
    table_add(table, "%s", line);
}

static void print_query(const SkillQuery *query, const BankSource *source, size_t max_misses) {
    print_line("%s pool: %zu of %zu skill(s) retrieved", pool_name(query->pool), query->ids.n,
               query->explanation.n);
    if (query->explanation.n == 0) return;
    TextTable table = {.alignments = "lrrrrll"};
    table_add_titles(
        &table, (const char *[]){"id", "cosine", "utility", "bonus", "score", "verdict", "skill"});
    size_t counts[COUNT_OF(STATUS_NAMES)] = {0};
    for (size_t i = 0; i < query->explanation.n; i++) {
        const SkillMatch *match = &query->explanation.items[i];
        if (counts[match->status]++ < max_misses || match->status == MATCH_RETRIEVED)
            add_row(&table, match, &source->bank.pools[query->pool], &source->settings);
    }
    table_print(&table);
    for (size_t v = MATCH_TOP_K; v < COUNT_OF(STATUS_NAMES); v++)
        if (counts[v] > max_misses)
            print_line("  and %zu more cut by %s", counts[v] - max_misses, STATUS_NAMES[v]);
}

/* Unless it prints `all`, only the nearest few that each rule cut. */
static void explanation_print(const SkillQueries *queries, const BankSource *source, bool all) {
    print_rules(source);
    for (size_t q = 0; q < N_POOLS; q++) {
        print_gap();
        if (q < queries->n)
            print_query(&queries->items[q], source, all ? SIZE_MAX : N_NEAR_MISSES);
        else
            print_line("step pool: not searched without --observation");
    }
    AUTO_FREE char *hints = render_hints(queries, &source->bank);
    print_gap();
    print_field("Prompt", "%s", hints ? hints : "(no hints)");
}

static cJSON *match_to_json(const SkillMatch *match, PoolKind kind, const BankSource *source) {
    const SkillPool *pool = &source->bank.pools[kind];
    BankEntry entry = entry_of(&source->bank, kind, &pool->skills.items[match->index]);
    cJSON *json = entry_to_json(&entry);
    cJSON_AddNumberToObject(json, "cosine", match->cosine);
    cJSON_AddNumberToObject(json, "bonus",
                            pool_bonus(pool, entry.skill, source->settings.method.skills.ucb));
    cJSON_AddNumberToObject(json, "score", match->score);
    cJSON_AddStringToObject(json, "verdict", STATUS_NAMES[match->status]);
    return json;
}

static void explanation_print_json(const SkillQueries *queries, const BankSource *source) {
    cJSON *json = cJSON_CreateObject();
    AUTO_FREE char *hints = render_hints(queries, &source->bank);
    cJSON_AddStringToObject(json, "hints", hints ? hints : "");
    for (const SkillQuery *query = queries->items; query < queries->items + queries->n; query++) {
        cJSON *matches = cJSON_AddArrayToObject(json, POOL_MEMBERS[query->pool]);
        for (size_t i = 0; i < query->explanation.n; i++)
            cJSON_AddItemToArray(matches,
                                 match_to_json(&query->explanation.items[i], query->pool, source));
    }
    print_json(json);
}

/* The action */

static char *repair(const char *text) { return text ? text_repair(text, strlen(text)) : NULL; }

/* Those of an episode's first turn. */
static SkillQueries make_queries(const SkillsArgs *args) {
    AUTO(episode_free)
    Episode episode = {
        .task_id = args->task_id, .task = repair(args->task), .kind = repair(args->kind)};
    VEC_PUSH(&episode.turns, (Turn){.observation = repair(args->observation)});
    SkillQueries queries = {0};
    queries_add(&queries, POOL_TASK, &episode, 0);
    if (args->observation) queries_add(&queries, POOL_STEP, &episode, 0);
    for (size_t q = 0; q < queries.n; q++) queries.items[q].explains = true;
    return queries;
}

static bool answer(BankSource *source, const SkillsArgs *args, ModelClient *client, Error *err) {
    bank_empty_unused_pools(&source->bank, &source->settings.method.skills);
    if (!args->observation) pool_free(&source->bank.pools[POOL_STEP]); /* to embed less */
    AUTO(queries_free) SkillQueries queries = make_queries(args);
    EmbeddingCache cache = {.client = client, .max_bytes = EMBEDDING_CACHE_BYTES};
    bool ok =
        retrieval_answer(&queries, &source->bank, &cache, &source->settings.method.skills, err);
    if (ok && args->json) explanation_print_json(&queries, source);
    if (ok && !args->json) explanation_print(&queries, source, args->all);
    embedding_cache_clear(&cache);
    return ok;
}

int skills_query(BankSource *source, const SkillsArgs *args, Error *err) {
    const EngineOptions *options = &source->settings.engine;
    Device *device = NULL;
    Engine *engine = NULL;
    bool has_task = args->task && *args->task;
    if (!has_task) error_write(err, "skills query needs --task and the task's sentence");
    bool ok =
        has_task && device_open(&device, NULL, &options->device, err) &&
        (engine_create(&engine, device, options, (EngineUse){.embedder = options->embedder}, err) ||
         error_wrap(err, "skills.embedder"));
    int status = !ok                                          ? STATUS_BAD_INPUT
                 : answer(source, args, &engine->client, err) ? STATUS_DONE
                                                              : STATUS_FAILED;
    engine_destroy(engine);
    if (device) device->close(device);
    return status;
}
