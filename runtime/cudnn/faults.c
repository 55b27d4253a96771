#include "runtime/cudnn/faults.h"

const fw_cudnn_fault_info fw_cudnn_fault_table[FW_CUDNN_FAULT_COUNT] = {
#define FW_CUDNN_FAULT(name, ...) {#name, __VA_ARGS__},
#include "runtime/cudnn/faults.def"
#undef FW_CUDNN_FAULT
};

bool fw_cudnn_always_refuses(fw_cudnn_fault fault) {
    const fw_cudnn_fault_info *info = &fw_cudnn_fault_table[fault];
    return info->engine == FW_CUDNN_ANY_ENGINE && info->first_version <= FW_CUDNN_EARLIEST &&
           info->last_version >= FW_CUDNN_LATEST;
}

const char *fw_cudnn_engine_fault(fw_cudnn_faults faults, int version, int64_t engine) {
    for (int fault = 0; fault < FW_CUDNN_FAULT_COUNT; fault++) {
        const fw_cudnn_fault_info *info = &fw_cudnn_fault_table[fault];
        if (faults >> fault & 1 && info->engine == engine && version >= info->first_version &&
            version <= info->last_version)
            return info->reason;
    }
    return NULL;
}

fw_status fw_cudnn_check_faults(const fw_cudnn_library *library, fw_cudnn_faults faults) {
    const char *reason = fw_cudnn_engine_fault(faults, library->version, FW_CUDNN_ANY_ENGINE);
    return reason ? FW_FAIL(FW_UNSUPPORTED, "cuDNN %s %s", library->version_text, reason) : FW_OK;
}
