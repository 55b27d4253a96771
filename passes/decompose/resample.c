/* Resampling gathers along one axis at a time. Source positions are exact fractions, so no size moves one by rounding.
 */
#include "passes/decompose/decomposition.h"

#include <assert.h>

/* Element i comes from (step * i + start) / denominator, or from 0 if that is less. */
typedef struct {
    fw_dim step, start, denominator;
} source_line;

static source_line source_line_of(const fw_decomposition *work, fw_dim from, fw_dim to) {
    fw_graph *graph = work->graph;
    if (chose(work, "mode", "nearest") || chose(work, "mode", "linear_asymmetric")) return (source_line){from, 0, to};
    if (flag_attr(work, "align_corners")) {
        fw_dim step = fw_dim_sub(graph, from, 1);
        return (source_line){step, 0, fw_dim_sub(graph, to, 1)};
    }
    source_line centers = {.step = fw_dim_mul(graph, from, 2)};
    centers.start = chose(work, "mode", "linear") ? fw_dim_sub(graph, from, to) : from;
    centers.denominator = fw_dim_mul(graph, to, 2);
    return centers;
}

static fw_tensor resample_axis(fw_decomposition *work, fw_tensor x, int rank, int axis, fw_dim from, fw_dim to) {
    fw_graph *graph = work->graph;
    source_line line = source_line_of(work, from, to);
    bool fits_i32 = fw_dim_most(graph, from) <= INT32_MAX / 4 / fw_dim_most(graph, to);
    fw_tensor numerator = fw_converted(graph, fw_positions_along(graph, rank, axis, to), fits_i32 ? FW_I32 : FW_I64);
    numerator = fw_mul(graph, numerator, fw_size_tensor(graph, line.step));
    if (line.start != 0) numerator = fw_add(graph, numerator, fw_size_tensor(graph, line.start));
    if (fw_dim_least(graph, line.start) < 0) numerator = fw_max(graph, numerator, fw_integer(graph, 0));
    fw_tensor denominator = fw_size_tensor(graph, line.denominator);
    if (fw_dim_least(graph, line.denominator) < 1) denominator = fw_max(graph, denominator, fw_integer(graph, 1));

    fw_tensor lower = fw_trunc_div(graph, numerator, denominator);
    fw_tensor below = fw_gathered(graph, x, lower, axis);
    if (chose(work, "mode", "nearest") || chose(work, "mode", "nearest_exact")) return below;

    fw_tensor upper = fw_add(graph, lower, fw_integer(graph, 1));
    upper = fw_min(graph, upper, fw_size_tensor(graph, fw_dim_sub(graph, from, 1)));
    fw_tensor fraction = over(work, fw_mod(graph, numerator, denominator), denominator);
    fw_tensor lower_share = times(work, below, minus(work, fw_real(graph, 1), fraction));
    return plus(work, lower_share, times(work, fw_gathered(graph, x, upper, axis), fraction));
}

void fw_decompose_resample(fw_decomposition *work) {
    fw_tensor y = operand(work, "x");
    fw_type from = type_of(work, y);
    fw_type to = result_type(work, 0);
    int first = to.rank - (int)fw_node_ints(work->graph, work->node, "size").count;
    assert(first >= 0);
    for (int axis = to.rank - 1; axis >= first; axis--)
        y = resample_axis(work, y, to.rank, axis, from.dims[axis], to.dims[axis]);
    fw_give(work, "y", y);
}
