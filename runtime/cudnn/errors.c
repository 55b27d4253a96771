/* Turning cuDNN's statuses and its log into errors of one line. */
#include "runtime/cudnn/api.h"

#include <string.h>

enum { PER_CLASS = 1000, LONGEST_REASON = 300, LONGEST_LOG = 1 << 16 };

static fw_code code_of(cudnnStatus_t result) {
    switch (result) {
    case CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED:
    case CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED: return FW_OUT_OF_MEMORY;
    case CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED:
    case CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH:
    case CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING: return FW_UNAVAILABLE;
    default: return result / PER_CLASS == CUDNN_STATUS_NOT_SUPPORTED / PER_CLASS ? FW_UNSUPPORTED : FW_DEVICE_ERROR;
    }
}

typedef struct {
    int length;
    const char *text;
} excerpt;

/* The log is a chain of reasons for each engine, and the first of a chain says the most. */
static excerpt first_reason(const char *log) {
    static const char marker[] = "Reason: ";
    const char *found = strstr(log, marker), *reason = found ? found + strlen(marker) : log;
    size_t length = strcspn(reason, ";\n");
    return (excerpt){length < LONGEST_REASON ? (int)length : LONGEST_REASON, reason};
}

fw_status fw_cudnn_error(const fw_cudnn_api *api, cudnnStatus_t result, const char *what) {
    char log[4096] = "";
    api->cudnnGetLastErrorString(log, sizeof log);
    excerpt reason = first_reason(log);
    if (!reason.length) return FW_FAIL(code_of(result), "%s: %s", what, api->cudnnGetErrorString(result));
    return FW_FAIL(code_of(result), "%s: %s (%.*s)", what, api->cudnnGetErrorString(result), reason.length,
                   reason.text);
}

fw_status fw_cudnn_no_engine(fw_arena *scratch, const fw_cudnn_api *api) {
    char *log = FW_NEW(scratch, char, LONGEST_LOG);
    api->cudnnGetLastErrorString(log, LONGEST_LOG);
    const char *lack = strstr(log, "RUNTIME_PREREQUISITE_MISSING");
    /* A status that names a kind of obstacle comes from an engine that looked closely. */
    const char *specific = lack ? lack : strstr(log, "NOT_SUPPORTED_");
    excerpt reason = first_reason(specific ? specific : log);
    if (lack)
        return FW_FAIL(FW_UNAVAILABLE,
                       "cuDNN needs NVRTC, and the driver or else the toolkit's stub of it under CUDA_HOME (%.*s)",
                       reason.length, reason.text);
    if (!reason.length) return FW_FAIL(FW_UNSUPPORTED, "cuDNN has no engine for this");
    return FW_FAIL(FW_UNSUPPORTED, "cuDNN has no engine for this (%.*s)", reason.length, reason.text);
}

void fw_cudnn_forget_error(const fw_cudnn_api *api) {
    char ignored[2];
    api->cudnnGetLastErrorString(ignored, sizeof ignored);
}
