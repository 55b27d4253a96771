#include "runtime/cudnn/faults.h"

const fw_cudnn_fault_info fw_cudnn_fault_table[FW_CUDNN_FAULT_COUNT] = {
#define FW_CUDNN_FAULT(name, ...) {#name, __VA_ARGS__},
#include "runtime/cudnn/faults.def"
#undef FW_CUDNN_FAULT
};

fw_status fw_cudnn_check_faults(const fw_cudnn_library *library, fw_cudnn_faults faults) {
    for (int fault = 0; fault < FW_CUDNN_FAULT_COUNT; fault++) {
        const fw_cudnn_fault_info *info = &fw_cudnn_fault_table[fault];
        if (faults >> fault & 1 && library->version >= info->first_version && library->version <= info->last_version)
            return FW_FAIL(FW_UNSUPPORTED, "cuDNN %s %s", library->version_text, info->reason);
    }
    return FW_OK;
}
