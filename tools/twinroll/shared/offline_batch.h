/* offline_batch.h: what tokenize, score, generate and embed share: their options, their JSON Lines
 * on stdin, and a language model to put them through. All input is read and checked before any
 * work. */
#ifndef SHARED_OFFLINE_BATCH_H
#define SHARED_OFFLINE_BATCH_H
#include "engine/train/engine.h"
#include "tools/twinroll/shared/commands.h"

/* clang-format off */
#define OFFLINE_MODEL_OPTION {"--model M", "A Hugging Face folder, or a hub name in the cache", "model"}
#define OFFLINE_ADAPTER_OPTION {"--adapter DIR", "A PEFT adapter, a checkpoint or a run", "lora.init"}
#define OFFLINE_DEVICE_OPTION {"--device D", "auto, cpu or cuda", "device"}
#define OFFLINE_CHAT_OPTIONS {"--chat-format F", "As the setting chat.format", "chat.format"}, \
                         {"--thinking", "Lets Qwen3 think", "chat.thinking"}
/* clang-format on */

typedef struct {
    cJSON *json;
    size_t number; /* from 1; blank lines are counted, and left out */
    Ids ids;       /* after offline_tokenize */
} InputLine;

/* The caller closes it, also after a failure. */
typedef struct {
    Settings settings; /* model, device, cpu.*, chat.*, seed, and the adapter as lora.init */
    VEC(InputLine) lines;

    Vocabulary vocabulary; /* until the engine takes it */
    size_t max_ids;

    Device *device;
    Engine *engine;
} OfflineBatch;

void offline_init(OfflineBatch *batch);
/* Reads the arguments and stdin. */
bool offline_open(OfflineBatch *batch, const Args *args, Error *err);
/* Messages get the generation prompt, unless the last is the assistant's. */
bool offline_tokenize(OfflineBatch *batch, Error *err);
/* Creates the engine for `use`, sized for the lines and `n_new_tokens` after each. */
bool offline_load(OfflineBatch *batch, EngineUse use, int n_new_tokens, Error *err);
void offline_close(OfflineBatch *batch);

/* Prints an object of one or two members, which it takes. `key2` may be NULL. */
bool offline_print(const char *key1, cJSON *value1, const char *key2, cJSON *value2, Error *err);
cJSON *json_from_ids(const Ids *ids);

#endif
