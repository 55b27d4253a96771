#include "passes/products/factors.h"

#include "ir/infer.h"
#include "passes/decompose/decomposition.h"
#include "passes/products/moves.h"
#include "passes/products/precision.h"

/* Finding */

typedef struct {
    const fw_graph *graph;
    fw_factors *factors;
    int64_t unit;
    bool may_drop_rounding;
} search;

static fw_node node_of(const fw_graph *graph, const fw_term *term) { return fw_tensor_producer(graph, term->tensor); }

static bool is_scale(const search *s, const fw_term *term) {
    int64_t run = term->runs.along[s->factors->depth_axis];
    return run == FW_WHOLE_AXIS || (s->unit != FW_WHOLE_AXIS && run % s->unit == 0);
}

static bool rounds_to_half(const fw_graph *graph, fw_node node) {
    fw_dtype type = fw_tensor_type(graph, fw_node_result(graph, node, 0));
    return fw_is_half(type) && !(fw_is_move(fw_node_op(graph, node)) && fw_moves_exactly(graph, node));
}

/* How many of the node's operands its result is a product of. */
static int count_factors(const search *s, fw_node node) {
    fw_op op = fw_node_op(s->graph, node);
    bool multiplies = (op == FW_OP_MUL || op == FW_OP_DIV) && fw_compute_type(s->graph, node) == FW_F32;
    if (!op || !(multiplies || fw_is_move(op))) return 0;
    fw_dtype type = fw_tensor_type(s->graph, fw_node_result(s->graph, node, 0));
    bool is_open = rounds_to_half(s->graph, node) ? s->may_drop_rounding : type == FW_F32 || fw_is_half(type);
    return is_open ? 1 + multiplies : 0;
}

static int add_term(const search *s, fw_tensor tensor, int parent) {
    const fw_graph *graph = s->graph;
    fw_factors *factors = s->factors;
    int position = factors->count++;
    fw_term *term = &factors->terms[position];
    *term = (fw_term){tensor, FW_TERM_CORE, parent, .runs = fw_runs_of(graph, tensor)};
    for (const fw_term *t = term; t->parent >= 0; t = &factors->terms[t->parent])
        term->runs = fw_runs_through(graph, node_of(graph, &factors->terms[t->parent]), t->tensor, term->runs);
    if (is_scale(s, term)) {
        term->kind = FW_TERM_SCALE;
        return position;
    }

    fw_node node = node_of(graph, term);
    int count = count_factors(s, node);
    bool has_scale = false;
    for (int i = 0; i < count; i++) {
        bool has_room = factors->count < FW_MOST_TERMS;
        if (has_room) term->children[i] = add_term(s, fw_node_input(graph, node, (size_t)i), position);
        fw_term_kind kind = has_room ? factors->terms[term->children[i]].kind : FW_TERM_CORE;
        bool divides_by_core = i == 1 && fw_node_op(graph, node) == FW_OP_DIV && kind != FW_TERM_SCALE;
        has_scale = (has_scale || kind != FW_TERM_CORE) && has_room && !divides_by_core;
    }
    if (has_scale)
        term->kind = FW_TERM_BOTH;
    else
        factors->count = position + 1;
    return position;
}

/* Fills in what follows from the terms, and says whether the core is narrow enough. */
static bool sum_up(const fw_graph *graph, fw_factors *factors) {
    fw_precision core = {0};
    int cores = 0;
    for (const fw_term *term = factors->terms; term < factors->terms + factors->count; term++) {
        if (term->kind == FW_TERM_BOTH) factors->drops_rounding |= rounds_to_half(graph, node_of(graph, term));
        if (term->kind == FW_TERM_SCALE) factors->scale_runs = fw_common_runs(factors->scale_runs, term->runs);
        if (term->kind != FW_TERM_CORE) continue;
        fw_precision own = fw_precision_of(graph, term->tensor);
        core = cores ? fw_precision_of_product(core, own, FW_F32) : own;
        fw_dtype stored = fw_tensor_type(graph, fw_moved_source(graph, term->tensor));
        factors->core_type = !cores++ && fw_is_tensor_core_type(stored) ? stored : FW_F32;
    }
    if (!cores || factors->terms[0].kind != FW_TERM_BOTH) return false;
    if (factors->drops_rounding) return fw_dtype_bits(factors->core_type) <= 8;
    return fw_fit_in(core, FW_F16) || fw_fit_in(core, FW_BF16);
}

bool fw_find_factors(const fw_graph *graph, fw_node product, size_t side, int64_t unit, fw_factors *factors) {
    fw_tensor x = fw_node_input(graph, product, side);
    /* Dropping a rounding leaves a narrower core, so that is tried first. */
    for (int attempt = 0; attempt < 2; attempt++) {
        *factors = (fw_factors){.depth_axis = fw_type_of(graph, x)->rank - 1 - (int)side};
        add_term(&(search){graph, factors, unit, .may_drop_rounding = attempt == 0}, x, -1);
        if (sum_up(graph, factors)) return true;
    }
    return false;
}

/* Building. Each part is left with the unit axes that it has, for as long as it broadcasts to its term. */

static fw_tensor with_rank(fw_graph *graph, fw_tensor x, int rank) {
    fw_dims own = fw_tensor_dims(graph, x);
    fw_type shape = fw_with_unit_axes((fw_type){.rank = rank}, ~0U);
    for (size_t i = 0; i < own.count; i++) shape.dims[(size_t)rank - own.count + i] = own.items[i];
    return fw_reshaped(graph, x, shape);
}

static fw_tensor move_part(fw_graph *graph, fw_node move, fw_tensor part) {
    fw_op op = fw_node_op(graph, move);
    if (!part.id || op == FW_OP_CAST || op == FW_OP_BROADCAST) return part;
    if (op != FW_OP_GATHER && fw_element_count(graph, part) == 1) return fw_reshaped(graph, part, (fw_type){0});
    fw_type whole = *fw_type_of(graph, fw_node_input(graph, move, 0));
    if (op == FW_OP_RESHAPE) return fw_move_alike(graph, move, fw_broadcasted(graph, part, whole));

    part = with_rank(graph, part, whole.rank);
    if (part.id && (op == FW_OP_SLICE || op == FW_OP_GATHER)) {
        fw_dim axis = fw_node_attr(graph, move, "axis").as.integer;
        fw_type shape = *fw_type_of(graph, part);
        if (op == FW_OP_SLICE && shape.dims[axis] == 1) return part;
        shape.dims[axis] = whole.dims[axis];
        part = fw_broadcasted(graph, part, shape);
    }
    return fw_move_alike(graph, move, part);
}

/* The product of the term's leaves of one kind, or none. Those of the core are read as `core_type`. */
static fw_tensor build_part(fw_graph *graph, const fw_factors *factors, const fw_term *term, fw_term_kind kind,
                            fw_dtype core_type) {
    if (term->kind != FW_TERM_BOTH) {
        if (term->kind != kind) return FW_NO_TENSOR;
        if (kind == FW_TERM_CORE) return fw_moved_as(graph, term->tensor, core_type);
        return fw_converted(graph, term->tensor, FW_F32);
    }
    fw_node node = node_of(graph, term);
    fw_tensor a = build_part(graph, factors, &factors->terms[term->children[0]], kind, core_type);
    if (fw_is_move(fw_node_op(graph, node))) return move_part(graph, node, a);
    fw_tensor b = build_part(graph, factors, &factors->terms[term->children[1]], kind, core_type);
    if (!b.id) return a;
    if (fw_node_op(graph, node) == FW_OP_DIV) return a.id ? fw_div(graph, a, b) : fw_reciprocal(graph, b);
    return a.id ? fw_mul(graph, a, b) : b;
}

fw_tensor fw_build_core(fw_graph *graph, const fw_factors *factors, fw_dtype type) {
    fw_tensor core = build_part(graph, factors, factors->terms, FW_TERM_CORE, type);
    return fw_broadcasted(graph, core, *fw_type_of(graph, factors->terms[0].tensor));
}

static fw_tensor every(fw_graph *graph, fw_tensor x, int axis, int64_t step) {
    return fw_apply(graph, FW_OP_SLICE, FW_TENSORS(x), FW_ATTRS(fw_int_attr("axis", axis), fw_int_attr("step", step)));
}

fw_tensor fw_build_scale(fw_graph *graph, const fw_factors *factors, int64_t block) {
    int rank = fw_type_of(graph, factors->terms[0].tensor)->rank;
    fw_tensor scale = with_rank(graph, build_part(graph, factors, factors->terms, FW_TERM_SCALE, FW_NO_TYPE), rank);
    for (int axis = 0; axis < rank && scale.id; axis++) {
        fw_dim extent = fw_type_of(graph, scale)->dims[axis];
        if (factors->scale_runs.along[axis] == FW_WHOLE_AXIS && fw_dim_least(graph, extent) >= 1)
            scale = fw_sliced(graph, scale, axis, 0, 1);
        else if (axis == factors->depth_axis)
            scale = every(graph, scale, axis, block);
    }
    return scale;
}
