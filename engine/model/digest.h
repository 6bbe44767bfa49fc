/* digest.h: tells whether a model's folder still holds the same model. The digests are of what
 * decides the model's answers, so sharding it anew or saving it again does not change them. */
#ifndef MODEL_DIGEST_H
#define MODEL_DIGEST_H
#include <stdint.h>

#include "engine/base/error.h"

typedef struct {
    uint64_t weights, config, tokenizer;
} ModelDigest;

/* Reads all the weights of `model`, a folder or a hub name. With a `chat_format` it is a policy,
 * whose tokenizer includes its chat template and stop tokens; with NULL it is an embedder. */
bool model_digest(ModelDigest *digest, const char *model, const char *chat_format, Error *err);

#endif
