/* A stand-in for cuDNN that computes on the host, built as a library for FUSEWRIGHT_CUDNN to name. It checks our side:
 * that the descriptors say what the graph means, and that plans and handles are used as they must be.
 *
 * Heuristic A offers configurations 0 to 2 and the fallback 3. The engine of 0 is not deterministic, and 1 does not
 * build. A plan's workspace is as many bytes as its configuration's number. No virtual tensor is rounded. */
#ifndef FW_TESTS_CUDNN_FAKE_FAKE_H
#define FW_TESTS_CUDNN_FAKE_FAKE_H

#include <stdatomic.h>

typedef struct {
    atomic_int descriptors, handles, plans; /* alive */
    atomic_int plans_built;
    atomic_bool builds_nothing;
} fake_cudnn_state;

/* Tests find it with dlsym. */
__attribute__((visibility("default"))) extern fake_cudnn_state fake_cudnn;

#endif
