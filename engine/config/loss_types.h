/* loss_types.h: the values of train.loss_type. Users know them by TRL's names, which are those of
 * methods, and the engine by what they compute: see engine/learn/update.h. */
#ifndef CONFIG_LOSS_TYPES_H
#define CONFIG_LOSS_TYPES_H

typedef enum {
    LOSS_TYPE_TOKEN_MEAN,
    LOSS_TYPE_RESPONSE_MEAN,
    LOSS_TYPE_FIXED_LENGTH,
    LOSS_TYPE_CISPO,
    LOSS_TYPE_RLOO
} LossType;

extern const char *const LOSS_TYPE_NAMES[]; /* NULL-terminated */
extern const char LOSS_TYPE_HELP[];

#endif
