#include "skillbank/d2skill/bank.h"

#include <inttypes.h>
#include <math.h>

#include "skillbank/memory_file.h"

/* Skills */

char *skill_text_line(const SkillText *skill_text) {
    Text line = {0};
    text_add_in_line(&line, skill_text->title, strlen(skill_text->title));
    text_add(&line, ": ");
    text_add_in_line(&line, skill_text->principle, strlen(skill_text->principle));
    return text_take(&line);
}

static void origin_free(SkillOrigin *origin) {
    free(origin->task_id);
    free(origin->reflector);
    *origin = (SkillOrigin){0};
}

void skill_free(Skill *skill) {
    free(skill->id);
    free(skill->only_for);
    skill_text_free(&skill->text);
    origin_free(&skill->origin);
    *skill = (Skill){0};
}

/* Pools */

void pool_free(SkillPool *pool) {
    for (size_t i = 0; i < pool->skills.n; i++) skill_free(&pool->skills.items[i]);
    for (size_t i = 0; i < pool->keys.n; i++) key_free(&pool->keys.items[i]);
    VEC_FREE(&pool->skills);
    VEC_FREE(&pool->keys);
    int8_index_free(&pool->int8_index);
    string_map_free(&pool->skill_by_id);
    string_map_free(&pool->skill_by_content);
    string_map_free(&pool->key_by_text);
    strings_free(&pool->pruned_ids);
    *pool = (SkillPool){0};
}

/* Equal for duplicates. Folded text has no newline, so the parts cannot run together. */
static Text folded_content(const SkillText *skill_text, const char *key) {
    const char *parts[] = {key, skill_text->title, skill_text->principle,
                           skill_text->when_to_apply};
    Text content = {0};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        AUTO_FREE char *folded = text_fold(parts[i], strlen(parts[i]));
        text_addf(&content, "%s\n", folded);
    }
    return content;
}

static size_t intern_key(SkillPool *pool, const char *text) {
    size_t index = string_map_number(&pool->key_by_text, text, strlen(text));
    if (index == pool->keys.n) VEC_PUSH(&pool->keys, (RetrievalKey){.text = alloc_string(text)});
    return index;
}

void pool_insert(SkillPool *pool, Skill skill, const char *key) {
    AUTO_FREE Text content = folded_content(&skill.text, key);
    string_map_put(&pool->skill_by_content, content.items, content.n, (int64_t)pool->skills.n);
    string_map_put(&pool->skill_by_id, skill.id, strlen(skill.id), (int64_t)pool->skills.n);
    skill.key = intern_key(pool, key);
    pool->retrieval_count += skill.retrieval_count;
    pool->has_topics |= skill.has_topic;
    VEC_PUSH(&pool->skills, skill);
}

/* NULL if there is none. The pointer holds until the pool gains or loses a skill. */
static Skill *pool_find(const SkillPool *pool, const char *id) {
    int64_t index = string_map_get(&pool->skill_by_id, id, strlen(id));
    return index < 0 ? NULL : &pool->skills.items[index];
}

const char *pool_key_of(const SkillPool *pool, const Skill *skill) {
    return pool->keys.items[skill->key].text;
}

/* Whether some skill has this key and text, ignoring case and whitespace. */
static bool pool_has_duplicate(const SkillPool *pool, const SkillText *skill_text,
                               const char *key) {
    AUTO_FREE Text content = folded_content(skill_text, key);
    return string_map_get(&pool->skill_by_content, content.items, content.n) >= 0;
}

double pool_bonus(const SkillPool *pool, const Skill *skill, double ucb) {
    return ucb *
           sqrt(log(1.0 + (double)pool->retrieval_count) / (1.0 + (double)skill->retrieval_count));
}

double pool_ucb_score(const SkillPool *pool, const Skill *skill, double ucb) {
    return skill->utility + pool_bonus(pool, skill, ucb);
}

bool pool_credit(SkillPool *pool, const char *id, double credit, double beta, int step) {
    Skill *skill = pool_find(pool, id);
    if (!skill) return false;
    skill->utility = (1.0 - beta) * skill->utility + beta * credit;
    skill->last_retrieval_step = step;
    skill->has_changed = true;
    if (skill->retrieval_count < (int64_t)MAX_STORED_COUNT) {
        skill->retrieval_count++;
        pool->retrieval_count++;
    }
    return true;
}

/* Builds the pool anew, so that its indexes and keys hold nothing of what was dropped. */
static void remove_skills(SkillPool *pool, const bool *dropped) {
    SkillPool kept = {.pruned_ids = pool->pruned_ids};
    pool->pruned_ids = (Strings){0};
    for (size_t i = 0; i < pool->skills.n; i++) {
        Skill *skill = &pool->skills.items[i];
        if (dropped[i]) {
            strings_add(&kept.pruned_ids, skill->id);
            continue;
        }
        RetrievalKey *key = &pool->keys.items[skill->key];
        pool_insert(&kept, *skill, key->text);
        RetrievalKey *moved = &kept.keys.items[VEC_LAST(&kept.skills).key];
        if (key->vector) *moved = (RetrievalKey){moved->text, key->vector, key->square};
        key->vector = NULL;
        *skill = (Skill){0};
    }
    pool_free(pool);
    *pool = kept;
}

void pool_share(SkillPool *pool, size_t index, const char *topic) {
    Skill *skill = &pool->skills.items[index];
    skill->key = intern_key(pool, topic);
    skill->has_topic = skill->has_changed = true;
    free(skill->only_for);
    skill->only_for = NULL;
    AUTO_FREE bool *none = NEW_ARRAY(bool, pool->skills.n);
    remove_skills(pool, none);
}

typedef struct {
    double ucb_score;
    size_t index;
} Prunable;

static int compare_prunable(const void *left, const void *right) {
    const Prunable *a = left, *b = right;
    if (a->ucb_score != b->ucb_score) return COMPARE(a->ucb_score, b->ucb_score);
    return COMPARE(a->index, b->index);
}

size_t pool_prune(SkillPool *pool, const PruneOptions *options, int step) {
    if (pool->skills.n <= options->capacity) return 0;
    AUTO_FREE Prunable *prunable = NEW_ARRAY(Prunable, pool->skills.n);
    size_t n_prunable = 0;
    for (size_t i = 0; i < pool->skills.n; i++) {
        const Skill *skill = &pool->skills.items[i];
        if (skill->created_at_step > step - options->protect_steps) continue;
        double ucb_score = options->by_age ? 0.0 : pool_ucb_score(pool, skill, options->ucb);
        if (skill->only_for) ucb_score -= 1; /* it is seldom of use, whatever its utility */
        prunable[n_prunable++] = (Prunable){ucb_score, i};
    }
    qsort(prunable, n_prunable, sizeof *prunable, compare_prunable);

    size_t n_dropped = MIN(n_prunable, pool->skills.n - options->capacity);
    AUTO_FREE bool *dropped = NEW_ARRAY(bool, pool->skills.n);
    for (size_t i = 0; i < n_dropped; i++) dropped[prunable[i].index] = true;
    remove_skills(pool, dropped);
    return n_dropped;
}

/* The bank */

const char *pool_name(PoolKind kind) { return kind == POOL_TASK ? "task" : "step"; }

size_t bank_count_skills(const Bank *bank) {
    return bank->pools[POOL_TASK].skills.n + bank->pools[POOL_STEP].skills.n;
}

const Skill *bank_find(PoolKind *kind, const Bank *bank, const char *id) {
    *kind = pool_find(&bank->pools[POOL_TASK], id) ? POOL_TASK : POOL_STEP;
    return pool_find(&bank->pools[*kind], id);
}

bool bank_add(Bank *bank, PoolKind kind, Skill skill, const char *key) {
    if (pool_has_duplicate(&bank->pools[kind], &skill.text, key)) {
        skill_free(&skill);
        return false;
    }
    skill.id = text_format("%s_%03" PRId64, pool_name(kind), ++bank->last_id);
    skill.has_changed = true;
    pool_insert(&bank->pools[kind], skill, key);
    return true;
}

void bank_adopt(Bank *bank) {
    for (SkillPool *pool = bank->pools; pool < bank->pools + N_POOLS; pool++) {
        for (size_t i = 0; i < pool->skills.n; i++) {
            Skill *skill = &pool->skills.items[i];
            skill->created_at_step = skill->last_retrieval_step = 0;
            origin_free(&skill->origin);
        }
    }
}

void bank_free(Bank *bank) {
    for (PoolKind kind = 0; kind < N_POOLS; kind++) pool_free(&bank->pools[kind]);
    *bank = (Bank){0};
}

/* Skills in a prompt */

/* Every token here is paid for on every turn of the skill arm. */
static const char CAUTION[] = "Hints (may not apply)";
static const char *const LABELS[N_POOLS] = {"Task hints:", "Step hints:"};

/* Skills under different keys often say the same, which is shown once. */
static void add_list(Text *text, const Bank *bank, PoolKind kind, const Strings *ids) {
    AUTO(string_map_free) StringMap shown = {0};
    for (size_t i = 0, n_found = 0; i < ids->n; i++) {
        const Skill *skill = pool_find(&bank->pools[kind], ids->items[i]);
        if (!skill) continue; /* pruned while its episode was carried */
        if (n_found++ == 0) text_addf(text, "\n%s", LABELS[kind]);
        AUTO_FREE char *line = skill_text_line(&skill->text);
        if (string_map_get(&shown, line, strlen(line)) < 0) text_addf(text, "\n- %s", line);
        string_map_put(&shown, line, strlen(line), 0);
    }
}

char *bank_render_skills(const Bank *bank, const Strings *task_skills, const Strings *step_skills) {
    AUTO_FREE Text text = {0};
    add_list(&text, bank, POOL_TASK, task_skills);
    add_list(&text, bank, POOL_STEP, step_skills);
    return text.n ? text_format("%s%s", CAUTION, text.items) : NULL;
}
