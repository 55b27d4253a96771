/* A stand-in for cuDNN that computes on the host, built as a library for FUSEWRIGHT_CUDNN to name. It checks our side:
 * that the descriptors say what the graph means, and that plans and handles are used as they must be.
 *
 * Every graph has the same engines. Heuristic A offers 1 to 3 and then 4 with kernel_cfg=4 and 5; B offers 5, and 4
 * with kernel_cfg=4; and the fallback offers 6. A plan's workspace tells which it was made from. */
#ifndef FW_TESTS_CUDNN_FAKE_FAKE_H
#define FW_TESTS_CUDNN_FAKE_FAKE_H

#include <stdatomic.h>

/* Each engine's workspace in bytes, by its number from 1. */
enum {
    FAKE_WINOGRAD = 4000,
    FAKE_NONDETERMINISTIC = 3000, /* on tensor cores, with 64 KiB of shared memory */
    FAKE_BROKEN = 2000,           /* never builds */
    FAKE_DYNAMIC = 1000,          /* plus its kernel_cfg of -1..9; on tensor cores, with 32 KiB; compiles at run time */
    FAKE_STATIC = 500,            /* compiles at run time, but takes no dynamic shapes */
    FAKE_FALLBACK = 100,
};

typedef struct {
    atomic_int descriptors, handles, plans; /* alive */
    atomic_int plans_built, plans_with_kernel_cache, kernel_caches_made;
    /* For tests to set. */
    atomic_int version;
    atomic_int engine_that_fails_to_run;
    atomic_int runs_out_of_memory_in; /* the next descriptor of this type that is finalized */
    atomic_bool offers_nothing, builds_nothing;
} fake_cudnn_state;

/* Tests find it with dlsym. */
__attribute__((visibility("default"))) extern fake_cudnn_state fake_cudnn;

#endif
