/* job.h: what tokenize, score, generate and embed share: their options, their JSON Lines on stdin,
 * and a language model to put them through. All input is read and checked before any work. */
#ifndef SHARED_JOB_H
#define SHARED_JOB_H
#include "engine/train/engine.h"
#include "tools/twinroll/shared/commands.h"

/* clang-format off */
#define JOB_MODEL_OPTION {"--model M", "A Hugging Face folder, or a hub name in the cache", "model"}
#define JOB_ADAPTER_OPTION {"--adapter DIR", "A PEFT adapter, a checkpoint or a run", "lora.init"}
#define JOB_DEVICE_OPTION {"--device D", "auto, cpu or cuda", "device"}
#define JOB_CHAT_OPTIONS {"--chat-format F", "As the setting chat.format", "chat.format"}, \
                         {"--thinking", "Lets Qwen3 think", "chat.thinking"}
/* clang-format on */

typedef struct {
    cJSON *json;
    size_t number; /* from 1; blank lines are counted, and left out */
    Ids ids;       /* after job_tokenize */
} Line;

/* The caller closes it, also after a failure. */
typedef struct {
    Settings settings; /* model, device, cpu.*, chat.*, seed, and the adapter as lora.init */
    VEC(Line) lines;

    Vocabulary vocabulary; /* until the engine takes it */
    size_t max_ids;

    Device *device;
    Engine *engine;
} Job;

void job_init(Job *job);
/* Reads the arguments and stdin. */
bool job_open(Job *job, const Args *args, Error *err);
/* Messages get the generation prompt, unless the last is the assistant's. */
bool job_tokenize(Job *job, Error *err);
/* Creates the engine for `use`, sized for the lines and `n_new_tokens` after each. */
bool job_load(Job *job, EngineUse use, int n_new_tokens, Error *err);
void job_close(Job *job);

/* Prints an object of one or two members, which it takes. `key2` may be NULL. */
bool job_print(const char *key1, cJSON *value1, const char *key2, cJSON *value2, Error *err);
cJSON *json_from_ids(const Ids *ids);

#endif
