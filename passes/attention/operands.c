/* q, k and v: what the products' operands are scaled, widened and repeated from. */
#include "passes/attention/written.h"
#include "passes/decompose/decomposition.h"
#include "passes/products/moves.h"

#include <math.h>

/* The operand that the node scales by a factor that may be taken out; empty if there is none. */
static fw_tensor unscaled(fw_graph *graph, fw_node node, fw_scales_taken scales, double *factor) {
    for (size_t position = 0; position < 2 && scales != FW_NO_SCALES; position++) {
        if (!fw_scales_operand(graph, node, position, factor)) continue;
        fw_tensor x = fw_node_input(graph, node, position);
        const fw_type *scaled = fw_type_of(graph, fw_only_result(graph, node));
        bool is_exact = scaled->dtype == FW_F32 || frexp(*factor, &(int){0}) == 0.5;
        if (fw_dims_equal(fw_type_of(graph, x), scaled) && (is_exact || scales == FW_ALL_SCALES)) return x;
    }
    return FW_NO_TENSOR;
}

fw_traced_operand fw_trace_operand(fw_graph *graph, fw_tensor operand, fw_dtype type, fw_scales_taken scales) {
    fw_traced_operand found = {.scale = 1};
    fw_traced_operand at = {operand, .scale = 1};
    bool has_changed = true;
    for (int depth = 0; depth < FW_MOST_OPERAND_VIEWS; depth++) {
        fw_dtype held = fw_tensor_type(graph, at.source);
        if (has_changed && held == type) found = at;
        fw_node node = fw_tensor_producer(graph, at.source);
        fw_op op = fw_node_op(graph, node);
        bool is_view = op == FW_OP_RESHAPE || op == FW_OP_TRANSPOSE || op == FW_OP_BROADCAST;
        double factor = 1;
        at.source = is_view || op == FW_OP_CAST ? fw_first_input(graph, node) : unscaled(graph, node, scales, &factor);
        at.scale *= factor;
        if (!at.source.id || !fw_holds_exactly(held, fw_tensor_type(graph, at.source))) break;
        if (is_view) at.views[at.view_count++] = node;
        has_changed = !is_view || held != fw_tensor_type(graph, at.source);
    }
    return found;
}

static fw_tensor replayed(fw_graph *graph, const fw_traced_operand *traced) {
    fw_tensor x = traced->source;
    for (int i = traced->view_count; i-- > 0;) x = fw_move_alike(graph, traced->views[i], x);
    return x;
}

/* Whether runs of `group` query heads can each share one head. */
static bool can_group(fw_graph *graph, const fw_type *frame, fw_dim group) {
    fw_dim heads = frame->dims[FW_HEAD_AXIS];
    return fw_dim_divides(graph, group, heads) && fw_dim_divides(graph, fw_size_div(graph->sizes, heads, group), heads);
}

/* A product may stack the rows of several heads. */
static fw_dim heads_stacked(fw_graph *graph, const fw_type *frame, fw_node product) {
    fw_dim rows = fw_dim_from_end(fw_type_of(graph, fw_only_result(graph, product)), 2);
    fw_dim own = frame->dims[FW_ROW_AXIS];
    return rows == own ? 1 : fw_dim_divides(graph, own, rows) ? fw_size_div(graph->sizes, rows, own) : 0;
}

bool fw_frame_fits(fw_graph *graph, const fw_type *frame, fw_node product) {
    return can_group(graph, frame, heads_stacked(graph, frame, product));
}

/* Broadcast over the leading axes of `batch` and counted along them, matrix i of x serves the i-th run of `group`
 * heads. */
typedef struct {
    fw_graph *graph;
    const fw_type *frame;
    fw_tensor x;
    fw_type batch;
    fw_dim group;
    bool is_transposed;
} matrices;

static fw_type spread_type(const matrices *m) {
    const fw_type *own = fw_type_of(m->graph, m->x);
    fw_type type = m->batch;
    for (int place = 1; place <= 2; place++) type.dims[type.rank - place] = fw_dim_from_end(own, place);
    return type;
}

static bool is_spread(const matrices *m) {
    return fw_element_count(m->graph, m->x) == fw_count_along(m->graph, spread_type(m), ~0U);
}

static bool widen_group(matrices *m, fw_dim repeats) {
    fw_dim group = fw_size_mul(m->graph->sizes, m->group, repeats);
    if (!can_group(m->graph, m->frame, group)) return false;
    m->group = group;
    return true;
}

/* The innermost axes along which x is only repeated join the group. */
static void group_repeats(matrices *m) {
    for (int place = 3; place <= m->batch.rank; place++) {
        fw_dim *dim = &m->batch.dims[m->batch.rank - place];
        if (fw_dim_from_end(fw_type_of(m->graph, m->x), place) != 1 || !widen_group(m, *dim)) return;
        *dim = 1;
    }
}

static bool swaps_last_axes(const fw_graph *graph, fw_node transpose) {
    fw_dims order = fw_node_ints(graph, transpose, "order");
    for (size_t axis = 0; axis + 2 < order.count; axis++)
        if (order.items[axis] != (fw_dim)axis) return false;
    return order.items[order.count - 1] == (fw_dim)order.count - 2;
}

/* The operand of a view that converts nothing. */
static fw_tensor viewed_by(const fw_graph *graph, fw_tensor tensor, fw_op op) {
    fw_tensor x = fw_first_input(graph, fw_produced_by(graph, tensor, op));
    return x.id && fw_tensor_type(graph, x) == fw_tensor_type(graph, tensor) ? x : FW_NO_TENSOR;
}

/* Heads that are repeated in another layout, such as [B,S,H,D], and only then transposed. */
static bool group_before_transpose(matrices *m, fw_node transpose) {
    fw_graph *graph = m->graph;
    fw_dims order = fw_node_ints(graph, transpose, "order");
    fw_tensor repeated = viewed_by(graph, fw_first_input(graph, transpose), FW_OP_RESHAPE);
    fw_tensor source = viewed_by(graph, repeated, FW_OP_BROADCAST);
    if (!source.id || order.count < 3 || !is_spread(m)) return false;
    int axis = (int)order.items[order.count - 3];
    const fw_type *split = fw_type_of(graph, repeated);
    fw_type merged = *fw_type_of(graph, fw_first_input(graph, transpose));
    if (split->rank != merged.rank + 1) return false;
    fw_type wanted = fw_with_split_axis(merged, axis, split->dims[axis], split->dims[axis + 1]);
    fw_type single = fw_with_unit_axes(wanted, 2U << axis);
    if (!fw_dims_equal(split, &wanted) || !fw_dims_equal(fw_type_of(graph, source), &single) ||
        !widen_group(m, split->dims[axis + 1]))
        return false;
    merged.dims[axis] = split->dims[axis];
    m->x = fw_move_alike(graph, transpose, fw_reshaped(graph, source, merged));
    m->batch = *fw_type_of(graph, m->x);
    return true;
}

static bool look_through_view(matrices *m) {
    fw_graph *graph = m->graph;
    fw_node node = fw_tensor_producer(graph, m->x);
    fw_op op = fw_node_op(graph, node);
    if (op != FW_OP_TRANSPOSE && op != FW_OP_RESHAPE && op != FW_OP_BROADCAST) return false;
    fw_tensor source = viewed_by(graph, m->x, op);
    if (!source.id) return false;
    const fw_type *from = fw_type_of(graph, source), *to = fw_type_of(graph, m->x);
    if (op == FW_OP_TRANSPOSE) {
        if (!swaps_last_axes(graph, node)) return group_before_transpose(m, node);
        m->is_transposed ^= true;
    } else if (from->rank < 2 || fw_dim_from_end(from, 1) != fw_dim_from_end(to, 1) ||
               fw_dim_from_end(from, 2) != fw_dim_from_end(to, 2)) {
        return false;
    } else if (op == FW_OP_RESHAPE) {
        if (!is_spread(m)) return false;
        m->batch = *from;
    }
    m->x = source;
    return true;
}

static fw_tensor in_heads(const matrices *m) {
    fw_graph *graph = m->graph;
    fw_tensor x = is_spread(m) ? m->x : fw_broadcasted(graph, m->x, spread_type(m));
    fw_type shape = *m->frame;
    shape.dims[FW_HEAD_AXIS] = fw_dim_div(graph, shape.dims[FW_HEAD_AXIS], m->group);
    shape.dims[FW_ROW_AXIS] = fw_dim_from_end(fw_type_of(graph, m->x), m->is_transposed ? 1 : 2);
    shape.dims[FW_FEATURE_AXIS] = fw_dim_from_end(fw_type_of(graph, m->x), m->is_transposed ? 2 : 1);
    if (m->is_transposed) x = fw_apply(graph, FW_OP_TRANSPOSE, FW_TENSORS(x), FW_NO_ATTRS);
    return fw_reshaped(graph, x, shape);
}

static matrices operand_of(const fw_written_attention *written, fw_node product, const fw_traced_operand *traced) {
    fw_graph *graph = written->graph;
    return (matrices){graph, &written->frame, replayed(graph, traced),
                      *fw_type_of(graph, fw_only_result(graph, product)),
                      heads_stacked(graph, &written->frame, product)};
}

static fw_tensor grouped(matrices m) {
    do group_repeats(&m);
    while (look_through_view(&m));
    return in_heads(&m);
}

static fw_tensor queries(const fw_written_attention *written) {
    matrices m = operand_of(written, written->first, &written->q);
    fw_type shape = written->frame;
    shape.dims[FW_FEATURE_AXIS] = fw_dim_from_end(fw_type_of(m.graph, m.x), 1);
    return fw_reshaped(m.graph, is_spread(&m) ? m.x : fw_broadcasted(m.graph, m.x, spread_type(&m)), shape);
}

void fw_build_operands(const fw_written_attention *written, fw_tensor qkv[3]) {
    qkv[0] = queries(written);
    matrices keys = operand_of(written, written->first, &written->k);
    keys.is_transposed = true;
    qkv[1] = grouped(keys);
    qkv[2] = grouped(operand_of(written, written->second, &written->v));
}
