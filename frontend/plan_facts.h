/* What the reports on a graph and on a plan say alike. */
#ifndef FW_FRONTEND_PLAN_FACTS_H
#define FW_FRONTEND_PLAN_FACTS_H

#include "frontend/writeup.h"
#include "runtime/plan.h"

/* A number, or else the expression as a string. */
void fw_put_size(fw_arena *arena, const fw_sizes *sizes, json_t *parent, const char *key, fw_dim size);
/* "bf16[M,768] strides[768,1] align 16" */
const char *fw_plan_tensor_text(fw_arena *arena, const fw_plan_data *plan, const fw_plan_tensor_data *tensor);
/* A line of text, and `workspace_bytes` in `json`. */
void fw_write_workspace(fw_writeup *out, json_t *json, const fw_plan_data *plan, const fw_variant *variant);
/* Whether it is repeatable, and its notes. */
void fw_write_numerics(fw_writeup *out, const fw_plan_data *plan);

/* Appends an object for the step to an array, and returns it. */
json_t *fw_put_step(fw_arena *arena, const fw_sizes *sizes, json_t *steps, const fw_step *step);
/* One line, which leaves out the guard if that is `assumed_guard`. */
void fw_print_step(fw_text *text, const fw_sizes *sizes, const fw_step *step, fw_dim assumed_guard, const char *indent);

#endif
