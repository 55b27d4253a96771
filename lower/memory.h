/* Where each tensor between units lives. Workspace slots are reused once their last reader has run. */
#ifndef FW_LOWER_MEMORY_H
#define FW_LOWER_MEMORY_H

#include "lower/backend.h"

typedef struct fw_memory fw_memory;

/* Also lists the graph's inputs and outputs in the plan. */
fw_memory *fw_memory_new(fw_job *job);
/* Embeds the node's result in the plan, if it is a table of constants that is no output. */
bool fw_embed_constant(fw_job *job, fw_node node);
/* `inputs` are the graph's tensors that the body's inputs stand for. */
void fw_memory_begin_unit(fw_job *job, const fw_unit *unit, fw_tensors inputs);
void fw_memory_end_unit(fw_job *job, const fw_unit *unit);

#endif
