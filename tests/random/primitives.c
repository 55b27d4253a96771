/* A proposal for each primitive. */
#include "base/integer.h"
#include "ir/infer.h"
#include "tests/random/generator.h"

#include <assert.h>
#include <inttypes.h>

static const char *some_literal(generator *g, fw_dtype beside) {
    if (one_in(g, 30)) return one_of(g, "inf|-inf|nan|true|false");
    return one_of(g,
                  fw_is_float(beside) != one_in(g, 8) ? "0.5|-1.5|2.0|0.1|1.0|0.0|3|1e-3|-1.0" : "0|1|2|-1|3|7|-5|100");
}

const char *some_partner(generator *g, value shape) {
    if (one_in(g, 4)) return some_literal(g, shape.type);
    /* A smaller tensor that is there already, such as a reduction of this one, comes before a new one. */
    for (size_t i = g->values.count; i--;) {
        value old = g->values.items[i];
        value widened = shape;
        for (int axis = 0; axis < old.rank && old.rank <= shape.rank; axis++)
            if (old.dims[axis].value != 1) widened.dims[shape.rank - old.rank + axis] = old.dims[axis];
        if (old.rank <= shape.rank && old.name != shape.name && same_dims(&widened, &shape) && one_in(g, 2))
            return old.name;
    }
    if (one_in(g, 2)) shape = narrowed(g, shape);
    if (one_in(g, 4)) shape.type = FW_NO_TYPE;
    return value_shaped(g, shape).name;
}

/* The latest tensor, or an earlier one that it broadcasts to, so that reductions get consumers. */
static value some_wide_value(generator *g) {
    value x = some_value(g, 0);
    FW_EACH (old, g->values)
        if (old->rank == x.rank && element_count(old) > element_count(&x) && one_in(g, 2)) return *old;
    return x;
}

static void propose_pointwise(generator *g) {
    const fw_op_info *info = fw_op_info_of(g->op);
    size_t count = fw_arity_of(info->operands).named;
    value x = count > 1 ? some_wide_value(g) : some_value(g, 0);
    if (info->infer == fw_infer_bitwise && fw_is_float(x.type)) {
        x.type = (fw_dtype)between(g, FW_I64, FW_U8);
        x = value_shaped(g, x);
    }
    /* Once rounding has moved an operand by about a radian, its tangent may be anything, however the reference moves.
     */
    if (g->op == FW_OP_TAN) x = new_input(g, x);
    size_t own_position = (size_t)below(g, (int64_t)count);
    for (size_t i = 0; i < count; i++) {
        value like = x;
        if (g->op == FW_OP_SELECT && i == 0) like.type = FW_BOOL;
        argument(g, "%s", i == own_position ? x.name : some_partner(g, like));
    }
    if (fw_find_attr(info, "lower") >= 0 && one_in(g, 2)) {
        maybe_attribute(g, "lower", "-1|0.25|-inf");
        maybe_attribute(g, "upper", "6|0.75");
        maybe_attribute(g, "slope", "0.01|0.5");
    }
    if (fw_find_attr(info, "alpha") >= 0) maybe_attribute(g, "alpha", "0.5|1.7");
    if (fw_find_attr(info, "beta") >= 0) maybe_attribute(g, "beta", "0.5|1.702|-1");
    if (g->op == FW_OP_CAST) write_result_type(g, 0, (fw_dtype)between(g, FW_F64, one_in(g, 2) ? FW_BF16 : FW_BOOL));
}

static void propose_constant(generator *g) {
    value like = some_value(g, 0);
    value shape = narrowed(g, like);
    argument(g, "shape=%s", dims_text(g, &shape));
    int64_t count =
        element_count(&shape) <= 40 && element_count(&shape) > 0 && !one_in(g, 3) ? element_count(&shape) : 1;
    fw_text list = {.arena = g->arena};
    for (int64_t i = 0; i < count; i++)
        fw_text_printf(&list, "%s%s", i ? ", " : "",
                       one_of(g, fw_is_float(like.type) ? "0.5|-1.5|2.0|0.1|0.0|1.0" : "0|1|2|-3|7"));
    argument(g, "values=[%s]", fw_text_string(&list));
    write_result_type(g, 0, like.type);
}

static void propose_iota(generator *g) {
    value shape = some_value(g, 1);
    argument(g, "shape=%s", dims_text(g, &shape));
    argument(g, "axis=%" PRId64, below(g, shape.rank));
}

static void propose_size_value(generator *g) {
    value x = some_value(g, 1);
    argument(g, "size=%s", x.dims[below(g, x.rank)].text);
}

value propose_random_operands(generator *g) {
    value shape = some_value(g, 0);
    for (int i = 0; i < 2; i++)
        argument(g, "%s",
                 one_in(g, 2) ? one_of(g, "0|7|-3|81985529216486895")
                              : new_input(g, (value){.type = some_index_type(g)}).name);
    argument(g, "shape=%s", dims_text(g, &shape));
    return shape;
}

static void propose_random_bits(generator *g) { propose_random_operands(g); }

static void insert_axis(value *shape, int axis, extent dim) {
    assert(axis >= 0 && axis <= shape->rank && shape->rank < FW_MAX_RANK);
    for (int i = shape->rank++; i > axis; i--) shape->dims[i] = shape->dims[i - 1];
    shape->dims[axis] = dim;
}

static void propose_reshape(generator *g) {
    value x = some_value(g, 0);
    value shape = {0};
    for (int axis = 0; axis < x.rank; axis++) {
        extent dim = x.dims[axis];
        if (shape.rank && one_in(g, 3)) {
            extent last = shape.dims[--shape.rank];
            dim = (extent){fw_format(g->arena, "%s*%s", last.text, dim.text), last.value * dim.value};
        }
        int64_t factor = between(g, 2, 8);
        if (dim.value % factor == 0 && shape.rank + x.rank - axis < FW_MAX_RANK && !one_in(g, 4)) {
            bool leads = one_in(g, 2);
            extent rest = {fw_format(g->arena, "(%s/%" PRId64 ")", dim.text, factor), dim.value / factor};
            shape.dims[shape.rank++] = leads ? number(g, factor) : rest;
            dim = leads ? rest : number(g, factor);
        }
        shape.dims[shape.rank++] = dim;
    }
    if (shape.rank < FW_MAX_RANK && one_in(g, 4)) insert_axis(&shape, (int)between(g, 0, shape.rank), number(g, 1));
    if (shape.rank > 1 && one_in(g, 6)) { /* factors that no run of x's axes has */
        extent first = shape.dims[0];
        shape.dims[0] = shape.dims[shape.rank - 1];
        shape.dims[shape.rank - 1] = first;
    }
    if (shape.rank && one_in(g, 4)) shape.dims[below(g, shape.rank)].text = "-1";
    argument(g, "%s, shape=%s", x.name, dims_text(g, &shape));
}

static void propose_transpose(generator *g) {
    value x = some_value(g, 2);
    operand(g, x);
    if (one_in(g, 3)) return;
    int order[FW_MAX_RANK] = {0};
    shuffle_axes(g, order, x.rank);
    for (int axis = 0; axis < x.rank; axis++) x.dims[axis] = number(g, order[axis]);
    argument(g, "order=%s", dims_text(g, &x));
}

/* Gives a tensor and one of its axes, most often the last. */
static int operand_and_axis(generator *g, value *x) {
    *x = some_value(g, 1);
    operand(g, *x);
    return one_in(g, 2) ? x->rank - 1 : (int)below(g, x->rank);
}

static void propose_slice(generator *g) {
    value x;
    int axis = operand_and_axis(g, &x);
    argument(g, "axis=%d", axis);
    const char *dim = x.dims[axis].text;
    if (one_in(g, 3))
        argument(g, "%s=%s/2", one_of(g, "start|stop"), dim);
    else if (one_in(g, 3))
        argument(g, "stop=%s", one_of(g, "-1|1|8|-3"));
    else
        maybe_attribute(g, "start", "1|2|8|-1|-4");
    if (one_in(g, 3)) argument(g, "step=%" PRId64, between(g, 2, 4));
}

static void propose_reverse(generator *g) {
    value x = some_value(g, 1);
    unsigned mask = 0;
    argument(g, "%s, axes=%s", x.name, some_axes(g, x.rank, &mask));
}

static void propose_broadcast(generator *g) {
    value shape = some_value(g, 0);
    operand(g, shape);
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis].value == 1 && !one_in(g, 4)) shape.dims[axis] = some_extent(g, 16);
    if (shape.rank < FW_MAX_RANK && one_in(g, 2)) insert_axis(&shape, 0, some_extent(g, 5));
    argument(g, "shape=%s", dims_text(g, &shape));
}

static void propose_pad(generator *g) {
    value x = some_value(g, 1);
    operand(g, x);
    if (one_in(g, 3))
        argument(g, "mode=edge");
    else if (one_in(g, 2))
        argument(g, "%s", one_in(g, 3) ? value_shaped(g, (value){.type = x.type}).name : some_literal(g, x.type));
    value amounts = {.rank = (int)between(g, 1, fw_lesser(x.rank, 3))};
    for (int side = 0; side < 2; side++) {
        for (int axis = 0; axis < amounts.rank; axis++) amounts.dims[axis].text = one_of(g, "0|0|1|3|8");
        argument(g, "%s=%s", side ? "after" : "before", dims_text(g, &amounts));
    }
}

static void propose_concat(generator *g) {
    value x;
    int axis = operand_and_axis(g, &x);
    for (int64_t more = between(g, 1, 3); more; more--) {
        value part = x;
        if (one_in(g, 2)) part.dims[axis] = some_extent(g, 24);
        if (one_in(g, 8)) part.type = FW_NO_TYPE;
        operand(g, value_shaped(g, part));
    }
    argument(g, "axis=%d", axis);
}

static void propose_reduction(generator *g) {
    value x = some_value(g, one_in(g, 20) ? 0 : 1);
    unsigned mask = 0;
    operand(g, x);
    if (x.rank && !one_in(g, 8)) argument(g, "axes=%s", some_axes(g, x.rank, &mask));
    if (one_in(g, 4)) argument(g, "keep_dims=false");
}

/* Half of the new operands are column-major. */
static value matrix_shaped(generator *g, value shape) {
    size_t old_count = g->recipe.statements.count;
    value matrix = value_shaped(g, shape);
    if (g->recipe.statements.count > old_count && shape.rank == 2 && !g->is_callee && one_in(g, 2))
        FW_LAST(g->recipe.statements).results[0].layout = fw_format(g->arena, "strides[1,%s]", shape.dims[0].text);
    return matrix;
}

static void propose_matmul(generator *g) {
    value x = some_value(g, 2);
    bool x_is_first = !one_in(g, 4);
    extent inner = x.dims[x.rank - (x_is_first ? 1 : 2)];
    value other = x;
    other.rank -= 2;
    other = one_in(g, 2) ? (value){.type = x.type} : narrowed(g, other);
    other.rank += 2;
    other.dims[other.rank - (x_is_first ? 2 : 1)] = inner;
    other.dims[other.rank - (x_is_first ? 1 : 2)] =
        some_extent(g, fw_lesser(300, 1 + g->most_elements / (inner.value + 1)));
    if (one_in(g, 8)) other.type = FW_NO_TYPE;
    other = matrix_shaped(g, other);
    argument(g, "%s, %s", x_is_first ? x.name : other.name, x_is_first ? other.name : x.name);
    if (one_in(g, 6)) argument(g, "precision=tf32");
    if (one_in(g, 3)) write_result_type(g, 0, FW_F32);
}

static void propose_grouped_matmul(generator *g) {
    value a = some_value(g, 2);
    extent groups = some_extent(g, 6);
    value b = {.type = one_in(g, 8) ? FW_NO_TYPE : a.type};
    if (!one_in(g, 3)) b.dims[b.rank++] = groups;
    b.dims[b.rank++] = a.dims[1];
    b.dims[b.rank++] = some_extent(g, 60);
    operand(g, a);
    operand(g, matrix_shaped(g, b));
    operand(g, new_input(g, (value){.type = some_index_type(g), .rank = 1, .dims = {plus(g, groups, 1)}}));
}

static value indices_for(generator *g, value shape, int axis) {
    bool is_one_line = one_in(g, 2);
    for (int other = 0; other < shape.rank; other++)
        if (other != axis && (is_one_line || one_in(g, 4))) shape.dims[other] = number(g, 1);
    shape.type = some_index_type(g);
    return value_shaped(g, shape);
}

static void propose_gather(generator *g) {
    value x;
    int axis = operand_and_axis(g, &x);
    if (!one_in(g, 4)) x.dims[axis] = some_extent(g, 40);
    argument(g, "%s, axis=%d", indices_for(g, x, axis).name, axis);
}

static void propose_scatter(generator *g) {
    value x;
    int axis = operand_and_axis(g, &x);
    if (!one_in(g, 4)) x.dims[axis] = some_extent(g, 40);
    operand(g, indices_for(g, x, axis));
    if (one_in(g, 8)) x.type = FW_NO_TYPE;
    argument(g, "%s, axis=%d", value_shaped(g, x).name, axis);
    maybe_attribute(g, "mode", "add");
}

static void propose_segment_reduce(generator *g) {
    operand(g, some_value(g, 1));
    extent boundaries = some_extent(g, 12);
    operand(g, new_input(g, (value){.type = some_index_type(g), .rank = 1, .dims = {boundaries}}));
    maybe_attribute(g, "mode", "mean|min|max");
}

static void propose_scan(generator *g) {
    value x;
    argument(g, "axis=%d", operand_and_axis(g, &x));
    maybe_attribute(g, "mode", "sum|prod|min|max");
    maybe_attribute(g, "exclusive", "true|false");
    maybe_attribute(g, "reverse", "true|false");
}

static void propose_top_k(generator *g) {
    value x;
    int axis = operand_and_axis(g, &x);
    int64_t length = x.dims[axis].value;
    extent k = length <= 300 && one_in(g, 5) ? x.dims[axis]
                                             : number(g, between(g, 1, fw_lesser(length, one_in(g, 4) ? 70 : 8)));
    argument(g, "k=%s, axis=%d", k.text, axis);
    maybe_attribute(g, "largest", "true|false");
    g->statement.result_count = (size_t)between(g, 1, 2);
}

proposal primitive_proposal(fw_op op) {
    static const proposal proposals[FW_OP_COUNT] = {
        [FW_OP_CONSTANT] = propose_constant,
        [FW_OP_IOTA] = propose_iota,
        [FW_OP_SIZE_VALUE] = propose_size_value,
        [FW_OP_RANDOM_BITS] = propose_random_bits,
        [FW_OP_RESHAPE] = propose_reshape,
        [FW_OP_TRANSPOSE] = propose_transpose,
        [FW_OP_SLICE] = propose_slice,
        [FW_OP_REVERSE] = propose_reverse,
        [FW_OP_BROADCAST] = propose_broadcast,
        [FW_OP_PAD] = propose_pad,
        [FW_OP_CONCAT] = propose_concat,
        [FW_OP_MATMUL] = propose_matmul,
        [FW_OP_GROUPED_MATMUL] = propose_grouped_matmul,
        [FW_OP_CONVOLUTION] = propose_convolution,
        [FW_OP_CONVOLUTION_BACKWARD_DATA] = propose_convolution,
        [FW_OP_CONVOLUTION_BACKWARD_WEIGHT] = propose_convolution,
        [FW_OP_GATHER] = propose_gather,
        [FW_OP_SCATTER] = propose_scatter,
        [FW_OP_SEGMENT_REDUCE] = propose_segment_reduce,
        [FW_OP_SCAN] = propose_scan,
        [FW_OP_TOP_K] = propose_top_k,
    };
    if (fw_op_has(op, FW_POINTWISE)) return propose_pointwise;
    return fw_op_has(op, FW_REDUCTION) ? propose_reduction : proposals[op];
}
