#include "tools/twinroll/report/catalogue.h"

#include "engine/run/run_folder.h"
#include "tools/twinroll/report/clip.h"

static void add_entry(Catalogue *catalogue, Entry entry) {
    string_map_put(&catalogue->by_id, entry.id, strlen(entry.id), (int64_t)catalogue->entries.n);
    VEC_PUSH(&catalogue->entries, entry);
}

static void list_skills(Catalogue *catalogue, PoolKind kind) {
    const SkillPool *pool = &catalogue->bank.pools[kind];
    for (size_t i = 0; i < pool->skills.n; i++) {
        const Skill *skill = &pool->skills.items[i];
        add_entry(catalogue, (Entry){.id = skill->id,
                                     .pool = pool_name(kind),
                                     .title = skill->advice.title,
                                     .text = skill->advice.principle,
                                     .when = skill->advice.when_to_apply,
                                     .key = pool_key_of(pool, skill),
                                     .value = skill->utility,
                                     .n_uses = skill->retrieval_count,
                                     .created_step = skill->created_at_step,
                                     .last_used_step = skill->last_retrieval_step});
    }
}

static void list_tips(Catalogue *catalogue, const TipBuffer *buffer) {
    for (size_t i = 0; i < buffer->tips.n; i++) {
        const Tip *tip = &buffer->tips.items[i];
        VEC_PUSH(&catalogue->tip_ids, tip_name(tip));
        add_entry(catalogue, (Entry){.id = VEC_LAST(&catalogue->tip_ids),
                                     .pool = buffer->name,
                                     .title = "",
                                     .text = tip->text,
                                     .when = "",
                                     .key = tip->key.text,
                                     .value = tip->score,
                                     .created_step = tip->created_at_step});
    }
}

static bool load(Catalogue *catalogue, const cJSON *json, Error *err) {
    catalogue->has_tips = json_get(json, TIPS_MEMBER);
    if (!(catalogue->has_tips ? buffers_from_json(&catalogue->buffers, json, err)
                              : bank_from_json(&catalogue->bank, json, err)))
        return false;
    for (PoolKind kind = 0; kind < N_POOLS; kind++) list_skills(catalogue, kind);
    for (size_t b = 0; b < catalogue->buffers.items.n; b++)
        list_tips(catalogue, &catalogue->buffers.items.items[b]);
    return true;
}

bool catalogue_read(Catalogue *catalogue, const char *run_dir, int step, Error *err) {
    char *path = run_folder_step_path(run_dir, "skills", step, ".json");
    cJSON *json = NULL;
    bool ok =
        json_read(&json, path, err) && (load(catalogue, json, err) || error_wrap(err, "%s", path));
    if (ok) catalogue->step = step;
    cJSON_Delete(json);
    free(path);
    return ok;
}

void catalogue_free(Catalogue *catalogue) {
    VEC_FREE(&catalogue->entries);
    string_map_free(&catalogue->by_id);
    bank_free(&catalogue->bank);
    buffers_free(&catalogue->buffers);
    strings_free(&catalogue->tip_ids);
}

const Entry *catalogue_find(const Catalogue *catalogue, const char *id) {
    int64_t index = string_map_get(&catalogue->by_id, id, strlen(id));
    return index < 0 ? NULL : &catalogue->entries.items[index];
}

cJSON *entry_to_json(const Entry *entry, const Redaction *redaction) {
    cJSON *json = cJSON_CreateObject();
    clip_add(json, "id", entry->id, CLIP_TEXT_BYTES, redaction);
    clip_add(json, "pool", entry->pool, CLIP_TEXT_BYTES, redaction);
    clip_add(json, "title", entry->title, CLIP_TEXT_BYTES, redaction);
    clip_add(json, "text", entry->text, CLIP_TEXT_BYTES, redaction);
    clip_add(json, "when", entry->when, CLIP_TEXT_BYTES, redaction);
    clip_add(json, "key", entry->key, CLIP_TEXT_BYTES / 4, redaction);
    cJSON_AddNumberToObject(json, "value", entry->value);
    cJSON_AddNumberToObject(json, "uses", (double)entry->n_uses);
    cJSON_AddNumberToObject(json, "created", (double)entry->created_step);
    cJSON_AddNumberToObject(json, "lastUsed", (double)entry->last_used_step);
    return json;
}
