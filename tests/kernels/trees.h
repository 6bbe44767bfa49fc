/* trees.h: token trees of several forms. */
#ifndef TESTS_KERNELS_TREES_H
#define TESTS_KERNELS_TREES_H
#include "tests/kernels/rig.h"

typedef enum {
    CHAIN,
    LONERS,   /* every token is a root */
    FOREST,   /* chains of `run` tokens side by side: tiles far from the diagonal are empty */
    BRANCHES, /* such chains below a trunk of `trunk`: empty tiles lie between full ones */
    BUSH,     /* random subtrees at every depth, which fork about every `run` tokens */
} Form;

/* Where each of the `n` tokens' subtrees ends, on the host. */
int32_t *tree_ends(Rig *rig, int n, Form form, int trunk, int run);

#endif
