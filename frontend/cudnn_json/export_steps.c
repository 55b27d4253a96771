/* The small nodes that translations are made of: literals, pointwise steps, conversions and views. */
#include "base/integer.h"
#include "frontend/cudnn_json/export_draft.h"
#include "frontend/cudnn_json/spelling.h"

#include <math.h>
#include <string.h>

/* The compute type that holds every value of both. */
static fw_dtype compute_for(fw_dtype a, fw_dtype b) {
    if (a == FW_F64 || b == FW_F64) return FW_F64;
    if (fw_is_float(a) || fw_is_float(b)) return FW_F32;
    return a == FW_I64 || b == FW_I64 ? FW_I64 : FW_I32;
}

/* The file has literals of six types, and its doubles are JSON numbers, which are finite. */
static fw_dtype literal_type(fw_dtype type, fw_scalar value) {
    if (type == FW_F64 && !isfinite(value.real)) return FW_F32;
    return type == FW_F16 || type == FW_BF16 ? type : compute_for(type, type);
}

fw_draft_tensor *fw_draft_literal(fw_draft *draft, fw_dtype type, fw_scalar value, int rank) {
    fw_type stored = fw_at_rank((fw_type){literal_type(type, value)}, rank);
    fw_draft_tensor *literal = fw_draft_new_tensor(draft, FW_DRAFT_LITERAL, stored);
    literal->value = value;
    return fw_draft_converted(draft, literal, type);
}

fw_draft_tensor *fw_draft_number(fw_draft *draft, fw_dtype type, double value, int rank) {
    return fw_draft_literal(draft, type, fw_convert((fw_scalar){.real = value}, FW_F64, type), rank);
}

static fw_draft_node *begin_pointwise(fw_draft *draft, fw_op op, fw_dtype compute, fw_draft_operands operands) {
    static const char *const ports[] = {"IN_0", "IN_1", "IN_2"};
    fw_draft_node *node = fw_draft_begin(draft, "POINTWISE", compute);
    fw_json_put_text(node->keys, "mode", fw_spell(fw_pointwise_spellings, op));
    fw_draft_put_null(node->keys, "axis");
    for (const fw_pointwise_parameter *parameter = fw_pointwise_parameters; parameter->key; parameter++)
        fw_draft_put_null(node->keys, parameter->key);
    for (size_t i = 0; i < FW_COUNT(ports); i++) fw_draft_input(draft, node, ports[i], operands.items[i]);
    return node;
}

fw_draft_tensor *fw_draft_pointwise(fw_draft *draft, fw_op op, fw_dtype compute, fw_dtype result,
                                    fw_draft_operands operands) {
    fw_draft_node *node = begin_pointwise(draft, op, compute, operands);
    const fw_draft_tensor *largest = operands.items[0];
    fw_type type = fw_with_dtype(largest->type, result);
    FW_EACH (port, node->inputs) {
        const fw_type *operand = &port->tensor->type;
        for (int axis = 0; axis < type.rank; axis++) type.dims[axis] = fw_greater(type.dims[axis], operand->dims[axis]);
        if (fw_count_of(*operand) > fw_count_of(largest->type)) largest = port->tensor;
    }
    return fw_draft_output(draft, node, "OUT_0", type, fw_dims_equal(&type, &largest->type) ? largest : NULL);
}

fw_draft_tensor *fw_draft_with_integer(fw_draft *draft, fw_op op, fw_dtype type, fw_draft_tensor *x, int64_t integer) {
    fw_draft_tensor *literal = fw_draft_literal(draft, type, (fw_scalar){.integer = integer}, x->type.rank);
    return fw_draft_pointwise(draft, op, type, type, FW_OPERANDS(x, literal));
}

fw_draft_tensor *fw_draft_reduce(fw_draft *draft, fw_op op, fw_dtype compute, fw_draft_tensor *x, fw_type type) {
    fw_draft_node *node = fw_draft_begin(draft, "REDUCTION", compute);
    fw_json_put_text(node->keys, "mode", fw_spell(fw_reduction_spellings, op));
    fw_json_put_flag(node->keys, "is_deterministic", draft->is_deterministic);
    fw_draft_input(draft, node, "X", x);
    return fw_draft_output(draft, node, "Y", type, x);
}

fw_draft_tensor *fw_draft_index(fw_draft *draft, fw_draft_tensor *model, int axis) {
    fw_dtype type = model->type.dims[axis] - 1 > INT32_MAX ? FW_I64 : FW_I32;
    fw_draft_tensor *index = fw_draft_pointwise(draft, FW_OP_IOTA, type, type, FW_OPERANDS(model));
    fw_json_put_integer(index->producer->keys, "axis", axis);
    return index;
}

fw_draft_tensor *fw_draft_select(fw_draft *draft, fw_draft_tensor *condition, fw_draft_tensor *a, fw_draft_tensor *b) {
    return fw_draft_pointwise(draft, FW_OP_SELECT, compute_for(a->type.dtype, b->type.dtype), a->type.dtype,
                              FW_OPERANDS(a, b, condition));
}

fw_draft_tensor *fw_draft_copy(fw_draft *draft, fw_draft_tensor *x) {
    fw_draft_node *node = begin_pointwise(draft, FW_OP_CAST, compute_for(x->type.dtype, x->type.dtype), FW_OPERANDS(x));
    return fw_draft_output(draft, node, "OUT_0", x->type, NULL);
}

fw_draft_tensor *fw_draft_on_device(fw_draft *draft, fw_draft_tensor *x) {
    return fw_draft_is_by_value(x) ? fw_draft_copy(draft, x) : x;
}

fw_draft_tensor *fw_draft_converted(fw_draft *draft, fw_draft_tensor *x, fw_dtype type) {
    if (x->type.dtype == type) return x;
    fw_dtype compute = compute_for(x->type.dtype, type);
    if (type != FW_BOOL) return fw_draft_pointwise(draft, FW_OP_CAST, compute, type, FW_OPERANDS(x));
    fw_draft_tensor *zero = fw_draft_number(draft, compute, 0, x->type.rank);
    return fw_draft_pointwise(draft, FW_OP_NE, compute, FW_BOOL, FW_OPERANDS(x, zero));
}

static fw_draft_node *begin_view(fw_draft *draft, const char *tag, fw_draft_tensor *x) {
    fw_draft_node *node = fw_draft_begin(draft, tag, FW_F32);
    fw_draft_input(draft, node, "X", fw_draft_on_device(draft, x));
    return node;
}

/* The frontend takes the result for the same memory under other strides. */
static fw_draft_tensor *finish_alias(fw_draft *draft, fw_draft_node *node, fw_type type, const fw_dim *strides) {
    fw_draft_tensor *y = fw_draft_output(draft, node, "Y", type, NULL);
    memcpy(y->strides, strides, sizeof y->strides);
    y->stays_virtual = true;
    return y;
}

fw_draft_tensor *fw_draft_slice(fw_draft *draft, fw_draft_tensor *x, const fw_draft_range *ranges) {
    fw_draft_node *node = begin_view(draft, "SLICE", x);
    fw_type type = x->type;
    fw_dim strides[FW_MAX_RANK] = {0};
    json_t *bounds = fw_json_put_array(node->keys, "slices");
    json_t *steps = fw_json_put_array(node->keys, "slice_strides");
    for (int axis = 0; axis < type.rank; axis++) {
        fw_draft_range range = ranges[axis].step ? ranges[axis] : (fw_draft_range){0, type.dims[axis], 1};
        type.dims[axis] = fw_divide_up(range.stop - range.start, range.step);
        if (type.dims[axis] == 1) range = (fw_draft_range){range.start, range.start + 1, 1};
        strides[axis] = x->strides[axis] * range.step;
        fw_draft_put_list(bounds, NULL, (int64_t[]){range.start, range.stop}, 2);
        fw_json_put_integer(steps, NULL, range.step);
    }
    return finish_alias(draft, node, type, strides);
}

fw_draft_tensor *fw_draft_entries(fw_draft *draft, fw_draft_tensor *x, int64_t start, int64_t stop) {
    return fw_draft_slice(draft, x, (fw_draft_range[FW_MAX_RANK]){{start, stop, 1}});
}

fw_draft_tensor *fw_draft_transpose(fw_draft *draft, fw_draft_tensor *x, const int64_t *order) {
    fw_draft_node *node = begin_view(draft, "TRANSPOSE", x);
    fw_type type = x->type;
    fw_dim strides[FW_MAX_RANK] = {0};
    for (int axis = 0; axis < type.rank; axis++) {
        type.dims[axis] = x->type.dims[order[axis]];
        strides[axis] = x->strides[order[axis]];
    }
    fw_draft_put_list(node->keys, "permutation", order, type.rank);
    return finish_alias(draft, node, type, strides);
}

fw_draft_tensor *fw_draft_concat(fw_draft *draft, fw_draft_tensor *const *parts, size_t count, int axis) {
    if (count == 1) return parts[0];
    fw_draft_node *node = fw_draft_begin(draft, "CONCATENATE", FW_NO_TYPE);
    fw_type type = parts[0]->type;
    type.dims[axis] = 0;
    for (size_t i = 0; i < count; i++) {
        fw_draft_input(draft, node, fw_format(draft->arena, "%zu", i), parts[i]);
        type.dims[axis] += parts[i]->type.dims[axis];
    }
    fw_json_put_integer(node->keys, "axis", axis);
    fw_draft_put_null(node->keys, "in_place_index");
    return fw_draft_output(draft, node, "Y", type, parts[0]);
}

static bool can_be_declared_as(const fw_draft_tensor *x, fw_type shape) {
    return !x->producer && !x->is_read && fw_differ_in_unit_axes(x->type, shape);
}

fw_draft_tensor *fw_draft_reshaped(fw_draft *draft, fw_draft_tensor *x, fw_type shape) {
    shape.dtype = x->type.dtype;
    if (can_be_declared_as(x, shape)) {
        fw_draft_tensor old = *x;
        x->type = shape;
        fw_draft_lay_out(x, old.type, old.strides);
        x->is_read = true;
    }
    if (fw_dims_equal(&x->type, &shape)) return x;
    if (x->reshaped && fw_dims_equal(&x->reshaped->type, &shape)) return x->reshaped;
    fw_draft_node *node = begin_view(draft, "RESHAPE", x);
    fw_json_put_text(node->keys, "reshape_mode", "LOGICAL");
    node->states_layout = true;
    x->reshaped = fw_draft_output(draft, node, "Y", shape, NULL);
    return x->reshaped;
}

fw_draft_tensor *fw_draft_find_shape(fw_draft *draft, fw_type shape) {
    for (size_t i = draft->tensors.count; i-- > 0;) {
        fw_draft_tensor *tensor = draft->tensors.items[i];
        bool is_usable = !fw_draft_refusal_of(tensor) && !tensor->ragged_offsets && !tensor->will_be_ragged;
        if (is_usable && fw_dims_equal(&tensor->type, &shape)) return fw_draft_reshaped(draft, tensor, shape);
    }
    return NULL;
}

static fw_draft_tensor *joined_to_itself(fw_draft *draft, fw_draft_tensor *x, int axis, int64_t times) {
    if (times <= 1) return x;
    fw_draft_tensor *half = joined_to_itself(draft, x, axis, times / 2);
    return fw_draft_concat(draft, (fw_draft_tensor *[]){half, half, x}, 2 + (size_t)(times % 2), axis);
}

/* The format broadcasts only against another operand. A condition that always holds serves as one, if there is a tensor
 * to take its dims from. */
fw_draft_tensor *fw_draft_repeated(fw_draft *draft, fw_draft_tensor *x, fw_type shape) {
    if (fw_dims_equal(&x->type, &shape)) return fw_draft_on_device(draft, x);
    fw_draft_tensor *model = fw_is_storage_type(x->type.dtype) ? NULL : fw_draft_find_shape(draft, shape);
    if (model) {
        fw_draft_tensor *index = fw_draft_index(draft, model, 0);
        fw_draft_tensor *always =
            fw_draft_pointwise(draft, FW_OP_EQ, index->type.dtype, FW_BOOL, FW_OPERANDS(index, index));
        return fw_draft_select(draft, always, x, x);
    }
    x = fw_draft_on_device(draft, x);
    for (int axis = 0; axis < shape.rank; axis++)
        if (x->type.dims[axis] == 1) x = joined_to_itself(draft, x, axis, shape.dims[axis]);
    return x;
}
