/* Verification for callers that hold another plan of the same graph. */
#ifndef FW_LOWER_VERIFY_VERIFY_H
#define FW_LOWER_VERIFY_VERIFY_H

#include <fusewright/verify.h>

/* As fw_verify. But an output that no sample makes cheap, such as the amax of a large product, passes if it agrees with
 * what the `trusted` plan gives. Only if it does not is the reference asked. */
FW_MUST_USE fw_status fw_verify_beside(const fw_graph *graph, const fw_plan *plan, const fw_plan *trusted,
                                       fw_device *device, const fw_verify_options *options);

#endif
