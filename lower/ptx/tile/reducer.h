/* Reductions as monoids on small states, so that registers, lanes, warps, blocks and launches all combine alike. */
#ifndef FW_LOWER_PTX_TILE_REDUCER_H
#define FW_LOWER_PTX_TILE_REDUCER_H

#include "lower/ptx/tile/element.h"

#include <fusewright/graph.h>

enum { FW_MAX_FIELDS = 3 };

typedef struct {
    fw_op op;              /* a reduction */
    fw_dtype input_type;   /* whose ends are the identities of the extremes */
    kb_type type;          /* that it computes in */
    kb_type position_type; /* of argmax and argmin */
} fw_reducer;

/* Unused fields are empty. */
typedef struct {
    kb_value fields[FW_MAX_FIELDS];
} fw_state;

#define FW_EACH_FIELD(field, state)                                                                                    \
    for (int(field) = 0; (field) < FW_MAX_FIELDS && (state).fields[field].ref; (field)++)

static inline bool fw_finds_position(const fw_reducer *reducer) {
    return reducer->op == FW_OP_ARGMAX || reducer->op == FW_OP_ARGMIN;
}

static inline int fw_field_count(const fw_reducer *reducer) {
    return reducer->op == FW_OP_REDUCE_VARIANCE ? 3 : 1 + fw_finds_position(reducer);
}

fw_state fw_identity_state(fw_kernel *kernel, const fw_reducer *reducer);
/* The state of one element, or the identity where `counts` fails. */
fw_state fw_element_state(fw_kernel *kernel, const fw_reducer *reducer, kb_value value, fw_dim position, fw_dim counts);
fw_state fw_combine_states(fw_kernel *kernel, const fw_reducer *reducer, fw_state a, fw_state b);
fw_state fw_select_state(fw_kernel *kernel, kb_value condition, fw_state a, fw_state b);
/* The result for a state of `count` elements. */
kb_value fw_finish_state(fw_kernel *kernel, const fw_reducer *reducer, fw_state state, fw_dim count);

/* States that a loop carries. */
typedef struct {
    fw_reducer reducer;
    int count;
    kb_variable (*fields)[FW_MAX_FIELDS];
} fw_running_states;

fw_running_states fw_start_running(fw_kernel *kernel, const fw_reducer *reducer, int count);
void fw_add_to_running(fw_kernel *kernel, const fw_running_states *running, const fw_state *states);
fw_state *fw_read_running(fw_kernel *kernel, const fw_running_states *running);

#endif
