#include "runtime/cudnn/faults.h"

const fw_cudnn_fault_info fw_cudnn_fault_table[FW_CUDNN_FAULT_COUNT] = {
#define FW_CUDNN_FAULT(name, ...) {#name, __VA_ARGS__},
#include "runtime/cudnn/faults.def"
#undef FW_CUDNN_FAULT
};
