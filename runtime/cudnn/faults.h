/* The versions of cuDNN that are used, and the table of what some of them get wrong. */
#ifndef FW_RUNTIME_CUDNN_FAULTS_H
#define FW_RUNTIME_CUDNN_FAULTS_H

#include "runtime/cudnn/loader.h"

#include <stdbool.h>

/* As cudnnGetVersion gives them. 9.8 is the first that has all that the runtime uses: the last to come was device
 * properties. */
enum { FW_CUDNN_EARLIEST = 90800, FW_CUDNN_LATEST = 99999 };

enum { FW_CUDNN_ANY_ENGINE = -1 };

typedef enum {
#define FW_CUDNN_FAULT(name, ...) FW_CUDNN_FAULT_##name,
#include "runtime/cudnn/faults.def"
#undef FW_CUDNN_FAULT
    FW_CUDNN_FAULT_COUNT
} fw_cudnn_fault;

/* A bit for each. */
typedef uint64_t fw_cudnn_faults;
_Static_assert(FW_CUDNN_FAULT_COUNT < 64, "a set of faults is one word");

typedef struct {
    const char *name;
    int first_version, last_version;
    int64_t engine;
    const char *reason;
} fw_cudnn_fault_info;

extern const fw_cudnn_fault_info fw_cudnn_fault_table[FW_CUDNN_FAULT_COUNT];

/* Whether no version of cuDNN may run a call that is exposed to it. */
bool fw_cudnn_always_refuses(fw_cudnn_fault fault);

/* Refuses, with its reason, the first of the faults that this version of cuDNN has whatever the engine. */
FW_MUST_USE fw_status fw_cudnn_check_faults(const fw_cudnn_library *library, fw_cudnn_faults faults);

/* The reason of the first of the faults that this version has in just that engine, or NULL. */
const char *fw_cudnn_engine_fault(fw_cudnn_faults faults, int version, int64_t engine);

#endif
