/* Reports on what the compiler does with a graph, and on what this machine has. */
#ifndef FUSEWRIGHT_EXPLAIN_H
#define FUSEWRIGHT_EXPLAIN_H

#include <fusewright/compile.h>

FW_BEGIN_DECLARATIONS

/* Text is for people and may change. JSON only gains members; docs/command.md lists them. */
typedef enum { FW_AS_TEXT, FW_AS_JSON } fw_output_format;

/* What fw_compile would make with these options: its kernels and their knobs, what fused and what did not, and each
 * backend's answer. With no target and no GPU it assumes sm_90, and says so. `*report` is for fw_free. */
FW_API FW_MUST_USE fw_status fw_explain(const fw_graph *graph, const fw_compile_options *options,
                                        fw_output_format format, char **report);

/* A compiled plan's sizes and tensors, and its steps for each target. `*report` is for fw_free. */
FW_API FW_MUST_USE fw_status fw_plan_describe(const fw_plan *plan, fw_output_format format, char **report);

/* Each outside part that Fusewright uses: its version and place, or what its absence rules out. For fw_free. */
FW_API FW_MUST_USE fw_status fw_doctor(fw_output_format format, char **report);

/* A GPU's properties in cuDNN's JSON, for `device_properties` in fw_compile_options. Needs cuDNN. For fw_free. */
FW_API FW_MUST_USE fw_status fw_describe_device(const fw_device *device, char **json);

FW_END_DECLARATIONS
#endif
