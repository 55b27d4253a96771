#include "passes/products/runs.h"

#include "base/integer.h"
#include "ir/infer.h"
#include "passes/match.h"
#include "passes/products/moves.h"

enum { MOST_VISITS = 48 };

static fw_runs with_whole_unit_axes(const fw_type *type, fw_runs runs) {
    for (int axis = 0; axis < type->rank; axis++)
        if (type->dims[axis] == 1) runs.along[axis] = FW_WHOLE_AXIS;
    return runs;
}

static fw_runs without_repeats(const fw_type *type) {
    fw_runs runs = {{0}};
    for (int axis = 0; axis < type->rank; axis++) runs.along[axis] = 1;
    return with_whole_unit_axes(type, runs);
}

fw_runs fw_common_runs(fw_runs a, fw_runs b) {
    for (int axis = 0; axis < FW_MAX_RANK; axis++) a.along[axis] = fw_gcd(a.along[axis], b.along[axis]);
    return a;
}

/* The run that remains if the axis is counted from `origin`. */
static int64_t run_from(const fw_sizes *sizes, int64_t run, fw_dim origin) {
    return run == FW_WHOLE_AXIS ? run : fw_gcd(run, fw_size_divisor(sizes, origin));
}

/* Reshapes */

static fw_dim row_major_stride(fw_sizes *sizes, const fw_type *type, int axis) {
    return fw_size_product(sizes, type->dims + axis + 1, (size_t)(type->rank - axis - 1));
}

/* FW_NO_SIZE unless the division is proved to leave nothing. */
static fw_dim exact_quotient(fw_sizes *sizes, fw_dim a, fw_dim b) {
    if (a == 0 || b == 0) return FW_NO_SIZE;
    fw_dim quotient = fw_size_div(sizes, a, b);
    return fw_size_mul(sizes, quotient, b) == a ? quotient : FW_NO_SIZE;
}

/* The run of an axis with that stride and extent, if x is laid out beneath it. */
static int64_t run_over(fw_sizes *sizes, const fw_type *x, const fw_runs *runs, fw_dim stride, fw_dim extent) {
    /* x depends on the row-major position p only by p % low and p / high. */
    fw_dim low = 1;
    for (int axis = x->rank; axis--;) {
        int64_t run = runs->along[axis];
        fw_dim own_stride = row_major_stride(sizes, x, axis);
        if (own_stride == stride && x->dims[axis] == extent) return run;
        if (run == FW_WHOLE_AXIS && axis) continue;
        fw_dim repeats = run == FW_WHOLE_AXIS ? x->dims[axis] : run_from(sizes, run, x->dims[axis]);
        fw_dim steps = exact_quotient(sizes, fw_size_mul(sizes, own_stride, repeats), stride);
        if (steps != FW_NO_SIZE && exact_quotient(sizes, stride, low) != FW_NO_SIZE) {
            if (exact_quotient(sizes, steps, extent) != FW_NO_SIZE) return FW_WHOLE_AXIS;
            int64_t found = fw_gcd(fw_size_divisor(sizes, steps), fw_size_divisor(sizes, extent));
            if (found > 1) return found;
        }
        low = fw_size_mul(sizes, own_stride, x->dims[axis]);
    }
    return 1;
}

/* Other nodes */

static fw_runs runs_within(const fw_graph *graph, fw_tensor tensor, int *visits_left);

static fw_runs runs_through(const fw_graph *graph, fw_node node, fw_tensor x, fw_runs given, int *visits_left) {
    fw_sizes *sizes = graph->sizes;
    const fw_type *from = fw_type_of(graph, x);
    const fw_type *to = fw_type_of(graph, fw_node_result(graph, node, 0));
    fw_runs runs = given;
    switch (fw_node_op(graph, node)) {
    case FW_OP_RESHAPE:
        runs = (fw_runs){{0}};
        for (int axis = 0; axis < to->rank; axis++)
            runs.along[axis] = run_over(sizes, from, &given, row_major_stride(sizes, to, axis), to->dims[axis]);
        break;
    case FW_OP_TRANSPOSE:
        for (int axis = 0; axis < to->rank; axis++)
            runs.along[axis] = given.along[fw_node_ints(graph, node, "order").items[axis]];
        break;
    case FW_OP_SLICE: {
        int64_t *run = &runs.along[fw_node_attr(graph, node, "axis").as.integer];
        int64_t step = fw_node_attr(graph, node, "step").as.integer;
        *run = run_from(sizes, *run, fw_node_attr(graph, node, "start").as.integer);
        *run = *run % step ? 1 : *run / step;
        break;
    }
    case FW_OP_REVERSE:
        for (int axis = 0; axis < to->rank; axis++)
            if (fw_axes_mask(graph, node) >> axis & 1)
                runs.along[axis] = run_from(sizes, given.along[axis], to->dims[axis]);
        break;
    case FW_OP_GATHER:
        runs.along[fw_node_attr(graph, node, "axis").as.integer] = FW_WHOLE_AXIS;
        runs = fw_common_runs(runs, runs_within(graph, fw_node_input(graph, node, 1), visits_left));
        break;
    default: /* it broadcasts */
        runs = (fw_runs){{0}};
        for (int axis = 0; axis < from->rank; axis++) runs.along[axis + to->rank - from->rank] = given.along[axis];
    }
    return with_whole_unit_axes(to, runs);
}

/* A table along one axis, which is what `fold` leaves of a short axis's block numbers. */
static fw_runs runs_of_constant(const fw_type *type, fw_attr values) {
    if (values.count == 1) return (fw_runs){{0}};
    fw_runs runs = without_repeats(type);
    for (int axis = 0; axis < type->rank; axis++) {
        if (type->dims[axis] != (fw_dim)values.count) continue;
        runs.along[axis] = FW_WHOLE_AXIS;
        for (int64_t i = 1; i < type->dims[axis] && runs.along[axis] != 1; i++)
            if (fw_load_element(values.data_type, values.as.data, i).integer !=
                fw_load_element(values.data_type, values.as.data, i - 1).integer)
                runs.along[axis] = fw_gcd(runs.along[axis], i);
    }
    return runs;
}

/* The divisor if the node numbers blocks, by dividing exact positions by a whole number, and else 1. */
static int64_t block_numbered_by(const fw_graph *graph, fw_node node) {
    fw_op op = fw_node_op(graph, node);
    fw_tensor positions = fw_node_input(graph, node, 0);
    fw_dtype type = fw_tensor_type(graph, positions);
    double divisor = 0;
    bool numbers_blocks = (op == FW_OP_TRUNC_DIV || op == FW_OP_FLOOR_DIV) && (type == FW_I32 || type == FW_I64) &&
                          fw_produced_by(graph, positions, FW_OP_IOTA).id && fw_compute_type(graph, node) == FW_I64 &&
                          fw_is_uniform(graph, fw_node_input(graph, node, 1), &divisor);
    return numbers_blocks && divisor >= 1 && divisor <= INT32_MAX ? (int64_t)divisor : 1;
}

static fw_runs runs_within(const fw_graph *graph, fw_tensor tensor, int *visits_left) {
    const fw_type *type = fw_type_of(graph, tensor);
    fw_node node = fw_tensor_producer(graph, tensor);
    fw_op op = fw_node_op(graph, node);
    fw_runs runs = {{0}};
    if (!op || --*visits_left < 0) return without_repeats(type);
    if (op == FW_OP_CONSTANT) return runs_of_constant(type, fw_node_attr(graph, node, "values"));
    if (op == FW_OP_IOTA) {
        runs.along[fw_node_attr(graph, node, "axis").as.integer] = 1;
        return with_whole_unit_axes(type, runs);
    }
    if (!fw_is_move(op) && !fw_op_has(op, FW_POINTWISE)) return without_repeats(type);

    fw_tensors inputs = fw_node_inputs(graph, node);
    if (fw_is_move(op)) inputs.count = 1;
    FW_EACH (x, inputs)
        runs = fw_common_runs(runs, runs_through(graph, node, *x, runs_within(graph, *x, visits_left), visits_left));
    int64_t block = block_numbered_by(graph, node);
    for (int axis = 0; axis < type->rank; axis++) runs.along[axis] *= block;
    return runs;
}

fw_runs fw_runs_of(const fw_graph *graph, fw_tensor tensor) { return runs_within(graph, tensor, &(int){MOST_VISITS}); }

fw_runs fw_runs_through(const fw_graph *graph, fw_node node, fw_tensor x, fw_runs runs) {
    return runs_through(graph, node, x, runs, &(int){MOST_VISITS});
}
