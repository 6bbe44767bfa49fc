#include "tools/twinroll/report/pairs.h"

#include "engine/base/json.h"
#include "engine/run/run_folder.h"
#include "tools/twinroll/report/forks.h"
#include "tools/twinroll/report/page.h"
#include "tools/twinroll/shared/redaction.h"

/* Choosing the pairs */

typedef struct {
    cJSON *episodes[2];        /* as in the episode file */
    int n_won[2], n_played[2]; /* in each half of the group, without errors other than forfeits */
    int first_difference; /* the first turn, from 0, that differs in observation or action; -1 if
                             none */
    int interest;
} Twins;

/* Owns the episodes. */
typedef VEC(Twins) TwinsList;

/* A paper-sized step has about 4,000 turns in 20 MB. */
enum { MAX_PAIRS = 3, ENOUGH_TURNS = 1000 };

/* Each outweighs all before it. Which of two rollouts won plays no part. */
enum { THEY_DIFFER = 1, ONE_WINS = 2, SKILLS_SHOWN = 4, NO_ERROR = 8, FORKED = 16, FORK_WON = 32 };

typedef struct {
    TwinsList *found;
    VEC(cJSON *) group;
    size_t n_turns;
    bool has_enough;
} PairSearch;

static bool differ_in(const cJSON *a, const cJSON *b, const char *key) {
    return !text_equal(json_string(a, key, ""), json_string(b, key, ""));
}

static int find_first_difference(const cJSON *left, const cJSON *right) {
    const cJSON *a = json_get(left, "turns")->child, *b = json_get(right, "turns")->child;
    int turn = 0;
    for (; a && b; a = a->next, b = b->next, turn++)
        if (differ_in(a, b, "observation") || differ_in(a, b, "action")) break;
    return a || b ? turn : -1;
}

static bool saw_skills(const cJSON *episode) {
    const cJSON *turns = json_get(episode, "turns"), *turn = NULL;
    cJSON_ArrayForEach (turn, turns)
        if (cJSON_GetArraySize(json_get(turn, "step_skills"))) return true;
    return cJSON_GetArraySize(json_get(episode, "task_skills"));
}

static bool is_won(const cJSON *episode) { return json_bool(episode, "success", false); }

/* Where success is unknown, the reward tells. */
static bool end_differently(const cJSON *a, const cJSON *b) {
    return json_get(a, "success") || json_get(b, "success")
               ? is_won(a) != is_won(b)
               : json_number(a, "reward", 0) != json_number(b, "reward", 0);
}

static Twins pair_up(cJSON *a, cJSON *b) {
    Twins twins = {.episodes = {a, b}, .first_difference = find_first_difference(a, b)};
    twins.interest = THEY_DIFFER * (twins.first_difference >= 0) +
                     ONE_WINS * end_differently(a, b) + SKILLS_SHOWN * saw_skills(b) +
                     NO_ERROR * (!json_get(a, "error") && !json_get(b, "error"));
    return twins;
}

static void delete_episodes(const Twins *twins) {
    for (int side = 0; side < 2; side++) cJSON_Delete(twins->episodes[side]);
}

/* Copies the episodes. Of equals, the earlier group stays ahead. */
static void keep(TwinsList *found, Twins twins) {
    for (int side = 0; side < 2; side++)
        twins.episodes[side] = cJSON_Duplicate(twins.episodes[side], true);
    VEC_PUSH(found, twins);
    size_t at = found->n - 1;
    for (; at && found->items[at - 1].interest < twins.interest; at--)
        found->items[at] = found->items[at - 1];
    found->items[at] = twins;
    if (found->n > MAX_PAIRS) delete_episodes(&found->items[--found->n]);
}

/* Owns its episodes, and has none if no twin of the group was replayed. */
static Twins find_best_fork(const PairSearch *search) {
    Twins best = {.interest = -1};
    for (size_t e = 0; e < search->group.n; e++) {
        const cJSON *line = search->group.items[e], *twins = json_get(line, "twins"), *twin = NULL;
        cJSON_ArrayForEach (twin, twins) {
            if (json_bool(twin, "dropped", false)) continue;
            Twins fork = {.episodes = {forks_unfold(line, json_number(twin, "parent", -1)),
                                       forks_unfold(line, json_number(twin, "rollout", -1))},
                          .interest = -1};
            if (fork.episodes[0] && fork.episodes[1]) {
                fork = pair_up(fork.episodes[0], fork.episodes[1]);
                fork.interest += FORKED + FORK_WON * json_bool(twin, "won", false);
            }
            delete_episodes(fork.interest > best.interest ? &best : &fork);
            if (fork.interest > best.interest) best = fork;
        }
    }
    return best;
}

static void end_group(PairSearch *search) {
    cJSON **episodes = search->group.items;
    size_t half = search->group.n / 2;
    Twins best = {.interest = -1};
    for (size_t k = 0; k < half; k++) {
        Twins twins = pair_up(episodes[k], episodes[half + k]);
        if (twins.interest > best.interest) best = twins;
    }
    for (size_t e = 0; e < search->group.n; e++) {
        if (json_get(episodes[e], "error") && !json_bool(episodes[e], "forfeit", false)) continue;
        best.n_played[e >= half]++;
        best.n_won[e >= half] += is_won(episodes[e]);
    }
    Twins fork = find_best_fork(search);
    if (fork.episodes[0] || half) keep(search->found, fork.episodes[0] ? fork : best);
    delete_episodes(&fork);
    while (search->group.n) cJSON_Delete(episodes[--search->group.n]);
}

static bool visit_episode(void *user, const cJSON *episode, size_t line, Error *err) {
    (void)line;
    PairSearch *search = user;
    const cJSON *turns = json_get(episode, "turns");
    double group = json_number(episode, "group", -1);
    if (group < 0 || !cJSON_IsArray(turns))
        return error_set(err, "an episode needs a \"group\" number and a \"turns\" list");
    if (search->group.n && group != json_number(search->group.items[0], "group", -1)) {
        end_group(search);
        search->has_enough = search->n_turns >= ENOUGH_TURNS;
        if (search->has_enough) return error_set(err, "enough is read");
    }
    search->n_turns += (size_t)cJSON_GetArraySize(turns);
    VEC_PUSH(&search->group, cJSON_Duplicate(episode, true));
    return true;
}

/* Fills an empty list with a few pairs from different groups, the best first. Reads only the first
 * groups of a large file. After a failure the list holds what was found until then. */
static bool twins_find(TwinsList *found, const char *path, Error *err) {
    PairSearch search = {.found = found};
    bool ok = json_lines_read(path, visit_episode, &search, err) || search.has_enough;
    if (ok) end_group(&search);
    /* The halves of a group that a fault cut short are not its arms. */
    while (search.group.n) cJSON_Delete(search.group.items[--search.group.n]);
    VEC_FREE(&search.group);
    return ok;
}

static void twins_free(TwinsList *list) {
    for (size_t i = 0; i < list->n; i++) delete_episodes(&list->items[i]);
    VEC_FREE(list);
}

/* Writing them for the page */

enum { MAX_TURNS = 100, MAX_STEP_BYTES = 400000 };

typedef struct {
    const char *run_dir;
    int step;
    const Listing *newest;
    const Redaction *redaction;
    Listing earlier;
    bool tried_earlier;
    int max_turns; /* shown of an episode */
    cJSON *shown;  /* the entries that the current pair saw, by id */
} PairWriter;

/* A step rolls out with the bank of the one before. The bank before step 1 is not recorded, but new
 * skills are spared from pruning. If the file is gone, the page has the id alone. */
static const ListingEntry *find_dropped(PairWriter *writer, const char *id) {
    Error ignored;
    if (!writer->tried_earlier)
        listing_read(&writer->earlier, writer->run_dir, MAX(writer->step - 1, 1), &ignored);
    writer->tried_earlier = true;
    return listing_find(&writer->earlier, id);
}

static void describe_skill(PairWriter *writer, const char *id) {
    if (json_get(writer->shown, id)) return;
    const ListingEntry *kept = listing_find(writer->newest, id);
    const ListingEntry *entry = kept ? kept : find_dropped(writer, id);
    if (!entry) return;
    cJSON *json = listing_entry_to_json(entry, writer->redaction);
    cJSON_AddBoolToObject(json, "dropped", !kept && writer->newest->step);
    cJSON_AddItemToObject(writer->shown, id, json);
}

static void add_skills(cJSON *json, PairWriter *writer, const cJSON *ids) {
    cJSON *list = cJSON_AddArrayToObject(json, "skills");
    const cJSON *id = NULL;
    cJSON_ArrayForEach (id, ids) {
        if (!cJSON_IsString(id)) continue;
        cJSON_AddItemToArray(list, cJSON_CreateString(id->valuestring));
        describe_skill(writer, id->valuestring);
    }
}

static void copy_text(cJSON *json, const PairWriter *writer, const cJSON *from, const char *key) {
    redaction_add_clipped(json, key, json_string(from, key, ""), CLIP_TEXT_BYTES,
                          writer->redaction);
}

/* Older logs lack some members, and success may be unknown. */
static void copy_if_stated(cJSON *json, const cJSON *from, const char *key) {
    const cJSON *value = json_get(from, key);
    if (cJSON_IsBool(value) || cJSON_IsNumber(value))
        cJSON_AddItemToObject(json, key, cJSON_Duplicate(value, false));
}

static cJSON *turn_to_json(PairWriter *writer, const cJSON *turn, bool with_prompt) {
    cJSON *json = cJSON_CreateObject();
    copy_text(json, writer, turn, "observation");
    copy_text(json, writer, turn, "response");
    copy_text(json, writer, turn, "action");
    if (with_prompt)
        redaction_add_clipped(json, "prompt", json_string(turn, "prompt", ""), CLIP_PROMPT_BYTES,
                              writer->redaction);
    cJSON_AddBoolToObject(json, "valid", json_bool(turn, "valid", true));
    copy_if_stated(json, turn, "reward");
    add_skills(json, writer, json_get(turn, "step_skills"));
    return json;
}

static void add_fork(cJSON *json, const PairWriter *writer, const cJSON *twin) {
    copy_if_stated(json, twin, "parent");
    copy_if_stated(json, twin, "turn");
    copy_if_stated(json, twin, "won");
    AUTO_FREE Text options = {0};
    const cJSON *listed = json_get(twin, "options"), *option = NULL;
    cJSON_ArrayForEach (option, listed)
        if (cJSON_IsString(option))
            text_addf(&options, "%s%s", options.n ? "; " : "", option->valuestring);
    if (options.n)
        redaction_add_clipped(json, "options", options.items, CLIP_TEXT_BYTES, writer->redaction);
}

static cJSON *episode_to_json(PairWriter *writer, const Twins *twins, int side) {
    const cJSON *episode = twins->episodes[side], *turns = json_get(episode, "turns");
    cJSON *json = cJSON_CreateObject();
    bool is_skill_arm = text_equal(json_string(episode, "arm", ""), "skill");
    cJSON_AddStringToObject(json, "arm", is_skill_arm ? "skill" : "baseline");
    if (json_get(episode, "last_observation")) copy_text(json, writer, episode, "last_observation");
    if (json_get(episode, "error")) copy_text(json, writer, episode, "error");
    cJSON_AddNumberToObject(json, "rollout", json_number(episode, "rollout", 0));
    if (json_get(episode, "parent"))
        add_fork(cJSON_AddObjectToObject(json, "fork"), writer, episode);
    copy_if_stated(json, episode, "success");
    copy_if_stated(json, episode, "forfeit");
    cJSON_AddNumberToObject(json, "reward", json_number(episode, "reward", 0));
    cJSON_AddNumberToObject(json, "halfWon", twins->n_won[side]);
    cJSON_AddNumberToObject(json, "halfPlayed", twins->n_played[side]);
    cJSON_AddNumberToObject(json, "length", cJSON_GetArraySize(turns));
    add_skills(json, writer, json_get(episode, "task_skills"));
    cJSON *list = cJSON_AddArrayToObject(json, "turns");
    int t = 0;
    for (const cJSON *turn = turns->child; turn && t < writer->max_turns; turn = turn->next, t++)
        cJSON_AddItemToArray(list,
                             turn_to_json(writer, turn, t == MAX(twins->first_difference, 0)));
    return json;
}

static cJSON *pair_to_json(PairWriter *writer, const Twins *twins) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "step", writer->step);
    cJSON_AddNumberToObject(json, "group", json_number(twins->episodes[0], "group", 0));
    /* An episode that failed to start has no task sentence. */
    bool first_started = *json_string(twins->episodes[0], "task", "");
    copy_text(json, writer, twins->episodes[first_started ? 0 : 1], "task");
    redaction_add_clipped(json, "taskId", json_string(twins->episodes[0], "task_id", ""),
                          CLIP_TEXT_BYTES, writer->redaction);
    cJSON_AddNumberToObject(json, "parting", twins->first_difference);
    cJSON_AddNumberToObject(json, "interest", twins->interest);
    writer->shown = cJSON_AddObjectToObject(json, "shown");
    cJSON *episodes = cJSON_AddArrayToObject(json, "episodes");
    for (int side = 0; side < 2; side++)
        cJSON_AddItemToArray(episodes, episode_to_json(writer, twins, side));
    return json;
}

/* A step's first pair shows as many turns as there is room for. A later one is NULL unless it fits
 * with all that it would show. */
static cJSON *fit_pair(PairWriter *writer, size_t *n_free_bytes, const Twins *twins,
                       bool is_first) {
    for (writer->max_turns = MAX_TURNS;; writer->max_turns = writer->max_turns * 3 / 4) {
        cJSON *json = pair_to_json(writer, twins);
        size_t n_bytes = page_count_bytes(json);
        if (n_bytes <= *n_free_bytes) {
            *n_free_bytes -= n_bytes;
            return json;
        }
        cJSON_Delete(json);
        if (!is_first || writer->max_turns == 0) return NULL;
    }
}

bool pairs_add(cJSON *pairs, const char *run_dir, int step, const Listing *newest,
               const Redaction *redaction, Error *err) {
    AUTO_FREE char *path = run_folder_step_path(run_dir, "episodes", step, ".jsonl");
    AUTO(twins_free) TwinsList found = {0};
    bool ok = twins_find(&found, path, err);
    PairWriter writer = {
        .run_dir = run_dir, .step = step, .newest = newest, .redaction = redaction};
    for (size_t i = 0, n_free_bytes = MAX_STEP_BYTES; i < found.n; i++) {
        cJSON *pair = fit_pair(&writer, &n_free_bytes, &found.items[i], i == 0);
        if (pair) cJSON_AddItemToArray(pairs, pair);
    }
    listing_free(&writer.earlier);
    return ok;
}
