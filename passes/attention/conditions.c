/* Reads the conditions under which keys are seen, and finds the band among them. */
#include "base/integer.h"
#include "passes/attention/written.h"

#include <stdlib.h>

enum { DEEPEST_LINE = 8, MOST_CONDITIONS = 8 };

static void split(fw_written_attention *written, fw_key_condition condition, int *splits_left) {
    const fw_graph *graph = written->graph;
    fw_choice choice;
    while (fw_is_choice(graph, condition.tensor, &choice) && (choice.if_true != 0) != (choice.if_false != 0)) {
        condition.tensor = choice.condition;
        condition.is_negated ^= choice.if_false != 0;
    }
    fw_node node = fw_tensor_producer(graph, condition.tensor);
    fw_op op = fw_node_op(graph, node);
    bool is_logical = op == (condition.is_negated ? FW_OP_LOGICAL_OR : FW_OP_LOGICAL_AND);
    bool is_bitwise = op == (condition.is_negated ? FW_OP_BITWISE_OR : FW_OP_BITWISE_AND) &&
                      fw_tensor_type(graph, fw_node_input(graph, node, 0)) == FW_BOOL &&
                      fw_tensor_type(graph, fw_node_input(graph, node, 1)) == FW_BOOL;
    if ((!is_logical && !is_bitwise) || --*splits_left < 0) {
        FW_PUSH(written->arena, written->conditions, condition);
        return;
    }
    for (size_t position = 0; position < 2; position++) {
        condition.tensor = fw_node_input(graph, node, position);
        split(written, condition, splits_left);
    }
}

void fw_add_condition(fw_written_attention *written, fw_key_condition condition) {
    split(written, condition, &(int){MOST_CONDITIONS});
}

/* Lines: integers that are row * rows + key * keys + constant */

typedef struct {
    int64_t rows, keys;
    fw_dim constant;
} line;

/* Where the rows and the keys run in a tensor, counted from the end as fw_dim_from_end does; 0 for nowhere. */
typedef struct {
    int row, key;
} places;

static places places_in(const fw_written_attention *written, const fw_type *shape) {
    return (places){fw_dim_from_end(shape, 2) == written->frame.dims[FW_ROW_AXIS] ? 2 : 0, 1};
}

/* Follows an axis into the operand of a transpose, or of a reshape that only adds and drops unit axes. */
static bool follow_axis(const fw_graph *graph, fw_node view, int *place) {
    const fw_type *from = fw_type_of(graph, fw_first_input(graph, view));
    const fw_type *to = fw_type_of(graph, fw_only_result(graph, view));
    if (fw_node_op(graph, view) == FW_OP_TRANSPOSE) {
        if (*place) *place = from->rank - (int)fw_node_ints(graph, view, "order").items[to->rank - *place];
        return true;
    }
    int wanted = *place;
    for (int outer = 1, inner = 1; outer <= to->rank; outer++) {
        if (fw_dim_from_end(to, outer) == 1) continue;
        while (inner <= from->rank && fw_dim_from_end(from, inner) == 1) inner++;
        if (fw_dim_from_end(from, inner) != fw_dim_from_end(to, outer)) return false;
        if (outer == wanted) *place = inner;
        inner++;
    }
    return true;
}

static line combined(const fw_graph *graph, line a, int64_t sign, line b) {
    return (line){a.rows + sign * b.rows, a.keys + sign * b.keys,
                  fw_size_mul_add(graph->sizes, sign, b.constant, a.constant)};
}

/* Whether no value of the line wraps in that type. */
static bool fits(const fw_written_attention *written, line value, fw_dtype type) {
    const fw_sizes *sizes = written->graph->sizes;
    if (value.constant == FW_NO_SIZE) return false;
    int64_t least = fw_size_least(sizes, value.constant), most = fw_size_most(sizes, value.constant);
    if (least < -INT32_MAX || most > INT32_MAX) return false;
    int64_t rows = value.rows * (fw_size_most(sizes, written->frame.dims[FW_ROW_AXIS]) - 1);
    int64_t keys = value.keys * (fw_size_most(sizes, written->frame.dims[FW_KEY_AXIS]) - 1);
    return least + fw_lesser(rows, 0) + fw_lesser(keys, 0) >= fw_lowest(type).integer &&
           most + fw_greater(rows, 0) + fw_greater(keys, 0) <= fw_highest(type).integer;
}

static bool read_line(const fw_written_attention *written, fw_tensor tensor, places at, int depth, line *out);

static bool read_node(const fw_written_attention *written, fw_node node, places at, int depth, line *out) {
    const fw_graph *graph = written->graph;
    const fw_type *type = fw_type_of(graph, fw_only_result(graph, node));
    fw_op op = fw_node_op(graph, node);
    fw_tensor x = fw_first_input(graph, node);
    line other = {0};
    switch (op) {
    case FW_OP_IOTA: {
        int place = type->rank - (int)fw_node_attr(graph, node, "axis").as.integer;
        *out = (line){place == at.row, place == at.key};
        return out->rows || out->keys || fw_dim_from_end(type, place) == 1;
    }
    case FW_OP_SIZE_VALUE: *out = (line){.constant = fw_node_attr(graph, node, "size").as.integer}; return true;
    case FW_OP_RESHAPE:
    case FW_OP_TRANSPOSE:
        return follow_axis(graph, node, &at.row) && follow_axis(graph, node, &at.key) &&
               read_line(written, x, at, depth, out);
    case FW_OP_CAST:
    case FW_OP_BROADCAST: return read_line(written, x, at, depth, out);
    case FW_OP_NEG:
        if (!read_line(written, x, at, depth, &other)) return false;
        *out = combined(graph, (line){0}, -1, other);
        return true;
    case FW_OP_ADD:
    case FW_OP_SUB:
        if (!read_line(written, x, at, depth, out) ||
            !read_line(written, fw_node_input(graph, node, 1), at, depth, &other))
            return false;
        *out = combined(graph, *out, op == FW_OP_ADD ? 1 : -1, other);
        return true;
    default: return false;
    }
}

static bool read_line(const fw_written_attention *written, fw_tensor tensor, places at, int depth, line *out) {
    const fw_graph *graph = written->graph;
    const fw_type *type = fw_type_of(graph, tensor);
    fw_node node = fw_tensor_producer(graph, tensor);
    double value = 0;
    if ((type->dtype != FW_I32 && type->dtype != FW_I64) || depth == DEEPEST_LINE) return false;
    if (fw_is_uniform(graph, tensor, &value)) {
        bool is_small = value >= -INT32_MAX && value <= INT32_MAX;
        *out = (line){.constant = is_small ? (int64_t)value : 0};
        return is_small;
    }
    if (at.row && fw_dim_from_end(type, at.row) == 1) at.row = 0;
    if (at.key && fw_dim_from_end(type, at.key) == 1) at.key = 0;
    return node.id && read_node(written, node, at, depth + 1, out) && fits(written, *out, type->dtype);
}

int fw_coordinate_in(const fw_written_attention *written, fw_tensor tensor, const fw_type *shape) {
    line value;
    if (!read_line(written, tensor, places_in(written, shape), 0, &value) || value.constant) return -1;
    return value.rows == 1 && !value.keys ? FW_ROW_AXIS : value.keys == 1 && !value.rows ? FW_KEY_AXIS : -1;
}

/* The band */

/* Bounds on key - row. FW_NO_SIZE stands for none. */
typedef struct {
    fw_dim least, most;
} bounds;

/* Narrows the bounds by `value <= 0`, if that concerns nothing but key - row. */
static bool bound_by(const fw_graph *graph, line value, bounds *found) {
    if (llabs(value.keys) != 1 || value.rows != -value.keys || value.constant == FW_NO_SIZE) return false;
    *(value.keys > 0 ? &found->most : &found->least) = fw_size_mul(graph->sizes, value.constant, -value.keys);
    return true;
}

/* Whether the condition is a < b or a <= b, where a may be the magnitude of a line, and bounds key - row. */
static bool read_bounds(const fw_written_attention *written, const fw_key_condition *condition, bounds *found) {
    const fw_graph *graph = written->graph;
    fw_node node = fw_tensor_producer(graph, condition->tensor);
    fw_op op = fw_node_op(graph, node);
    if (op != FW_OP_LT && op != FW_OP_LE && op != FW_OP_GT && op != FW_OP_GE) return false;
    size_t lesser = (op == FW_OP_GT || op == FW_OP_GE) != condition->is_negated;
    bool is_strict = (op == FW_OP_LT || op == FW_OP_GT) != condition->is_negated;
    fw_tensor low = fw_node_input(graph, node, lesser);
    fw_node magnitude = fw_produced_by(graph, low, FW_OP_ABS);
    if (magnitude.id && fw_tensor_type(graph, low) != fw_tensor_type(graph, fw_first_input(graph, magnitude)))
        return false;

    places at = places_in(written, &condition->shape);
    line a, b;
    if (!read_line(written, magnitude.id ? fw_first_input(graph, magnitude) : low, at, 0, &a) ||
        !read_line(written, fw_node_input(graph, node, 1 - lesser), at, 0, &b))
        return false;
    line excess = combined(graph, (line){.constant = is_strict}, -1, b);
    *found = (bounds){FW_NO_SIZE, FW_NO_SIZE};
    if (!bound_by(graph, combined(graph, excess, 1, a), found)) return false;
    return !magnitude.id || (!b.rows && !b.keys && bound_by(graph, combined(graph, excess, -1, a), found));
}

static bool is_distance(fw_dim keys) {
    return keys != FW_NO_SIZE && fw_dim_is_number(keys) && keys >= 0 && keys <= INT32_MAX;
}

/* Narrows the band by the condition, if the op can state that. */
static bool narrow(const fw_written_attention *written, const fw_key_condition *condition, fw_band *band) {
    fw_sizes *sizes = written->graph->sizes;
    const fw_dim *dims = written->frame.dims;
    bounds found;
    if (!read_bounds(written, condition, &found)) return false;
    fw_dim diagonal = band->ends_together ? fw_size_sub(sizes, dims[FW_KEY_AXIS], dims[FW_ROW_AXIS]) : 0;
    fw_dim before = fw_size_sub(sizes, diagonal, found.least), after = fw_size_sub(sizes, found.most, diagonal);
    bool limits_before = found.least != FW_NO_SIZE, limits_after = found.most != FW_NO_SIZE;
    if ((limits_before && !is_distance(before)) || (limits_after && !is_distance(after))) return false;
    if (limits_before) band->before = band->limits_before ? fw_lesser(band->before, before) : before;
    if (limits_after) band->after = band->limits_after ? fw_lesser(band->after, after) : after;
    band->limits_before |= limits_before;
    band->limits_after |= limits_after;
    return true;
}

/* A diagonal is better for each condition that it takes, and then if it makes the band plainly causal. */
static size_t merit_of(const fw_written_attention *written, bool ends_together) {
    fw_band band = {.ends_together = ends_together};
    size_t taken = 0;
    FW_EACH (condition, written->conditions) taken += narrow(written, condition, &band);
    return 2 * taken + (band.limits_after && !band.after);
}

void fw_find_band(fw_written_attention *written) {
    written->band = (fw_band){.ends_together = merit_of(written, true) > merit_of(written, false)};
    size_t left = 0;
    FW_EACH (condition, written->conditions)
        if (!narrow(written, condition, &written->band)) written->conditions.items[left++] = *condition;
    written->conditions.count = left;
}
