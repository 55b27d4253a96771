#include "ir/infer.h"

#include <assert.h>
#include <math.h>

const fw_type *fw_operand_type(const fw_inference *inference, size_t position) {
    const fw_node_data *node = inference->node;
    bool is_present = position < node->operand_count && node->inputs.items[position].id;
    return is_present ? fw_type_of(inference->graph, node->inputs.items[position]) : NULL;
}

fw_attr *fw_inferred_attr(const fw_inference *inference, const char *name) {
    int position = fw_find_attr(fw_op_info_of(inference->node->op), name);
    assert(position >= 0);
    return &inference->node->attrs.items[position];
}

fw_status fw_infer_result(fw_inference *inference, fw_type type) {
    FW_PUSH(inference->scratch, inference->results, type);
    return FW_OK;
}

const char *fw_dims_text(const fw_inference *inference, const fw_type *type) {
    return fw_size_list_text(inference->scratch, inference->sizes, type->dims, (size_t)type->rank);
}

const char *fw_dim_text(const fw_inference *inference, fw_dim dim) {
    return fw_size_text(inference->scratch, inference->sizes, dim);
}

static const char *operand_name(const fw_inference *inference, size_t position) {
    const char *const *names = fw_op_info_of(inference->node->op)->operands;
    if (fw_arity_of(names).repeats) return fw_format(inference->scratch, "operand %zu", position);
    return fw_copy_chars(inference->scratch, names[position], fw_port_name_length(names[position]));
}

fw_status fw_normalise_axis(const fw_inference *inference, const char *name, fw_dim written, int rank, int *axis) {
    if (written < -rank || written >= rank)
        return FW_REJECT("%s: there is no axis %s at rank %d", name, fw_dim_text(inference, written), rank);
    *axis = (int)(written < 0 ? written + rank : written);
    return FW_OK;
}

fw_status fw_infer_axis(fw_inference *inference, const char *name, int rank, int *axis) {
    fw_attr *attr = fw_inferred_attr(inference, name);
    FW_TRY(fw_normalise_axis(inference, name, attr->as.integer, rank, axis));
    attr->as.integer = *axis;
    return FW_OK;
}

void fw_rewrite_ints(fw_inference *inference, const char *name, const fw_dim *values, size_t count) {
    fw_attr *attr = fw_inferred_attr(inference, name);
    fw_attr wanted = fw_ints_attr(attr->name, (fw_dims){values, count});
    if (fw_attrs_equal(attr, &wanted)) return;
    wanted.as.integers = FW_COPY(inference->graph->arena, fw_dim, values, count);
    *attr = wanted;
}

fw_status fw_infer_axes(fw_inference *inference, const char *name, int rank, unsigned *mask) {
    const fw_attr *attr = fw_inferred_attr(inference, name);
    *mask = attr->kind ? 0 : (1U << rank) - 1;
    for (size_t i = 0; i < attr->count; i++) {
        int axis = 0;
        FW_TRY(fw_normalise_axis(inference, name, attr->as.integers[i], rank, &axis));
        if (*mask >> axis & 1) return FW_REJECT("%s names axis %d twice", name, axis);
        *mask |= 1U << axis;
    }
    fw_dim axes[FW_MAX_RANK];
    size_t count = 0;
    for (int axis = 0; axis < rank; axis++)
        if (*mask >> axis & 1) axes[count++] = axis;
    fw_rewrite_ints(inference, name, axes, count);
    return FW_OK;
}

fw_status fw_infer_shape(fw_inference *inference, const char *name, fw_type *type) {
    const fw_attr *attr = fw_inferred_attr(inference, name);
    if (attr->count > FW_MAX_RANK)
        return FW_REJECT("%s has rank %zu, above the limit of %d", name, attr->count, FW_MAX_RANK);
    type->rank = (int)attr->count;
    for (int axis = 0; axis < type->rank; axis++) type->dims[axis] = attr->as.integers[axis];
    return FW_OK;
}

fw_status fw_expect_rank(const fw_inference *inference, size_t position, int least, int most) {
    const fw_type *type = fw_operand_type(inference, position);
    if (!type || (type->rank >= least && type->rank <= most)) return FW_OK;
    return FW_REJECT("%s is %s, but must have rank %s%d", operand_name(inference, position),
                     fw_dims_text(inference, type),
                     least == most        ? ""
                     : type->rank < least ? "at least "
                                          : "at most ",
                     type->rank < least ? least : most);
}

fw_status fw_expect_integer(const fw_inference *inference, size_t position) {
    const fw_type *type = fw_operand_type(inference, position);
    if (!type || (fw_is_integer(type->dtype) && !fw_is_storage_type(type->dtype))) return FW_OK;
    return FW_REJECT("%s is %s, but must be integers of 8 bits or more", operand_name(inference, position),
                     fw_dtype_name(type->dtype));
}

fw_status fw_broadcast_dims(const fw_inference *inference, fw_type *type, const fw_type *other) {
    fw_type wide = {type->dtype, type->rank > other->rank ? type->rank : other->rank};
    for (int back = 1; back <= wide.rank; back++) {
        fw_dim a = back <= type->rank ? type->dims[type->rank - back] : 1;
        fw_dim b = back <= other->rank ? other->dims[other->rank - back] : 1;
        if (a != b && a != 1 && b != 1)
            return FW_REJECT("%s and %s do not broadcast (%s against %s)", fw_dims_text(inference, type),
                             fw_dims_text(inference, other), fw_dim_text(inference, a), fw_dim_text(inference, b));
        wide.dims[wide.rank - back] = a == 1 ? b : a;
    }
    *type = wide;
    return FW_OK;
}

fw_status fw_expect_broadcasts_to(const fw_inference *inference, size_t position, const fw_type *type) {
    const fw_type *operand = fw_operand_type(inference, position);
    bool fits = !operand || operand->rank <= type->rank;
    for (int back = 1; fits && operand && back <= operand->rank; back++)
        fits = operand->dims[operand->rank - back] == 1 ||
               operand->dims[operand->rank - back] == type->dims[type->rank - back];
    if (fits) return FW_OK;
    return FW_REJECT("%s is %s, which does not broadcast to %s", operand_name(inference, position),
                     fw_dims_text(inference, operand), fw_dims_text(inference, type));
}
