#include "engine/config/loss_types.h"

#include <stddef.h>

const char *const LOSS_TYPE_NAMES[] = {[LOSS_TYPE_TOKEN_MEAN] = "dapo",
                                       [LOSS_TYPE_RESPONSE_MEAN] = "grpo",
                                       [LOSS_TYPE_FIXED_LENGTH] = "dr_grpo",
                                       [LOSS_TYPE_CISPO] = "cispo",
                                       [LOSS_TYPE_RLOO] = "rloo",
                                       NULL};

const char LOSS_TYPE_HELP[] =
    "dapo is the clipped loss's mean over tokens, and grpo over each response and then "
    "over responses. dr_grpo divides its sum by responses times "
    "rollout.max_response_tokens. cispo weights log-probabilities by the ratio, clipped "
    "only above. rloo takes each response as one action, with its own ratio.";
