/* The work in a graph, as heuristics and reports count it. */
#include "base/integer.h"
#include "ir/attention.h"
#include "ir/product.h"
#include "lower/backend.h"

/* Large enough to fill a card, and small enough that overheads still count. */
enum { TYPICAL_SIZE = 4096, TYPICAL_ELEMENTS = 1 << 22 };

int64_t fw_typical(const fw_sizes *sizes, fw_dim dim) {
    if (fw_dim_is_number(dim)) return dim;
    int64_t values[FW_MAX_PLAN_SIZES]; /* a plan that is read from a file may have more sizes than a graph */
    for (size_t i = 0; i < fw_size_variable_count(sizes) && i < FW_COUNT(values); i++) {
        const fw_size_variable *size = fw_size_variable_at(sizes, i);
        values[i] = fw_size_nearest_value(size, size->typical ? size->typical : TYPICAL_SIZE);
    }
    int64_t value = fw_size_evaluate(sizes, dim, values);
    return value == FW_NO_SIZE ? INT64_C(1) << 60 : value;
}

fw_size_values fw_typical_values(fw_arena *arena, const fw_sizes *sizes) {
    size_t count = fw_size_variable_count(sizes);
    fw_size_value *values = FW_NEW(arena, fw_size_value, count);
    for (size_t i = 0; i < count; i++) {
        const fw_size_variable *size = fw_size_variable_at(sizes, i);
        values[i] = (fw_size_value){size->name, fw_typical(sizes, size->value)};
    }
    return (fw_size_values){values, count};
}

bool fw_runs_typically(const fw_sizes *sizes, const fw_step *step) {
    return fw_typical(sizes, step->guard) != 0 && fw_typical(sizes, fw_step_extent(step)) != 0;
}

bool fw_depends_on(const fw_sizes *sizes, fw_dim dim, size_t number) {
    int64_t values[FW_MAX_NAMED_SIZES];
    for (size_t i = 0; i < fw_size_variable_count(sizes); i++)
        values[i] = i == number ? FW_NO_SIZE : fw_size_variable_at(sizes, i)->multiple_of;
    return fw_size_evaluate(sizes, dim, values) == FW_NO_SIZE;
}

/* The elements of the largest tensor that grows with a named size; 0 if none does. */
static int64_t largest_with(fw_graph *graph, size_t number) {
    const fw_sizes *sizes = graph->sizes;
    int64_t largest = 0;
    for (fw_tensor tensor = {1}; tensor.id < fw_tensor_id_limit(graph); tensor.id++) {
        fw_dim count = fw_element_count(graph, tensor);
        if (fw_depends_on(sizes, count, number)) largest = fw_greater(largest, fw_typical(sizes, count));
    }
    return largest;
}

void fw_note_typical_sizes(fw_graph *graph) {
    for (size_t i = 0; i < fw_size_variable_count(graph->sizes); i++) fw_size_set_typical(graph->sizes, i, 0);
    for (size_t i = 0; i < fw_size_variable_count(graph->sizes); i++) {
        int64_t largest = largest_with(graph, i);
        if (largest) fw_size_set_typical(graph->sizes, i, TYPICAL_SIZE * fw_divide_up(TYPICAL_ELEMENTS, largest));
    }
}

/* Totals are for reports, so a term that does not fit is left out. */
static fw_dim add_if_possible(fw_sizes *sizes, fw_dim total, fw_dim term) {
    fw_dim sum = fw_size_add(sizes, total, term);
    return sum == FW_NO_SIZE ? total : sum;
}

/* The scores within a head's band, as far as the sizes tell. Lengths and masks may leave fewer. */
static fw_dim count_banded_scores(fw_sizes *sizes, fw_band band, fw_dim rows, fw_dim keys) {
    if (!band.limits_after || rows != keys) return fw_size_mul(sizes, rows, keys);
    fw_dim width = band.limits_before ? fw_size_min(sizes, keys, band.before + band.after + 1) : keys;
    return fw_size_sub(sizes, fw_size_mul(sizes, rows, width), fw_size_div(sizes, fw_size_mul(sizes, width, width), 2));
}

static fw_dim count_attention_work(fw_graph *graph, fw_node node) {
    fw_sizes *sizes = graph->sizes;
    const fw_dim *q = fw_type_of(graph, fw_named_operand(graph, node, "q"))->dims;
    const fw_dim *v = fw_type_of(graph, fw_named_operand(graph, node, "v"))->dims;
    fw_dim keys = fw_scores_type(graph, node).dims[FW_KEY_AXIS];
    /* The gradients take the scores again, and four more products. */
    bool is_backward = fw_node_op(graph, node) == FW_OP_ATTENTION_BACKWARD;
    fw_dim depth = fw_size_mul_add(sizes, q[FW_FEATURE_AXIS], is_backward ? 3 : 1,
                                   fw_size_mul(sizes, v[FW_FEATURE_AXIS], is_backward ? 2 : 1));
    const fw_dim factors[] = {q[FW_BATCH_AXIS], q[FW_HEAD_AXIS],
                              count_banded_scores(sizes, fw_band_of(graph, node), q[FW_ROW_AXIS], keys), depth};
    return fw_size_product(sizes, factors, FW_COUNT(factors));
}

fw_dim fw_count_flops(fw_graph *graph) {
    fw_dim flops = 0;
    FW_EACH_NODE (node, graph) {
        fw_op op = fw_node_op(graph, node);
        fw_dim work = fw_is_attention(op)         ? count_attention_work(graph, node)
                      : fw_op_has(op, FW_PRODUCT) ? fw_product_work(graph, node)
                                                  : 0;
        flops = add_if_possible(graph->sizes, flops, fw_size_mul(graph->sizes, 2, work));
    }
    return flops;
}

fw_dim fw_count_tensor_bytes(fw_sizes *sizes, const fw_tensor_data *tensor) {
    fw_dim bits = fw_dtype_bits(tensor->type.dtype);
    for (int axis = 0; axis < tensor->type.rank; axis++)
        if (tensor->strides[axis] != 0) bits = fw_size_mul(sizes, bits, tensor->type.dims[axis]);
    return fw_size_div(sizes, bits, 8);
}

fw_dim fw_count_bytes(fw_graph *graph) {
    fw_dim bytes = 0;
    FW_EACH (input, graph->inputs)
        bytes = add_if_possible(graph->sizes, bytes, fw_count_tensor_bytes(graph->sizes, fw_tensor_at(graph, *input)));
    FW_EACH (output, graph->outputs)
        bytes = add_if_possible(graph->sizes, bytes, fw_count_tensor_bytes(graph->sizes, fw_tensor_at(graph, *output)));
    return bytes;
}
