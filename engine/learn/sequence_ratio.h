/* sequence_ratio.h: importance ratios that belong to a whole response, as in GSPO and RLOO.
 *
 * Each token of the response is given the behaviour log-probability that makes its own ratio the
 * response's. The gradient of the tokens' losses then adds up to that of the response's loss, so
 * the kernels need know no sequence. */
#ifndef LEARN_SEQUENCE_RATIO_H
#define LEARN_SEQUENCE_RATIO_H
#include "engine/learn/tree.h"

/* The log-ratio that a token is trained with: its own, or the mean or the sum of its response's. */
typedef enum { RATIO_OF_TOKEN, RATIO_OF_MEAN, RATIO_OF_SUM } RatioLevel;

/* A copy of the tree's targets with their responses' ratios, for the caller to free. `scores` are
 * those targets' under the policy being trained, and `level` is not RATIO_OF_TOKEN. */
TokenTarget *sequence_ratio_targets(const Tree *tree, const TokenScore *scores, RatioLevel level);

#endif
