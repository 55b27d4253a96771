/* Asking the real cuDNN about a GPU that is only described. */
#ifndef FW_TESTS_CUDNN_DESCRIBED_H
#define FW_TESTS_CUDNN_DESCRIBED_H

#include "runtime/cudnn/loader.h"
#include "runtime/cudnn/replay.h"

#include <fusewright/fusewright.h>

#define CUDNN_H100 "tests/cudnn/h100.json"

/* The real cuDNN, on a machine that has the toolkit's stub and no driver. NULL if the test is skipped. */
const fw_cudnn_library *cudnn_open_without_driver(void);
/* The same, as a builder of descriptors for an H100. */
bool cudnn_describe_h100(fw_cudnn_builder *builder);
/* That each of the plan's calls has an engine, and with `compiles` or FW_TEST_CUDNN_COMPILE that its kernel compiles.
 */
FW_MUST_USE fw_status cudnn_find_engines(const fw_cudnn_builder *builder, const fw_plan *plan, fw_size_values sizes,
                                         bool compiles);

#endif
