/* The table of cuDNN's entry points. */
#ifndef FW_RUNTIME_CUDNN_API_H
#define FW_RUNTIME_CUDNN_API_H

#include "runtime/cudnn/loader.h"

#include <cudnn_graph.h>

#define FW_CUDNN_ENTRY_POINTS(X)                                                                                       \
    X(cudnnGetVersion)                                                                                                 \
    X(cudnnGetErrorString)                                                                                             \
    X(cudnnGetLastErrorString)                                                                                         \
    X(cudnnCreate)                                                                                                     \
    X(cudnnDestroy)                                                                                                    \
    X(cudnnSetStream)                                                                                                  \
    X(cudnnBackendCreateDescriptor)                                                                                    \
    X(cudnnBackendDestroyDescriptor)                                                                                   \
    X(cudnnBackendSetAttribute)                                                                                        \
    X(cudnnBackendGetAttribute)                                                                                        \
    X(cudnnBackendFinalize)                                                                                            \
    X(cudnnBackendExecute)

struct fw_cudnn_api {
#define FW_CUDNN_MEMBER(name) __typeof__(name) *(name);
    FW_CUDNN_ENTRY_POINTS(FW_CUDNN_MEMBER)
#undef FW_CUDNN_MEMBER
};

/* "what: the status (cuDNN's reason)". The reason is the thread's latest, and reading it clears it. */
FW_MUST_USE __attribute__((returns_nonnull)) fw_status fw_cudnn_error(const fw_cudnn_api *api, cudnnStatus_t result,
                                                                      const char *what);

FW_MUST_USE static inline fw_status fw_cudnn_check(const fw_cudnn_api *api, cudnnStatus_t result, const char *what) {
    return result == CUDNN_STATUS_SUCCESS ? FW_OK : fw_cudnn_error(api, result, what);
}
#define FW_CUDNN_CALL(api, name, ...) fw_cudnn_check((api), (api)->name(__VA_ARGS__), #name)

#endif
