/* policy.h: which model is trained, and its adapter. */
#ifndef MODEL_POLICY_H
#define MODEL_POLICY_H
#include "engine/text/chat.h"

typedef struct {
    char *model;
    ChatOptions chat;
    int lora_rank;
    double lora_alpha;
    char *lora_init;
} PolicyOptions;

extern const ConfigRow POLICY_ROWS[];

#endif
