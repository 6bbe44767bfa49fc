/* scoring.h: the log-probabilities of given responses, with no gradient. */
#ifndef LEARN_SCORING_H
#define LEARN_SCORING_H
#include "engine/learn/train_pass.h"

/* Writes logprobs[i][t] for token t of the i-th example's response, unless it was forced. Sorts the
 * examples, and adds the nodes of their trees to *n_nodes. */
bool scoring_run(TrainPass *train_pass, float *const *logprobs, size_t *n_nodes, Examples *examples,
                 Model model, float temperature, Error *err);

#endif
