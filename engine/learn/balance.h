/* balance.h: moves examples between ranks, so that each has about as many nodes of token trees to
 * compute in an update. The update's loss and gradient are sums over all ranks, and stay the same.
 */
#ifndef LEARN_BALANCE_H
#define LEARN_BALANCE_H
#include "engine/learn/update.h"

/* The tokens of examples that came from other ranks. All zeros is empty. */
typedef VEC(struct ReceivedTokens *) Received;

/* On every rank, for its share of one mini-batch. The examples that it gains borrow from
 * `received`. */
void balance_examples(const Learner *learner, Examples *examples, Received *received);
void received_free(Received *received);

#endif
