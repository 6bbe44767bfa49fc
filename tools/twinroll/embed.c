/* embed.c: `twinroll embed`. */
#include "tools/twinroll/shared/offline_batch.h"

enum { CHUNK_TEXTS = 256 };

static bool open_embedder(OfflineBatch *batch, Error *err) {
    if (*batch->settings.engine.policy.lora_init) return error_set(err, "embed takes no lora.init");
    for (size_t i = 0; i < batch->lines.n; i++)
        if (!json_string(batch->lines.items[i].json, "text", NULL))
            return error_set(err, "stdin, line %zu: expected an object with a \"text\" string",
                             batch->lines.items[i].number);
    return offline_load(batch, (EngineUse){.embedder = batch->settings.engine.policy.model}, 0,
                        err);
}

static bool embed_lines(const OfflineBatch *batch, Embedder *embedder, Error *err) {
    size_t width = (size_t)embedder_width(embedder);
    AUTO_FREE float *vectors = NEW_ARRAY(float, CHUNK_TEXTS *width);
    bool ok = true;
    for (size_t first = 0; ok && first < batch->lines.n; first += CHUNK_TEXTS) {
        const char *texts[CHUNK_TEXTS];
        size_t n_texts = MIN(batch->lines.n - first, CHUNK_TEXTS);
        for (size_t i = 0; i < n_texts; i++)
            texts[i] = json_string(batch->lines.items[first + i].json, "text", "");
        ok = embedder_run(embedder, vectors, texts, n_texts, NULL, err);
        for (size_t i = 0; ok && i < n_texts; i++)
            ok = offline_print("embedding", cJSON_CreateFloatArray(vectors + i * width, (int)width),
                               NULL, NULL, err);
    }
    return ok;
}

static int command_embed(const Args *args) {
    AUTO(offline_close) OfflineBatch batch;
    offline_init(&batch);
    Error err;
    if (!offline_open(&batch, args, &err) || !open_embedder(&batch, &err))
        return command_fail(STATUS_BAD_INPUT, &err);
    return embed_lines(&batch, batch.engine->embedder, &err) ? STATUS_DONE
                                                             : command_fail(STATUS_FAILED, &err);
}

static const Option OPTIONS[] = {
    OFFLINE_MODEL_OPTION,
    OFFLINE_DEVICE_OPTION,
    {0},
};

const Command COMMAND_EMBED = {
    .name = "embed",
    .arguments = "--model M [--device D]",
    .summary = "Reads JSON Lines of {\"text\"}, and writes {\"embedding\"}.",
    .options = OPTIONS,
    .example = "--model sentence-transformers/all-MiniLM-L6-v2 <texts.jsonl",
    .run = command_embed,
};
