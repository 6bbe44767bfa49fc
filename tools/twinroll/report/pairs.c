#include "tools/twinroll/report/pairs.h"

#include "engine/run/run_folder.h"
#include "tools/twinroll/report/clip.h"
#include "tools/twinroll/report/twins.h"

enum { MAX_TURNS = 100 };

typedef struct {
    const char *run_dir;
    int step;
    const Catalogue *newest;
    const Redaction *redaction;
    Catalogue earlier;
    bool tried_earlier;
    cJSON *shown; /* the entries that the current pair saw, by id */
} Writer;

/* A step plays with the bank of the one before. The bank before step 1 is not recorded, but new
 * skills are spared from pruning. If the file is gone, the page has the id alone. */
static const Entry *find_dropped(Writer *writer, const char *id) {
    Error ignored;
    if (!writer->tried_earlier)
        catalogue_read(&writer->earlier, writer->run_dir, MAX(writer->step - 1, 1), &ignored);
    writer->tried_earlier = true;
    return catalogue_find(&writer->earlier, id);
}

static void describe_skill(Writer *writer, const char *id) {
    if (json_get(writer->shown, id)) return;
    const Entry *kept = catalogue_find(writer->newest, id);
    const Entry *entry = kept ? kept : find_dropped(writer, id);
    if (!entry) return;
    cJSON *json = entry_to_json(entry, writer->redaction);
    cJSON_AddBoolToObject(json, "dropped", !kept && writer->newest->step);
    cJSON_AddItemToObject(writer->shown, id, json);
}

static void add_skills(cJSON *json, Writer *writer, const cJSON *ids) {
    cJSON *list = cJSON_AddArrayToObject(json, "skills");
    const cJSON *id = NULL;
    cJSON_ArrayForEach (id, ids) {
        if (!cJSON_IsString(id)) continue;
        cJSON_AddItemToArray(list, cJSON_CreateString(id->valuestring));
        describe_skill(writer, id->valuestring);
    }
}

static void copy_text(cJSON *json, const Writer *writer, const cJSON *from, const char *key) {
    clip_add(json, key, json_string(from, key, ""), CLIP_TEXT_BYTES, writer->redaction);
}

/* Older logs lack some members, and success may be unknown. */
static void copy_if_stated(cJSON *json, const cJSON *from, const char *key) {
    const cJSON *value = json_get(from, key);
    if (cJSON_IsBool(value) || cJSON_IsNumber(value))
        cJSON_AddItemToObject(json, key, cJSON_Duplicate(value, false));
}

static cJSON *turn_to_json(Writer *writer, const cJSON *turn, bool with_prompt) {
    cJSON *json = cJSON_CreateObject();
    copy_text(json, writer, turn, "observation");
    copy_text(json, writer, turn, "response");
    copy_text(json, writer, turn, "action");
    if (with_prompt)
        clip_add(json, "prompt", json_string(turn, "prompt", ""), CLIP_PROMPT_BYTES,
                 writer->redaction);
    cJSON_AddBoolToObject(json, "valid", json_bool(turn, "valid", true));
    copy_if_stated(json, turn, "reward");
    add_skills(json, writer, json_get(turn, "step_skills"));
    return json;
}

static cJSON *episode_to_json(Writer *writer, const Twins *twins, int side) {
    const cJSON *episode = twins->episodes[side], *turns = json_get(episode, "turns");
    cJSON *json = cJSON_CreateObject();
    bool is_skill_arm = text_equal(json_string(episode, "arm", ""), "skill");
    cJSON_AddStringToObject(json, "arm", is_skill_arm ? "skill" : "baseline");
    if (json_get(episode, "last_observation")) copy_text(json, writer, episode, "last_observation");
    if (json_get(episode, "error")) copy_text(json, writer, episode, "error");
    cJSON_AddNumberToObject(json, "rollout", json_number(episode, "rollout", 0));
    copy_if_stated(json, episode, "success");
    copy_if_stated(json, episode, "forfeit");
    cJSON_AddNumberToObject(json, "reward", json_number(episode, "reward", 0));
    cJSON_AddNumberToObject(json, "halfWon", twins->n_won[side]);
    cJSON_AddNumberToObject(json, "halfPlayed", twins->n_played[side]);
    cJSON_AddNumberToObject(json, "length", cJSON_GetArraySize(turns));
    add_skills(json, writer, json_get(episode, "task_skills"));
    cJSON *list = cJSON_AddArrayToObject(json, "turns");
    int t = 0;
    for (const cJSON *turn = turns->child; turn && t < MAX_TURNS; turn = turn->next, t++)
        cJSON_AddItemToArray(list, turn_to_json(writer, turn, t == MAX(twins->parting, 0)));
    return json;
}

static cJSON *pair_to_json(Writer *writer, const Twins *twins) {
    cJSON *json = cJSON_CreateObject();
    cJSON_AddNumberToObject(json, "step", writer->step);
    cJSON_AddNumberToObject(json, "group", json_number(twins->episodes[0], "group", 0));
    /* An episode that failed to start has no task sentence. */
    bool first_started = *json_string(twins->episodes[0], "task", "");
    copy_text(json, writer, twins->episodes[first_started ? 0 : 1], "task");
    clip_add(json, "taskId", json_string(twins->episodes[0], "task_id", ""), CLIP_TEXT_BYTES,
             writer->redaction);
    cJSON_AddNumberToObject(json, "parting", twins->parting);
    cJSON_AddNumberToObject(json, "interest", twins->interest);
    writer->shown = cJSON_AddObjectToObject(json, "shown");
    cJSON *episodes = cJSON_AddArrayToObject(json, "episodes");
    for (int side = 0; side < 2; side++)
        cJSON_AddItemToArray(episodes, episode_to_json(writer, twins, side));
    return json;
}

bool pairs_add(cJSON *pairs, const char *run_dir, int step, const Catalogue *newest,
               const Redaction *redaction, Error *err) {
    char *path = run_folder_step_path(run_dir, "episodes", step, ".jsonl");
    TwinsList found = {0};
    bool ok = twins_find(&found, path, err);
    Writer writer = {.run_dir = run_dir, .step = step, .newest = newest, .redaction = redaction};
    for (size_t i = 0; i < found.n; i++)
        cJSON_AddItemToArray(pairs, pair_to_json(&writer, &found.items[i]));
    catalogue_free(&writer.earlier);
    twins_free(&found);
    free(path);
    return ok;
}
