/* A tensor's element at an index, for each primitive that is neither a reduction nor a product. */
#include "ir/infer.h"
#include "lower/ptx/expression/expression.h"
#include "lower/ptx/expression/reshape.h"
#include "lower/ptx/expression/space.h"

/* Views make no expressions, so the walk itself needs a bound. */
enum { MAX_ELEMENTS = 4096 };

/* Fewer inputs are cheaper to choose among than to index. */
enum { SHORTEST_LIST = 4 };

fw_subscript fw_broadcast_index(const fw_type *operand, const fw_subscript *index, int rank) {
    fw_subscript result = {{0}};
    for (int axis = 0; axis < operand->rank; axis++)
        if (operand->dims[axis] != 1) result.at[axis] = index->at[axis + rank - operand->rank];
    return result;
}

static fw_expr *constant(fw_expressions *set, fw_dtype type, fw_scalar value) {
    return fw_intern_expr(set, (fw_expr){FW_EXPR_CONSTANT, type, .constant = value});
}

static fw_expr *zero(fw_expressions *set, fw_dtype type) {
    return fw_cast_expr(set, fw_index_expr(set, 0, FW_I32), type);
}

static fw_expr *choose(fw_expressions *set, fw_expr *condition, fw_expr *a, fw_expr *b) {
    if (condition->kind == FW_EXPR_CONSTANT) return condition->constant.integer ? a : b;
    return fw_intern_expr(set, (fw_expr){FW_EXPR_CHOOSE, a->type, {condition, a, b}});
}

fw_expr *fw_zero_unless(fw_expressions *set, fw_dim predicate, fw_expr *value) {
    return choose(set, fw_index_expr(set, predicate, FW_BOOL), value, zero(set, value->type));
}

fw_expr *fw_zero_unless_valid(fw_expressions *set, fw_expr *is_valid, fw_expr *value) {
    return choose(set, is_valid, value, zero(set, value->type));
}

static fw_dim is_within(fw_sizes *sizes, fw_dim position, fw_dim extent) {
    return fw_size_mul(sizes, fw_size_at_least(sizes, position, 0), fw_size_less(sizes, position, extent));
}

/* Under a pad, concat or gather the index may stray, so every load is guarded by its tensor's bounds at first. */
static fw_expr load_of(fw_expressions *set, const fw_tensor_data *tensor, const fw_dim *strides,
                       const fw_subscript *index) {
    fw_dim guard = 1;
    for (int axis = 0; axis < tensor->type.rank; axis++)
        guard = fw_size_mul(set->sizes, guard, is_within(set->sizes, index->at[axis], tensor->type.dims[axis]));
    return (fw_expr){FW_EXPR_LOAD, tensor->type.dtype, .index = fw_offset_of(set, strides, index, tensor->type.rank),
                     .guard = guard};
}

static fw_expr *load(fw_expressions *set, const fw_tensor_data *tensor, const fw_dim *strides,
                     const fw_subscript *index) {
    fw_expr element = load_of(set, tensor, strides, index);
    element.source = fw_source_of(set, tensor->self, false);
    return fw_intern_expr(set, element);
}

static fw_expr *operand_at(fw_expressions *set, const fw_node_data *node, size_t position, const fw_subscript *index,
                           int rank) {
    fw_tensor operand = node->inputs.items[position];
    fw_subscript own = fw_broadcast_index(fw_type_of(set->body, operand), index, rank);
    return fw_element(set, operand, &own);
}

static bool fits_32_bits(const fw_expr *expr) {
    if (expr->kind == FW_EXPR_CONSTANT) return expr->constant.integer == (int32_t)expr->constant.integer;
    return expr->type != FW_I64;
}

/* A position divided by a number stays an index, as where each element looks up its block's scale. */
static fw_expr *divided_index(fw_expressions *set, const fw_node_data *node, const fw_type *type,
                              const fw_subscript *index) {
    double divisor = 0;
    if ((node->op != FW_OP_TRUNC_DIV && node->op != FW_OP_FLOOR_DIV) ||
        fw_compute_type(set->body, node->self) != FW_I64 ||
        !fw_tensor_is_literal(set->body, node->inputs.items[1], &divisor) || divisor < 1 || divisor > INT32_MAX)
        return NULL;
    const fw_expr *position = operand_at(set, node, 0, index, type->rank);
    if (position->kind != FW_EXPR_INDEX || position->type == FW_BOOL || fw_size_least(set->sizes, position->index) < 0)
        return NULL;
    return fw_index_expr(set, fw_size_div(set->sizes, position->index, (int64_t)divisor), position->type);
}

static fw_expr *pointwise(fw_expressions *set, const fw_node_data *node, const fw_type *type,
                          const fw_subscript *index) {
    if (node->op == FW_OP_CAST) return operand_at(set, node, 0, index, type->rank);
    fw_expr *quotient = divided_index(set, node, type, index);
    if (quotient) return quotient;
    fw_dtype compute = fw_compute_type(set->body, node->self);
    bool is_boolean = fw_op_info_of(node->op)->infer == fw_infer_boolean;
    /* Integers wrap, so 32 bits give the same low bits as 64. */
    bool is_narrow = compute == FW_I64 && node->op != FW_OP_CUSTOM &&
                     (is_boolean || (fw_is_integer(type->dtype) && type->dtype != FW_I64));
    fw_expr expr = {node->op == FW_OP_SELECT ? FW_EXPR_CHOOSE : FW_EXPR_POINTWISE, .node = node->self};
    size_t first_value = node->op == FW_OP_SELECT;
    for (size_t i = 0; i < node->operand_count; i++) {
        bool is_literal = i >= first_value && fw_tensor_is_literal(set->body, node->inputs.items[i], NULL);
        expr.operands[i] = is_literal ? constant(set, compute, fw_literal_operand(set->body, node->self, i))
                                      : operand_at(set, node, i, index, type->rank);
        is_narrow = is_narrow && (i < first_value || fits_32_bits(expr.operands[i]));
    }
    if (is_narrow) compute = FW_I32;
    for (size_t i = first_value; i < node->operand_count; i++)
        expr.operands[i] = fw_cast_expr(set, expr.operands[i], compute);
    expr.type = is_boolean ? FW_BOOL : compute;
    return fw_intern_expr(set, expr);
}

fw_subscript fw_reshaped_index(fw_sizes *sizes, const fw_type *from, const fw_type *to, const fw_subscript *index) {
    fw_subscript result = {{0}};
    for (int from_first = 0, to_first = 0, from_end, to_end; from_first < from->rank;
         from_first = from_end, to_first = to_end) {
        fw_find_matching_runs(sizes, from, to, from_first, to_first, &from_end, &to_end);
        fw_dim flat = 0;
        for (int axis = to_first; axis < to_end; axis++)
            flat = fw_size_mul_add(sizes, flat, to->dims[axis], index->at[axis]);
        for (int axis = from_end - 1; axis >= from_first && to_end > to_first; axis--) {
            result.at[axis] = axis == from_first ? flat : fw_size_mod(sizes, flat, from->dims[axis]);
            flat = fw_size_div(sizes, flat, from->dims[axis]);
        }
    }
    return result;
}

static fw_expr *padded(fw_expressions *set, const fw_node_data *node, const fw_type *type, fw_subscript index) {
    fw_sizes *sizes = set->sizes;
    const fw_type *x = fw_type_of(set->body, node->inputs.items[0]);
    const fw_dim *before = fw_node_ints(set->body, node->self, "before").items;
    bool repeats_edge = fw_node_chose(set->body, node->self, "mode", "edge");
    fw_dim is_inside = 1;
    for (int axis = 0; axis < x->rank; axis++) {
        if (x->dims[axis] == type->dims[axis]) continue;
        fw_dim *at = &index.at[axis];
        *at = fw_size_sub(sizes, *at, before[axis]);
        if (repeats_edge)
            *at = fw_size_min(sizes, fw_size_max(sizes, *at, 0), fw_size_sub(sizes, x->dims[axis], 1));
        else
            is_inside = fw_size_mul(sizes, is_inside, is_within(sizes, *at, x->dims[axis]));
    }
    fw_expr *inside = is_inside ? fw_cast_expr(set, fw_element(set, node->inputs.items[0], &index), type->dtype) : NULL;
    if (is_inside == 1) return inside;
    fw_expr *filler = node->inputs.items[1].id ? fw_cast_expr(set, operand_at(set, node, 1, &index, 0), type->dtype)
                                               : zero(set, type->dtype);
    return inside ? choose(set, fw_index_expr(set, is_inside, FW_BOOL), inside, filler) : filler;
}

/* Whether the concat joins inputs that differ only in their buffers. */
static bool joins_list(const fw_expressions *set, const fw_node_data *node) {
    fw_tensors inputs = {node->inputs.items, node->operand_count};
    bool is_list =
        inputs.count >= SHORTEST_LIST && inputs.count <= FW_LONGEST_LIST && fw_are_alike_inputs(set->body, inputs) &&
        fw_size_most(set->sizes, fw_span(set->sizes, fw_tensor_at(set->body, inputs.items[0]))) < FW_LIST_STRIDE / 2;
    FW_EACH (output, set->body->outputs)
        FW_EACH (input, inputs) is_list &= fw_tensor_overwrites(set->body, *output).id != input->id;
    return is_list;
}

static fw_expr *listed(fw_expressions *set, const fw_node_data *node, int axis, fw_subscript index) {
    fw_sizes *sizes = set->sizes;
    const fw_tensor_data *first = fw_tensor_at(set->body, node->inputs.items[0]);
    fw_dim number = fw_size_div(sizes, index.at[axis], first->type.dims[axis]);
    index.at[axis] = fw_size_mod(sizes, index.at[axis], first->type.dims[axis]);
    fw_expr element = load_of(set, first, first->strides, &index);
    element.source = fw_list_source(set, (fw_tensors){node->inputs.items, node->operand_count});
    element.index = fw_size_mul_add(sizes, number, FW_LIST_STRIDE, element.index);
    element.guard = fw_size_mul(sizes, element.guard, is_within(sizes, number, (fw_dim)node->operand_count));
    return fw_intern_expr(set, element);
}

static fw_expr *concatenated(fw_expressions *set, const fw_node_data *node, const fw_type *type, fw_subscript index) {
    int axis = (int)fw_node_attr(set->body, node->self, "axis").as.integer;
    if (joins_list(set, node)) return listed(set, node, axis, index);
    fw_dim position = index.at[axis];
    fw_dim end = type->dims[axis];
    fw_expr *later = NULL;
    for (size_t i = node->operand_count; i-- > 0;) {
        fw_dim start = fw_size_sub(set->sizes, end, fw_type_of(set->body, node->inputs.items[i])->dims[axis]);
        fw_dim is_before_end = fw_size_less(set->sizes, position, end);
        index.at[axis] = fw_size_sub(set->sizes, position, start);
        if (start != end && is_before_end && fw_size_at_least(set->sizes, position, start)) {
            fw_expr *part = fw_cast_expr(set, fw_element(set, node->inputs.items[i], &index), type->dtype);
            later = later ? choose(set, fw_index_expr(set, is_before_end, FW_BOOL), part, later) : part;
        }
        end = start;
    }
    return later ? later : zero(set, type->dtype);
}

static fw_expr *viewed(fw_expressions *set, const fw_node_data *node, const fw_type *type, const fw_subscript *index) {
    const fw_graph *body = set->body;
    fw_tensor x = node->inputs.items[0];
    fw_subscript own = *index;
    switch (node->op) {
    case FW_OP_PAD: return padded(set, node, type, *index);
    case FW_OP_CONCAT: return concatenated(set, node, type, *index);
    case FW_OP_BROADCAST: return operand_at(set, node, 0, index, type->rank);
    case FW_OP_RESHAPE: own = fw_reshaped_index(set->sizes, fw_type_of(body, x), type, index); break;
    case FW_OP_TRANSPOSE:
        for (int axis = 0; axis < type->rank; axis++)
            own.at[fw_node_ints(body, node->self, "order").items[axis]] = index->at[axis];
        break;
    case FW_OP_REVERSE:
        FW_EACH_AXIS (axis, fw_axes_mask(body, node->self))
            own.at[axis] = fw_size_sub(set->sizes, type->dims[axis], fw_size_add(set->sizes, own.at[axis], 1));
        break;
    default: {
        fw_dim *at = &own.at[fw_node_attr(body, node->self, "axis").as.integer];
        *at = fw_size_mul_add(set->sizes, *at, fw_node_attr(body, node->self, "step").as.integer,
                              fw_node_attr(body, node->self, "start").as.integer);
    }
    }
    return fw_element(set, x, &own);
}

static fw_expr *gathered(fw_expressions *set, const fw_node_data *node, const fw_type *type,
                         const fw_subscript *index) {
    int axis = (int)fw_node_attr(set->body, node->self, "axis").as.integer;
    const fw_type *x = fw_type_of(set->body, node->inputs.items[0]);
    fw_subscript own = fw_broadcast_index(x, index, type->rank);
    fw_expr *is_valid = NULL;
    own.at[axis] = fw_checked_index(set, operand_at(set, node, 1, index, type->rank), x->dims[axis], &is_valid);
    fw_expr *value = fw_cast_expr(set, fw_element(set, node->inputs.items[0], &own), type->dtype);
    return fw_zero_unless_valid(set, is_valid, value);
}

static fw_expr *computed(fw_expressions *set, const fw_tensor_data *tensor, const fw_subscript *index) {
    const fw_node_data *node = fw_node_at(set->body, tensor->producer);
    if (fw_op_has(node->op, FW_POINTWISE)) return pointwise(set, node, &tensor->type, index);
    if (fw_op_has(node->op, FW_VIEW)) return viewed(set, node, &tensor->type, index);
    if (fw_op_has(node->op, FW_PRODUCT) && set->product_type)
        return fw_add_anchor(set, tensor->self, index, set->product_type, NULL)->result;
    fw_expr *statistic = fw_op_has(node->op, FW_REDUCTION) ? fw_reduce_first_axis(set, node->self, index) : NULL;
    if (statistic) return statistic;
    fw_dim row_major[FW_MAX_RANK];
    fw_row_major_strides(set->sizes, &tensor->type, row_major);
    switch (node->op) {
    case FW_OP_GATHER: return gathered(set, node, &tensor->type, index);
    case FW_OP_IOTA: return fw_integer_expr(set, index->at[fw_node_attr(set->body, node->self, "axis").as.integer]);
    case FW_OP_SIZE_VALUE: return fw_integer_expr(set, fw_node_attr(set->body, node->self, "size").as.integer);
    case FW_OP_RANDOM_BITS: {
        fw_expr expr = {FW_EXPR_RANDOM, FW_I32, .index = fw_offset_of(set, row_major, index, tensor->type.rank)};
        for (size_t i = 0; i < 2; i++)
            expr.operands[i] = fw_cast_expr(set, fw_element(set, node->inputs.items[i], &(fw_subscript){{0}}), FW_I64);
        return fw_intern_expr(set, expr);
    }
    case FW_OP_CONSTANT: {
        fw_attr values = fw_node_attr(set->body, node->self, "values");
        if (values.count == 1)
            return constant(set, values.data_type, fw_load_element(values.data_type, values.as.data, 0));
        return load(set, tensor, row_major, index);
    }
    default:
        fw_refuse(set, "%s would be needed at other places than where it is computed",
                  fw_node_label(set->arena, set->body, node->self));
        return zero(set, tensor->type.dtype);
    }
}

static fw_expr **element_entry(fw_expressions *set, const fw_tensor_data *tensor, const fw_subscript *index) {
    fw_dim key[1 + FW_MAX_RANK] = {tensor->self.id};
    for (int axis = 0; axis < tensor->type.rank; axis++)
        key[1 + axis] = tensor->type.dims[axis] == 1 ? 0 : index->at[axis];
    return (fw_expr **)fw_map_insert(set->arena, &set->elements, key, sizeof key, sizeof(fw_expr *));
}

fw_expr *fw_element(fw_expressions *set, fw_tensor tensor, const fw_subscript *index) {
    const fw_tensor_data *data = fw_tensor_at(set->body, tensor);
    /* Only 0 is in range on a unit axis, and what a stray index reads is never used. */
    fw_subscript own = fw_broadcast_index(&data->type, index, data->type.rank);
    fw_expr **known = element_entry(set, data, &own);
    if (*known) return *known;
    if (set->elements.count > MAX_ELEMENTS) fw_refuse(set, "it would compute too many values for each element");
    if (set->refusal || fw_size_product(set->sizes, data->type.dims, (size_t)data->type.rank) == 0)
        return zero(set, data->type.dtype);
    for (int axis = 0; axis < data->type.rank; axis++) own.at[axis] = fw_shorten_index(set, own.at[axis]);
    switch (data->kind) {
    case FW_TENSOR_LITERAL: return constant(set, data->type.dtype, data->literal);
    case FW_TENSOR_SCALAR:
        return fw_intern_expr(set,
                              (fw_expr){FW_EXPR_SCALAR, data->type.dtype, .source = fw_source_of(set, tensor, false)});
    case FW_TENSOR_INPUT: return *known = load(set, data, data->strides, &own);
    default: return *known = fw_cast_expr(set, computed(set, data, &own), data->type.dtype);
    }
}

fw_anchor *fw_add_anchor(fw_expressions *set, fw_tensor tensor, const fw_subscript *index, fw_dtype type,
                         fw_expr *operand) {
    const fw_tensor_data *data = fw_tensor_at(set->body, tensor);
    if (set->anchors.count == FW_MAX_ANCHORS) fw_refuse(set, "it would hold more than %d reductions", FW_MAX_ANCHORS);
    fw_expr anchor = {
        FW_EXPR_ANCHOR, type, {operand}, data->producer, .anchors = 1U << set->anchors.count % FW_MAX_ANCHORS};
    anchor.constant.integer = (int64_t)set->anchors.count; /* one node may be several anchors */
    for (int axis = 0; axis < data->type.rank; axis++) anchor.axes |= fw_axes_in(set, index->at[axis]);
    FW_PUSH(set->arena, set->anchors, (fw_anchor){fw_intern_expr(set, anchor), *index});
    *element_entry(set, data, index) = fw_cast_expr(set, FW_LAST(set->anchors).result, data->type.dtype);
    return &FW_LAST(set->anchors);
}
