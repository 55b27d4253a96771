#include "lower/ptx/tile/reducer.h"

enum { COUNT, MEAN, SQUARES }; /* the fields of a variance */
enum { VALUE, POSITION };      /* and of an argmax */

static kb_value no_position(fw_kernel *kernel, const fw_reducer *reducer) {
    return fw_element_constant(kernel, fw_type_of_register(reducer->position_type),
                               fw_highest(fw_type_of_register(reducer->position_type)));
}

fw_state fw_identity_state(fw_kernel *kernel, const fw_reducer *reducer) {
    kb *k = kernel->k;
    kb_value zero = kb_number(k, reducer->type, 0);
    bool seeks_least = reducer->op == FW_OP_REDUCE_MIN || reducer->op == FW_OP_ARGMIN;
    fw_scalar end = seeks_least ? fw_highest(reducer->input_type) : fw_lowest(reducer->input_type);
    kb_value extreme = kb_convert(k, fw_element_constant(kernel, reducer->input_type, end), reducer->type);
    switch (reducer->op) {
    case FW_OP_REDUCE_PROD:
    case FW_OP_REDUCE_PROD_NONZERO: return (fw_state){{kb_number(k, reducer->type, 1)}};
    case FW_OP_REDUCE_MIN:
    case FW_OP_REDUCE_MAX: return (fw_state){{extreme}};
    case FW_OP_ARGMAX:
    case FW_OP_ARGMIN: return (fw_state){{extreme, no_position(kernel, reducer)}};
    case FW_OP_REDUCE_VARIANCE: return (fw_state){{zero, zero, zero}};
    default: return (fw_state){{zero}};
    }
}

fw_state fw_select_state(fw_kernel *kernel, kb_value condition, fw_state a, fw_state b) {
    FW_EACH_FIELD (field, a) a.fields[field] = kb_select(kernel->k, condition, a.fields[field], b.fields[field]);
    return a;
}

static fw_state lift(fw_kernel *kernel, const fw_reducer *reducer, kb_value x, fw_dim position) {
    kb *k = kernel->k;
    kb_value one = kb_number(k, x.type, 1);
    switch (reducer->op) {
    case FW_OP_REDUCE_AMAX:
    case FW_OP_REDUCE_NORM1: return (fw_state){{kb_abs(k, x)}};
    case FW_OP_REDUCE_NORM2: return (fw_state){{kb_mul(k, x, x)}};
    case FW_OP_REDUCE_PROD_NONZERO: return (fw_state){{kb_select(k, kb_convert(k, x, KB_PRED), x, one)}};
    case FW_OP_REDUCE_VARIANCE: return (fw_state){{one, x, kb_with(k, kb_mul, x, 0)}}; /* NaN for an infinity */
    case FW_OP_ARGMAX:
    case FW_OP_ARGMIN: return (fw_state){{x, fw_index(kernel, position, reducer->position_type)}};
    default: return (fw_state){{x}};
    }
}

fw_state fw_element_state(fw_kernel *kernel, const fw_reducer *reducer, kb_value value, fw_dim position,
                          fw_dim counts) {
    fw_state state = lift(kernel, reducer, kb_convert(kernel->k, value, reducer->type), position);
    fw_state identity = fw_identity_state(kernel, reducer);
    return fw_select_state(kernel, fw_index(kernel, counts, KB_PRED), state, identity);
}

/* Chan, Golub and LeVeque's update, which never subtracts large sums. */
static fw_state combine_variances(kb *k, fw_state a, fw_state b) {
    kb_value count = kb_add(k, a.fields[COUNT], b.fields[COUNT]);
    kb_value share = kb_div(k, b.fields[COUNT], kb_with(k, kb_max, count, 1));
    kb_value gap = kb_sub(k, b.fields[MEAN], a.fields[MEAN]);
    kb_value weighted_gap = kb_mul(k, gap, kb_mul(k, a.fields[COUNT], share));
    kb_value squares = kb_mul_add(k, gap, weighted_gap, kb_add(k, a.fields[SQUARES], b.fields[SQUARES]));
    return (fw_state){{count, kb_mul_add(k, gap, share, a.fields[MEAN]), squares}};
}

static kb_value is_more_extreme(kb *k, const fw_reducer *reducer, kb_value a, kb_value b) {
    kb_value beyond = reducer->op == FW_OP_ARGMAX ? kb_gt(k, a, b) : kb_lt(k, a, b);
    if (!kb_is_float(a.type)) return beyond;
    kb_value is_nan = kb_ne(k, a, a);
    return kb_or(k, beyond, kb_and(k, is_nan, kb_eq(k, b, b)));
}

static fw_state combine_positions(fw_kernel *kernel, const fw_reducer *reducer, fw_state a, fw_state b) {
    kb *k = kernel->k;
    kb_value a_leads = is_more_extreme(k, reducer, a.fields[VALUE], b.fields[VALUE]);
    kb_value b_leads = is_more_extreme(k, reducer, b.fields[VALUE], a.fields[VALUE]);
    kb_value a_is_first = kb_lt(k, a.fields[POSITION], b.fields[POSITION]);
    return fw_select_state(kernel, kb_or(k, a_leads, kb_and(k, a_is_first, kb_not(k, b_leads))), a, b);
}

fw_state fw_combine_states(fw_kernel *kernel, const fw_reducer *reducer, fw_state a, fw_state b) {
    kb *k = kernel->k;
    switch (reducer->op) {
    case FW_OP_REDUCE_PROD:
    case FW_OP_REDUCE_PROD_NONZERO: return (fw_state){{kb_mul(k, a.fields[0], b.fields[0])}};
    case FW_OP_REDUCE_MIN: return (fw_state){{kb_min(k, a.fields[0], b.fields[0])}};
    case FW_OP_REDUCE_MAX:
    case FW_OP_REDUCE_AMAX: return (fw_state){{kb_max(k, a.fields[0], b.fields[0])}};
    case FW_OP_REDUCE_VARIANCE: return combine_variances(k, a, b);
    case FW_OP_ARGMAX:
    case FW_OP_ARGMIN: return combine_positions(kernel, reducer, a, b);
    default: return (fw_state){{kb_add(k, a.fields[0], b.fields[0])}};
    }
}

kb_value fw_finish_state(fw_kernel *kernel, const fw_reducer *reducer, fw_state state, fw_dim count) {
    kb *k = kernel->k;
    if (fw_finds_position(reducer)) {
        kb_value is_empty = kb_eq(k, state.fields[POSITION], no_position(kernel, reducer));
        return kb_select(k, is_empty, kb_number(k, reducer->position_type, 0), state.fields[POSITION]);
    }
    if (reducer->op == FW_OP_REDUCE_NORM2) return kb_math(k, "sqrt", state.fields, 1);
    if (reducer->op != FW_OP_REDUCE_MEAN && reducer->op != FW_OP_REDUCE_VARIANCE) return state.fields[0];
    kb_value divisor = kb_convert(k, fw_index(kernel, count, fw_index_type(kernel, count)), reducer->type);
    return kb_div(k, state.fields[reducer->op == FW_OP_REDUCE_MEAN ? 0 : SQUARES], divisor);
}

fw_running_states fw_start_running(fw_kernel *kernel, const fw_reducer *reducer, int count) {
    fw_running_states running = {*reducer, count, fw_allocate(kernel->arena, (size_t)count, sizeof *running.fields)};
    fw_state identity = fw_identity_state(kernel, reducer);
    for (int i = 0; i < count; i++)
        FW_EACH_FIELD (field, identity) running.fields[i][field] = kb_variable_new(kernel->k, identity.fields[field]);
    return running;
}

fw_state *fw_read_running(fw_kernel *kernel, const fw_running_states *running) {
    fw_state *states = FW_NEW(kernel->arena, fw_state, running->count);
    for (int i = 0; i < running->count; i++)
        for (int field = 0; field < FW_MAX_FIELDS && running->fields[i][field].type; field++)
            states[i].fields[field] = kb_get(kernel->k, running->fields[i][field]);
    return states;
}

void fw_add_to_running(fw_kernel *kernel, const fw_running_states *running, const fw_state *states) {
    const fw_state *so_far = fw_read_running(kernel, running);
    for (int i = 0; i < running->count; i++) {
        fw_state total = fw_combine_states(kernel, &running->reducer, so_far[i], states[i]);
        FW_EACH_FIELD (field, total) kb_set(kernel->k, running->fields[i][field], total.fields[field]);
    }
}
