/* Ending a cuDNN call: which of cuDNN's engines may run it, and which is tried first. */
#ifndef FW_LOWER_CUDNN_ENGINES_H
#define FW_LOWER_CUDNN_ENGINES_H

#include "lower/backend.h"
#include "lower/cudnn/writer.h"
#include "runtime/cudnn/faults.h"

/* What the lowering knows of a call that bears on its engines. Zero asks for nothing special. */
typedef struct {
    fw_node node;             /* of the unit's body, for a refusal to name; by default the last */
    bool allows_tf32;         /* the graph asks for it, so a knob may admit engines that narrow f32 */
    bool avoids_tensor_cores; /* they would multiply f32 as TF32, which the graph does not ask for */
    bool avoids_cublaslt;     /* it lacks the result's type, and cuDNN then has it write another */
    bool is_nondeterministic; /* whatever the engine, as when the descriptors ask for a sum by atomics */
    fw_cudnn_faults faults;   /* added by fw_cudnn_expose */
} fw_cudnn_needs;

/* Says that `node` of `body` is a case of a known fault. Refuses the node if no cuDNN may run it, and otherwise records
 * the fault, so that the call or the faulty engine is ruled out once the version is known. */
FW_MUST_USE fw_status fw_cudnn_expose(fw_arena *scratch, const fw_graph *body, fw_node node, fw_cudnn_fault fault,
                                      fw_cudnn_needs *needs);

/* Ends the script, whose last descriptor is the operation graph, and appends it as a step of the unit, which is skipped
 * where `guard` is 0. This also declares the call's knobs, says whether it is repeatable and adds it to the listing,
 * and may refuse it where cuDNN can be asked. A unit may have several calls, each from a writer of its own. */
FW_MUST_USE fw_status fw_cudnn_add_call(fw_job *job, fw_unit *unit, fw_cudnn_writer *writer, fw_cudnn_needs needs,
                                        fw_dim guard);

#endif
