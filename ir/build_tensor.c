/* The public functions that declare sizes and tensors and set their properties. */
#include "base/integer.h"
#include "ir/mutate.h"
#include "ir/text/lexer.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_ALIGNMENT = 4096 };
static const int64_t max_named_size = INT64_C(1) << 48;

static fw_status declare_size(fw_graph *graph, fw_size_variable size, fw_dim *out) {
    FW_TRY(fw_check_name(size.name, graph->next_location));
    if (!size.name || !fw_is_plain_name(size.name))
        return FW_BUILD_FAIL(graph, "a size's name must be letters, digits and underscores, and no reserved word");
    if (fw_size_find(graph->sizes, size.name) >= 0) return FW_BUILD_FAIL(graph, "size %s is declared twice", size.name);
    if (fw_size_variable_count(graph->sizes) == FW_MAX_NAMED_SIZES)
        return FW_BUILD_FAIL(graph, "a graph may have at most %d named sizes", FW_MAX_NAMED_SIZES);
    if (size.least < 0 || size.least > size.most || size.most > max_named_size)
        return FW_BUILD_FAIL(graph, "size %s: the range %" PRId64 "..%" PRId64 " must ascend within 0..2^48", size.name,
                             size.least, size.most);
    if (size.multiple_of < 1 || size.multiple_of > max_named_size ||
        fw_round_up(size.least, size.multiple_of) > size.most)
        return FW_BUILD_FAIL(graph, "size %s: no multiple of %" PRId64 " lies in %" PRId64 "..%" PRId64, size.name,
                             size.multiple_of, size.least, size.most);
    *out = fw_size_declare(graph->sizes, size.name, size.least, size.most, size.multiple_of);
    return FW_OK;
}

fw_dim fw_named_size(fw_graph *graph, const char *name, int64_t least, int64_t most, int64_t multiple_of) {
    fw_dim dim = 0;
    FW_BUILD(graph, scratch,
             declare_size(graph, (fw_size_variable){name, least, most, multiple_of ? multiple_of : 1}, &dim));
    return dim;
}

typedef fw_dim size_operation(fw_sizes *, fw_dim, fw_dim);

static fw_status compute_size(fw_graph *graph, size_operation *operation, fw_dim a, fw_dim b, fw_dim *out) {
    if (!fw_size_is_valid(graph->sizes, a) || !fw_size_is_valid(graph->sizes, b))
        return FW_BUILD_FAIL(graph, "a size is neither a number nor an expression of this graph");
    bool divides = operation == fw_size_div || operation == fw_size_ceil_div;
    if (divides && (b == 0 || fw_size_least(graph->sizes, b) < 0))
        return FW_BUILD_FAIL(graph, "a size is divided by something that is not positive");
    fw_dim result = operation(graph->sizes, a, b);
    if (result == FW_NO_SIZE) return FW_BUILD_FAIL(graph, "a size expression is too large");
    *out = result;
    return FW_OK;
}

static fw_dim build_size(fw_graph *graph, size_operation *operation, fw_dim a, fw_dim b) {
    fw_dim dim = 0;
    FW_BUILD(graph, scratch, compute_size(graph, operation, a, b, &dim));
    return dim;
}

fw_dim fw_dim_add(fw_graph *graph, fw_dim a, fw_dim b) { return build_size(graph, fw_size_add, a, b); }
fw_dim fw_dim_sub(fw_graph *graph, fw_dim a, fw_dim b) { return build_size(graph, fw_size_sub, a, b); }
fw_dim fw_dim_mul(fw_graph *graph, fw_dim a, fw_dim b) { return build_size(graph, fw_size_mul, a, b); }
fw_dim fw_dim_div(fw_graph *graph, fw_dim a, fw_dim b) { return build_size(graph, fw_size_div, a, b); }
fw_dim fw_dim_ceil_div(fw_graph *graph, fw_dim a, fw_dim b) { return build_size(graph, fw_size_ceil_div, a, b); }

static fw_status check_extent(fw_arena *scratch, fw_graph *graph, fw_dim dim, const char *what) {
    if (!fw_size_is_valid(graph->sizes, dim))
        return FW_FAIL(FW_INVALID, "a %s is too large, or is no size of this graph", what);
    if (fw_size_at_least(graph->sizes, dim, 0) == 1) return FW_OK;
    return FW_FAIL(FW_INVALID, "the %s %s %s negative", what, fw_size_text(scratch, graph->sizes, dim),
                   fw_dim_is_number(dim) ? "is" : "can be");
}

fw_status fw_check_dims(fw_arena *scratch, fw_graph *graph, const fw_type *type) {
    fw_dim bytes = sizeof(double);
    for (int axis = 0; axis < type->rank; axis++) {
        FW_TRY(check_extent(scratch, graph, type->dims[axis], "dim"));
        if (type->dims[axis]) bytes = fw_size_mul(graph->sizes, bytes, type->dims[axis]);
    }
    if (bytes != FW_NO_SIZE) return FW_OK;
    return FW_FAIL(FW_INVALID, "%s is too large", fw_type_text(scratch, graph->sizes, type));
}

static fw_status check_room_in_interface(const fw_graph *graph) {
    if ((graph->outer ? 0 : graph->inputs.count) + graph->outputs.count < FW_MAX_PORTS) return FW_OK;
    return FW_BUILD_FAIL(graph, "%s has more than the limit of %d inputs and outputs", graph->name, FW_MAX_PORTS);
}

static fw_status add_input(fw_arena *scratch, fw_graph *graph, fw_tensor_kind kind, const char *name, fw_dtype dtype,
                           fw_dims dims, fw_tensor *out) {
    if (graph->outer) return FW_BUILD_FAIL(graph, "a region's inputs are its op's parameters and what it captures");
    if (!name || !*name) return FW_BUILD_FAIL(graph, "an input needs a name");
    FW_TRY(fw_check_name(name, graph->next_location));
    FW_TRY(check_room_in_interface(graph));
    if (!fw_is_dtype(dtype)) return FW_BUILD_FAIL(graph, "input %s: %d is not an element type", name, (int)dtype);
    if (dims.count > FW_MAX_RANK || (dims.count && !dims.items))
        return FW_BUILD_FAIL(graph, "input %s: rank %zu is above the limit of %d, or its dims are NULL", name,
                             dims.count, FW_MAX_RANK);
    fw_type type = {dtype, (int)dims.count};
    for (size_t axis = 0; axis < dims.count; axis++) type.dims[axis] = dims.items[axis];
    FW_TRY(fw_status_within(fw_check_dims(scratch, graph, &type), graph->next_location, "input %s", name));
    *out = fw_make_input(graph, kind, &type, name)->self;
    return FW_OK;
}

fw_tensor fw_input(fw_graph *graph, const char *name, fw_dtype type, fw_dims dims) {
    fw_tensor tensor = {0};
    FW_BUILD(graph, scratch, add_input(scratch, graph, FW_TENSOR_INPUT, name, type, dims, &tensor));
    return tensor;
}

fw_tensor fw_scalar_input(fw_graph *graph, const char *name, fw_dtype type) {
    fw_tensor tensor = {0};
    FW_BUILD(graph, scratch, add_input(scratch, graph, FW_TENSOR_SCALAR, name, type, FW_NO_DIMS, &tensor));
    return tensor;
}

static fw_status add_output(fw_arena *scratch, fw_graph *graph, fw_tensor tensor, const char *name, fw_tensor *out) {
    FW_TRY(fw_expect_tensor(graph, tensor, "fw_output"));
    FW_TRY(fw_check_name(name, graph->next_location));
    FW_TRY(check_room_in_interface(graph));
    if (fw_tensor_at(graph, tensor)->kind == FW_TENSOR_LITERAL)
        FW_TRY(fw_make_cast(scratch, graph, tensor, FW_NO_TYPE, &tensor));
    fw_tensor_data *data = fw_tensor_at(graph, tensor);
    if (!graph->outer && (data->is_output || !data->producer.id)) {
        const char *label = fw_tensor_label(scratch, graph, tensor);
        return FW_BUILD_FAIL(graph, "%s is already an %s; return a copy made with cast(%s)", label,
                             data->is_output ? "output" : "input", label);
    }
    if (name && *name) data->name = fw_copy_string(graph->arena, name);
    fw_append_output(graph, tensor);
    *out = tensor;
    return FW_OK;
}

fw_tensor fw_output(fw_graph *graph, fw_tensor tensor, const char *name) {
    fw_tensor output = {0};
    FW_BUILD(graph, scratch, add_output(scratch, graph, tensor, name, &output));
    return output;
}

static fw_tensor build_literal(fw_graph *graph, fw_dtype type, fw_scalar value) {
    fw_tensor tensor = {0};
    FW_BUILD(graph, scratch, (tensor = fw_make_literal(graph, type, value), FW_OK));
    return tensor;
}

fw_tensor fw_real(fw_graph *graph, double value) { return build_literal(graph, FW_F64, (fw_scalar){.real = value}); }
fw_tensor fw_integer(fw_graph *graph, int64_t value) {
    return build_literal(graph, FW_I64, (fw_scalar){.integer = value});
}
fw_tensor fw_boolean(fw_graph *graph, bool value) {
    return build_literal(graph, FW_BOOL, (fw_scalar){.integer = value});
}

static fw_status set_type(fw_arena *scratch, fw_graph *graph, fw_tensor tensor, fw_dtype type) {
    FW_TRY(fw_expect_tensor(graph, tensor, "fw_as"));
    fw_tensor_data *data = fw_tensor_at(graph, tensor);
    if (!fw_is_dtype(type)) return FW_BUILD_FAIL(graph, "fw_as: %d is not an element type", (int)type);
    if (type == data->type.dtype) return FW_OK;
    fw_op op = fw_node_op(graph, data->producer);
    const char *label = fw_tensor_label(scratch, graph, tensor);
    if (op == FW_OP_FUSION || op == FW_OP_CALL)
        return FW_BUILD_FAIL(graph, "%s: %s is written %s, but its body gives %s", fw_op_name(op), label,
                             fw_dtype_name(type), fw_dtype_name(data->type.dtype));
    if (!op || data->users.count || data->overwrites.id)
        return FW_BUILD_FAIL(graph, "fw_as: %s is not a fresh result of a node; convert it with cast", label);
    data->type.dtype = type;
    return FW_OK;
}

fw_tensor fw_as(fw_graph *graph, fw_tensor tensor, fw_dtype type) {
    FW_BUILD(graph, scratch, set_type(scratch, graph, tensor, type));
    return tensor;
}

static fw_status set_name(fw_graph *graph, fw_tensor tensor, const char *name) {
    FW_TRY(fw_expect_tensor(graph, tensor, "fw_set_name"));
    FW_TRY(fw_check_name(name, graph->next_location));
    fw_tensor_at(graph, tensor)->name = fw_copy_string(graph->arena, name && *name ? name : NULL);
    return FW_OK;
}

void fw_set_name(fw_graph *graph, fw_tensor tensor, const char *name) {
    FW_BUILD(graph, scratch, set_name(graph, tensor, name));
}

static fw_status set_uid(fw_graph *graph, fw_tensor tensor, int64_t uid) {
    FW_TRY(fw_expect_tensor(graph, tensor, "fw_set_uid"));
    fw_tensor_at(graph, tensor)->uid = uid;
    fw_tensor_at(graph, tensor)->has_uid = true;
    return FW_OK;
}

void fw_set_uid(fw_graph *graph, fw_tensor tensor, int64_t uid) {
    FW_BUILD(graph, scratch, set_uid(graph, tensor, uid));
}

static fw_status set_strides(fw_arena *scratch, fw_graph *graph, fw_tensor tensor, fw_dims strides) {
    FW_TRY(fw_expect_tensor(graph, tensor, "fw_set_strides"));
    fw_tensor_data *data = fw_tensor_at(graph, tensor);
    const char *label = fw_tensor_label(scratch, graph, tensor);
    if (strides.count != (size_t)data->type.rank || (strides.count && !strides.items))
        return FW_BUILD_FAIL(graph, "%s has rank %d but %zu strides", label, data->type.rank, strides.count);
    for (size_t axis = 0; axis < strides.count; axis++) {
        fw_status status = check_extent(scratch, graph, strides.items[axis], "stride");
        FW_TRY(fw_status_within(status, graph->next_location, "%s", label));
        data->strides[axis] = strides.items[axis];
    }
    if (fw_size_mul(graph->sizes, fw_span(graph->sizes, data), sizeof(double)) != FW_NO_SIZE) return FW_OK;
    return FW_BUILD_FAIL(graph, "%s: its strides span too much memory", label);
}

void fw_set_strides(fw_graph *graph, fw_tensor tensor, fw_dims strides) {
    FW_BUILD(graph, scratch, set_strides(scratch, graph, tensor, strides));
}

static fw_status set_alignment(fw_arena *scratch, fw_graph *graph, fw_tensor tensor, size_t bytes) {
    FW_TRY(fw_expect_tensor(graph, tensor, "fw_set_alignment"));
    if (bytes > MAX_ALIGNMENT || !fw_is_power_of_two((int64_t)bytes))
        return FW_BUILD_FAIL(graph, "%s: alignment %zu is not a power of two up to %d",
                             fw_tensor_label(scratch, graph, tensor), bytes, MAX_ALIGNMENT);
    fw_tensor_at(graph, tensor)->alignment = bytes;
    return FW_OK;
}

void fw_set_alignment(fw_graph *graph, fw_tensor tensor, size_t bytes) {
    FW_BUILD(graph, scratch, set_alignment(scratch, graph, tensor, bytes));
}

static fw_status set_in_place(fw_arena *scratch, fw_graph *graph, fw_tensor output, fw_tensor input) {
    FW_TRY(fw_expect_tensor(graph, output, "fw_set_in_place"));
    FW_TRY(fw_expect_tensor(graph, input, "fw_set_in_place"));
    fw_tensor_data *written = fw_tensor_at(graph, output);
    const fw_tensor_data *old = fw_tensor_at(graph, input);
    const char *label = fw_tensor_label(scratch, graph, output);
    if (graph->outer || old->kind != FW_TENSOR_INPUT || !written->producer.id)
        return FW_BUILD_FAIL(graph, "%s: only a result can be written over, and only over an input buffer of the graph",
                             label);
    if (!fw_types_equal(&written->type, &old->type))
        return FW_BUILD_FAIL(graph, "%s is %s, so it cannot be written over %s, which is %s", label,
                             fw_type_text(scratch, graph->sizes, &written->type), old->name,
                             fw_type_text(scratch, graph->sizes, &old->type));
    memcpy(written->strides, old->strides, sizeof written->strides);
    written->alignment = old->alignment;
    written->overwrites = input;
    return FW_OK;
}

void fw_set_in_place(fw_graph *graph, fw_tensor output, fw_tensor input) {
    FW_BUILD(graph, scratch, set_in_place(scratch, graph, output, input));
}

void fw_set_location(fw_graph *graph, const char *file, uint32_t line, uint32_t column) {
    FW_BUILD(graph, scratch, (graph->next_location = fw_own_location(graph, (fw_location){file, line, column}), FW_OK));
}
