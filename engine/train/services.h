/* services.h: lets a Memory embed and generate with the engine's models. */
#ifndef TRAIN_SERVICES_H
#define TRAIN_SERVICES_H
#include "engine/train/engine.h"

/* Fills engine->services. */
void services_install(Engine *engine);

#endif
