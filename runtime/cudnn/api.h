/* The table of cuDNN's entry points. */
#ifndef FW_RUNTIME_CUDNN_API_H
#define FW_RUNTIME_CUDNN_API_H

#include "base/arena.h"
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

/* Why a heuristic has just offered nothing: FW_UNSUPPORTED, or FW_UNAVAILABLE if engines lack something to run with. */
FW_MUST_USE __attribute__((returns_nonnull)) fw_status fw_cudnn_no_engine(fw_arena *scratch, const fw_cudnn_api *api);
/* Clears the thread's latest reason, which would otherwise be given for the next error that has none. */
void fw_cudnn_forget_error(const fw_cudnn_api *api);

/* Whether this is an error that would come again. Only such a one may lead to another engine, or the choice of engine
 * would vary from run to run. */
static inline bool fw_cudnn_is_lasting(fw_status status) {
    return status && fw_status_code(status) != FW_OUT_OF_MEMORY;
}

FW_MUST_USE static inline fw_status fw_cudnn_check(const fw_cudnn_api *api, cudnnStatus_t result, const char *what) {
    return result == CUDNN_STATUS_SUCCESS ? FW_OK : fw_cudnn_error(api, result, what);
}
#define FW_CUDNN_CALL(api, name, ...) fw_cudnn_check((api), (api)->name(__VA_ARGS__), #name)

#endif
