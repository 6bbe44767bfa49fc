#include "tools/twinroll/bench/outputs.h"

#include "engine/model/formats/peft.h"

static float *download(const Adapter *adapter, const float *values) {
    float *host = NEW_ARRAY(float, adapter->n_params);
    adapter_download(adapter, host, values);
    return host;
}

bool outputs_open(Outputs *outputs, const Bench *bench, Error *err) {
    *outputs = (Outputs){.bench = bench};
    if (!*bench->settings.bench.outputs) return true;
    outputs->folder = path_join(bench->settings.bench.outputs, bench_part_name(bench->part));
    outputs->work = cJSON_CreateObject();
    cJSON_AddItemToObject(outputs->work, "settings",
                          config_to_json(settings_config(&bench->settings)));
    cJSON_AddNumberToObject(outputs->work, "vocabulary",
                            tokenizer_size(bench->engine->vocabulary.tokenizer));
    Heads heads = bench->engine->decoder->shape.heads;
    cJSON_AddItemToObject(outputs->work, "heads",
                          cJSON_CreateIntArray((int[]){heads.n_query, heads.n_kv, heads.dim}, 3));
    cJSON_AddArrayToObject(outputs->work, "batches");
    const Adapter *adapter = bench->engine->adapter;
    float *params = download(adapter, adapter->params);
    bool ok = folder_make(outputs->folder, err) && peft_save(adapter, params, outputs->folder, err);
    free(params);
    return ok;
}

void outputs_keep_gradient(Outputs *outputs, const UpdateStats *stats) {
    if (!outputs->work || outputs->gradient) return;
    const Optimiser *optimiser = &outputs->bench->engine->optimiser;
    outputs->gradient = download(optimiser->adapter, optimiser->grads);
    cJSON_AddNumberToObject(outputs->work, "loss", stats->loss / (double)stats->n_targets);
}

void outputs_add_batch(Outputs *outputs, const Examples *examples) {
    if (!outputs->work) return;
    cJSON *batch = cJSON_CreateArray();
    cJSON_AddItemToArray(cJSON_GetObjectItem(outputs->work, "batches"), batch);
    for (size_t i = 0; i < examples->n; i++) {
        const Example *example = &examples->items[i];
        const Ids *prompt = example->prompt, *ids = &example->response->ids;
        cJSON *json = cJSON_CreateObject();
        cJSON_AddItemToArray(batch, json);
        cJSON_AddItemToObject(json, "prompt", cJSON_CreateIntArray(prompt->items, (int)prompt->n));
        cJSON_AddItemToObject(json, "response", cJSON_CreateIntArray(ids->items, (int)ids->n));
        cJSON_AddItemToObject(
            json, "logprobs",
            cJSON_CreateFloatArray(example->response->logprobs.items, (int)ids->n));
        cJSON_AddNumberToObject(json, "advantage", example->advantage);
    }
}

bool outputs_write(const Outputs *outputs, Error *err) {
    return !outputs->work || (json_write_in(outputs->folder, "work.json", outputs->work, err) &&
                              (!outputs->gradient ||
                               peft_write_values(outputs->bench->engine->adapter, outputs->gradient,
                                                 outputs->folder, "gradient.safetensors", err)));
}

void outputs_close(Outputs *outputs) {
    free(outputs->gradient);
    cJSON_Delete(outputs->work);
    free(outputs->folder);
    *outputs = (Outputs){0};
}
