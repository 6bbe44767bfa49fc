/* operations.h: each file of kernels sets its own operations of a Device, and says how much
 * workspace they need. */
#ifndef KERNELS_CPU_VECTOR_OPERATIONS_H
#define KERNELS_CPU_VECTOR_OPERATIONS_H
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/simd.h"

void ISA(install_matrix)(Device *device);
void ISA(install_lora)(Device *device);
void ISA(install_linear)(Device *device);
void ISA(install_gradients)(Device *device);
void ISA(install_delta_net)(Device *device);
void ISA(install_delta_rule)(Device *device);
void ISA(install_rows)(Device *device);
void ISA(install_attention)(Device *device);
void ISA(install_head)(Device *device);
void ISA(install_sampling)(Device *device);
void ISA(install_scoring)(Device *device);
void ISA(install_optimiser)(Device *device);

size_t ISA(linear_workspace_bytes)(Device *device, const Workload *workload);
size_t ISA(gradients_workspace_bytes)(Device *device, const Workload *workload);
size_t ISA(delta_net_workspace_bytes)(Device *device, const Workload *workload);
size_t ISA(delta_rule_workspace_bytes)(Device *device, const Workload *workload);
size_t ISA(attention_workspace_bytes)(Device *device, const Workload *workload);
size_t ISA(head_workspace_bytes)(Device *device, const Workload *workload);

/* The operations that bf16/ builds on. */
size_t ISA(workspace_bytes)(Device *device, const Workload *workload);
void ISA(head_forward)(Device *device, float *logits, const Act *hidden, const Matrix *head,
                       const AllowedTokens *allowed);
void ISA(head_backward)(Device *device, Act *dhidden, const Act *dlogits, const Matrix *head,
                        const AllowedTokens *allowed);

#endif
