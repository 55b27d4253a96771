/* The one emitter of fused expressions: it evaluates them at each point that a thread holds.
 *
 * Points that agree on the coordinates an expression depends on share its value, so a broadcast is computed once. The
 * loads of one expression are issued together and so merge into vectors. Points outside the space access no memory,
 * and their values are garbage. */
#ifndef FW_LOWER_PTX_EXPRESSION_BATCH_H
#define FW_LOWER_PTX_EXPRESSION_BATCH_H

#include "lower/ptx/expression/expression.h"

typedef struct fw_batch {
    fw_kernel *kernel;
    const fw_expressions *set;
    const fw_point *points;
    int count;
    fw_axes known_inside; /* the axes on which every point is in range */
    fw_point first, end;  /* the range on each axis: all of it, unless the family narrows it */
                          /* Called for an anchor that has no values yet, and binds them. */
    void (*supply)(struct fw_batch *batch, const fw_expr *anchor);
    void *context;
    kb_value **values; /* by expression */
    fw_dim **variables;
    fw_map leaders;
} fw_batch;

fw_batch *fw_batch_new(fw_kernel *kernel, const fw_expressions *set, const fw_point *points, int count);
/* A value for each point. */
const kb_value *fw_batch_values(fw_batch *batch, const fw_expr *expr);
/* Loads now what does not depend on an anchor, or on those axes. Later batches find it in the kernel's registers. */
void fw_issue_loads(fw_batch *batch, fw_axes except_along);
void fw_batch_bind(fw_batch *batch, const fw_expr *expr, const kb_value *values);

fw_dim fw_batch_index(fw_batch *batch, fw_dim index, int point);
/* Whether a point is in range on those axes. */
fw_dim fw_batch_is_inside(const fw_batch *batch, fw_axes axes, int point);
/* Whether it is at 0 on them, which picks one of the points that share a value. */
fw_dim fw_batch_is_first(const fw_batch *batch, fw_axes axes, int point);
fw_place *fw_batch_load_places(fw_batch *batch, const fw_expr *load);
fw_place *fw_batch_store_places(fw_batch *batch, const fw_store *store);

/* Each point's state for a reduction, which is the identity outside those of its axes that are in `axes`. */
void fw_batch_states(fw_batch *batch, const fw_anchor *anchor, fw_axes axes, fw_state *states);

/* The values to store. If `*rounds`, they still need their rounding, which fw_pack does at no extra cost. */
const kb_value *fw_batch_stored_values(fw_batch *batch, const fw_expr *value, bool *rounds);
/* Evaluates all the stores before it writes any, since an output may overwrite an input. */
void fw_batch_store(fw_batch *batch, const fw_store *const *stores, size_t count);

#endif
