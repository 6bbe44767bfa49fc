/* linear.cuh: the stages of a linear layer with LoRA. As in Punica and vLLM, `shrink` is the GEMM
 * down to the rank, and `expand` the one back up to the full width. */
#ifndef KERNELS_CUDA_LINEAR_CUH
#define KERNELS_CUDA_LINEAR_CUH
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/gemm_block.cuh"

/* The working copy of a LoRA, in bf16, with zeros where each part's rank is padded. It is A and B;
 * then, for gemm_warp.cuh, their transposes and the tickets. */
struct PackedLora {
    MatrixView a, b;     /* [hidden_width, n_in] and [n_out, padded rank] */
    MatrixView a_t, b_t; /* up to FUSED_MAX_RANK */
    unsigned *tickets;
};

/* Empty if `lora` is NULL. */
PackedLora lora_packed(const Lora *lora);

/* lora_shrink.cu, for ranks up to FUSED_MAX_RANK. Here and below, `partials` is scratch memory of
 * linear_partials_bytes. */

/* lora_hidden = x A'. Unless `folded` is NULL, `x` is also copied there, for folded_forward. */
void fused_shrink_forward(CudaDevice *cuda, bf16 *lora_hidden, bf16 *folded, float *partials,
                          MatrixView x, const Lora *lora);
/* normed = rmsnorm(x) and, unless `lora` is NULL, lora_hidden = normed A'. `normed` is not `x`. */
void fused_shrink_normed(CudaDevice *cuda, bf16 *lora_hidden, bf16 *normed, float *partials,
                         MatrixView x, const Norm *norm, const Lora *lora);
/* dlora_hidden = scale dy B. */
void fused_shrink_backward(CudaDevice *cuda, bf16 *dlora_hidden, float *partials, MatrixView dy,
                           const Lora *lora);

/* lora_reduce.cu, for any rank */

/* lora_hidden = x A', and dlora_hidden = scale dy B. */
void lora_shrink_forward(CudaDevice *cuda, bf16 *lora_hidden, float *partials, MatrixView x,
                         const Lora *lora);
void lora_shrink_backward(CudaDevice *cuda, bf16 *dlora_hidden, float *partials, MatrixView dy,
                          const Lora *lora);
/* `da` accumulates dlora_hidden' x, and `db` scale dy' lora_hidden, part by part. */
void lora_gradients(CudaDevice *cuda, const Projection *projection, float *partials, const bf16 *dy,
                    const bf16 *x, MatrixView dlora_hidden);

/* lora_expand.cu */

/* What is added to a GEMM's result as it is stored. Any may be NULL. `product` and `residual` are
 * shaped as the result, and the latter may be it. */
struct Epilogue {
    const float *product;
    const bf16 *residual;
    const float *bias;
};

/* y [n, n_out] = scale lora_hidden B' + epilogue, part by part, for `b` [n_out, padded rank]. */
void lora_expand_forward(CudaDevice *cuda, bf16 *y, MatrixView lora_hidden, MatrixView b,
                         const Lora *lora, Epilogue epilogue);
/* dx [n, n_in] = dlora_hidden A. */
void lora_expand_backward(CudaDevice *cuda, bf16 *dx, MatrixView dlora_hidden, MatrixView a);
/* y [n, width] = the epilogue's sum alone, with the bits that a LoRA of zeros gives. */
void run_epilogue(CudaDevice *cuda, bf16 *y, Epilogue epilogue, int n, int width);

/* lora_fold.cu, for a Linear that folds, once `lora_hidden` is known */

/* y = residual + [x | lora_hidden] [W | scale B]'. The caller has put x at the start of each row of
 * `folded` [n, n_in + FOLD_COLUMNS]. Zeros stand for a NULL LoRA. */
void folded_forward(CudaDevice *cuda, bf16 *y, bf16 *folded, const bf16 *residual,
                    const Projection *projection, int n);
/* y = residual + x W', with no pass over `y` but the product's own if it is `residual`. */
void add_product(CudaDevice *cuda, bf16 *y, const bf16 *x, const bf16 *residual, BlasWeights w,
                 int n);

/* linear.cu */

static inline BlasWeights weights_of(const Projection *projection) {
    const Matrix *weight = &projection->linear->weight;
    return {weight->data, weight->n_out, weight->n_in, matrix_stride(weight)};
}

/* Empty if there is no LoRA. */
static inline MatrixView hidden_of(const Projection *projection, int n) {
    if (!projection->lora) return {};
    return view_of(bf16_of(projection->lora_hidden), n, lora_hidden_width(projection->lora));
}

/* Each gives NULL, as the device's failure, if the workspace is too small. */

/* For `lora_hidden`'s partial sums, until the product. */
float *linear_forward_partials(CudaDevice *cuda, const Lora *lora, int n);

struct BackwardScratch {
    bf16 *dlora_hidden; /* [n, LORA_MAX_PARTS padded rank] */
    float *partials;
};
/* For Linears of this LoRA's rank, and no wider than it. */
BackwardScratch linear_backward_scratch(CudaDevice *cuda, const Lora *lora, int n);

/* linear_backward with a LoRA, once `dlora_hidden` is known. */
void linear_finish_backward(CudaDevice *cuda, bf16 *dx, const bf16 *dy, const bf16 *x,
                            BackwardScratch scratch, const Projection *projection, int n);

#endif
