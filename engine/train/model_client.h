/* model_client.h: lets a Memory embed and generate with the engine's models. */
#ifndef TRAIN_MODEL_CLIENT_H
#define TRAIN_MODEL_CLIENT_H
#include "engine/train/engine.h"

/* Fills engine->client. */
void model_client_install(Engine *engine);

#endif
