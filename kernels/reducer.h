/* reducer.h: collectives on arrays in device memory, while the device goes on. */
#ifndef KERNELS_REDUCER_H
#define KERNELS_REDUCER_H
#include "kernels/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Every rank makes the same calls with the same counts, and gets the same bits. An implementation
 * embeds this as its first member. */
typedef struct Reducer Reducer;
struct Reducer {
    char description[64]; /* such as "NCCL 2.28.9" */
    /* These three begin after the device's earlier work. Nothing may touch their arrays until
     * `finish`. */

    /* Replaces `values` by their sum over ranks. */
    void (*all_reduce)(Reducer *, float *values, size_t n);
    /* Of `values` [n_ranks, n], this rank's row gets its sum over ranks, and the others junk. */
    void (*reduce_scatter)(Reducer *, float *values, size_t n);
    /* Row r of `values` [n_ranks, n] gets rank r's `own`, which lies elsewhere. */
    void (*all_gather)(Reducer *, float *values, const float *own, size_t n);

    /* Waits for all that was started. Returns NULL, or the first failure so far. */
    const char *(*finish)(Reducer *);
    /* Before the device is closed. */
    void (*close)(Reducer *);
};

enum { NCCL_ID_BYTES = 128 };

/* NCCL is loaded when it is first needed. All three fail, and say why, where it is missing. */

/* Answers with a name such as "NCCL 2.28.9". Needs no GPU, and opens no socket. */
bool nccl_version(char answer[DEVICE_MESSAGE_BYTES]);
/* One rank makes the id, and all open with it at the same time. */
bool nccl_make_id(char id[NCCL_ID_BYTES], char why[DEVICE_MESSAGE_BYTES]);
/* Borrows `cuda`. NCCL has taken all the device memory that it needs when this returns. */
Reducer *nccl_reducer_open(Device *cuda, const char id[NCCL_ID_BYTES], int rank, int n_ranks,
                           char why[DEVICE_MESSAGE_BYTES]);

#ifdef __cplusplus
}
#endif
#endif
