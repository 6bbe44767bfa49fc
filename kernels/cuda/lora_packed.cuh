/* lora_packed.cuh: the working copy of a LoRA, in bf16, with zeros where each part's rank is
 * padded. It is A and B; then, for strips, their transposes and the tickets. */
#ifndef KERNELS_CUDA_LORA_PACKED_CUH
#define KERNELS_CUDA_LORA_PACKED_CUH
#include "kernels/cuda/tile_product.cuh"

struct PackedLora {
    Window a, b;     /* [hidden_width, n_in] and [n_out, padded rank] */
    Window a_t, b_t; /* up to FUSED_MAX_RANK */
    unsigned *tickets;
};

/* Empty if `lora` is NULL. */
PackedLora lora_packed(const Lora *lora);
void cuda_install_lora_packed(Device *device);

#endif
