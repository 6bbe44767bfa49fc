/* operations.c: gathers the kernels of one instruction set. */
#include "kernels/cpu/vector/operations.h"

size_t ISA(workspace_bytes)(Device *device, const Workload *workload) {
    return max_size(ISA(attention_workspace_bytes)(device, workload),
                    max_size(ISA(linear_workspace_bytes)(device, workload),
                             ISA(head_workspace_bytes)(device, workload)));
}

void ISA(install_vector)(Device *device) {
    device->workspace_bytes = ISA(workspace_bytes);
    ISA(install_matrix)(device);
    ISA(install_linear)(device);
    ISA(install_rows)(device);
    ISA(install_attention)(device);
    ISA(install_head)(device);
    ISA(install_sampling)(device);
    ISA(install_scoring)(device);
    ISA(install_optimiser)(device);
}
