/* Reductions that several blocks share. Each block leaves its states in the workspace, and a second launch combines
 * them in a fixed order and writes whatever depends on the results. */
#ifndef FW_LOWER_PTX_FAMILY_PARTS_H
#define FW_LOWER_PTX_FAMILY_PARTS_H

#include "lower/ptx/family/family.h"
#include "lower/ptx/tile/reducer.h"

typedef struct {
    const fw_expressions *set;
    uint32_t anchors;
    fw_dim count[FW_MAX_ANCHORS]; /* of parts, for each anchor */
    fw_global fields[FW_MAX_ANCHORS][FW_MAX_FIELDS];
} fw_parts;

/* Writes, at each point where `guards` holds, that point's state as part number `numbers` of `count`. */
void fw_write_parts(fw_task *task, fw_parts *parts, fw_batch *batch, size_t anchor, const fw_state *states,
                    const fw_place *numbers, fw_dim count);
FW_MUST_USE fw_status fw_finish_parts(fw_task *task, const fw_parts *parts);

#endif
