/* operations.c: gathers the kernels of one instruction set. */
#include "kernels/cpu/vector/operations.h"

size_t ISA(workspace_bytes)(Device *device, const Workload *workload) {
    size_t needs[] = {ISA(linear_workspace_bytes)(device, workload),
                      ISA(gradients_workspace_bytes)(device, workload),
                      ISA(delta_net_workspace_bytes)(device, workload),
                      ISA(delta_rule_workspace_bytes)(device, workload),
                      ISA(attention_workspace_bytes)(device, workload),
                      ISA(head_workspace_bytes)(device, workload)};
    size_t most = 0;
    for (size_t i = 0; i < sizeof needs / sizeof *needs; i++) most = max_size(most, needs[i]);
    return most;
}

void ISA(install_vector)(Device *device) {
    device->workspace_bytes = ISA(workspace_bytes);
    ISA(install_matrix)(device);
    ISA(install_lora)(device);
    ISA(install_linear)(device);
    ISA(install_gradients)(device);
    ISA(install_delta_net)(device);
    ISA(install_delta_rule)(device);
    ISA(install_rows)(device);
    ISA(install_attention)(device);
    ISA(install_head)(device);
    ISA(install_sampling)(device);
    ISA(install_scoring)(device);
    ISA(install_optimiser)(device);
}
