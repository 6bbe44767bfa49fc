/* tokenizer_files.h: a model folder's tokenizer files, as transformers 5 understands them. */
#ifndef TEXT_TOKENIZER_FILES_H
#define TEXT_TOKENIZER_FILES_H
#include "engine/base/json.h"

/* The token that tokenizer_config.json names under `key`, such as "eos_token", or `fallback`. */
const char *tokenizer_config_token(const cJSON *config, const char *key, const char *fallback);

/* Reads tokenizer.json. transformers' classes for Qwen, GPT-2 and BERT keep only the file's tokens
 * and build the rest anew, and so the same parts are replaced here. That matters for SmolLM2,
 * whose class drops the file's Digits step. `config` is tokenizer_config.json, or NULL. */
bool tokenizer_files_read(cJSON **out, const char *model_dir, const cJSON *config, Error *err);

#endif
