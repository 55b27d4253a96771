/* A proposal for each composite. */
#include "base/integer.h"
#include "ir/op.h"
#include "tests/random/generator.h"

#include <inttypes.h>
#include <string.h>

static bool has_operand(const generator *g, const char *name) {
    return fw_find_port(fw_op_info_of(g->op)->operands, name) >= 0;
}
static bool has_attribute(const generator *g, const char *name) {
    return fw_find_attr(fw_op_info_of(g->op), name) >= 0;
}

static void named_operand(generator *g, const char *name, value shape, fw_dtype type) {
    shape.type = type;
    if (has_operand(g, name)) argument(g, "%s=%s", name, new_input(g, shape).name);
}

static void maybe_scalar(generator *g, const char *name, const char *literals) {
    if (one_in(g, 4))
        named_operand(g, name, (value){0}, FW_F32);
    else if (has_operand(g, name))
        maybe_attribute(g, name, literals);
}

static void some_results(generator *g, size_t most) {
    fw_arity arity = fw_arity_of(fw_op_info_of(g->op)->results);
    g->statement.result_count =
        (size_t)between(g, (int64_t)arity.required, (int64_t)(most < arity.named ? most : arity.named));
}

static void propose_softmax(generator *g) {
    value x = some_floats(g, 1);
    operand(g, x);
    if (has_operand(g, "dy")) operand(g, value_shaped(g, x));
    if (one_in(g, 3)) argument(g, "axis=%" PRId64, below(g, x.rank));
}

static value with_unit_axes(generator *g, value shape, unsigned axes) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes >> axis & 1) shape.dims[axis] = number(g, 1);
    return shape;
}

/* Gives the attributes that say what is normalized, and the shapes of the statistics and of `scale`. */
static void choose_norm_kind(generator *g, value x, value *statistic, value *parameter) {
    if (has_attribute(g, "axes")) {
        unsigned axes = 0;
        argument(g, "axes=%s", some_axes(g, x.rank, &axes));
        *statistic = with_unit_axes(g, x, axes);
        *parameter = one_in(g, 4) ? narrowed(g, x) : with_unit_axes(g, x, ~axes);
        return;
    }
    bool is_by_sample = g->op == FW_OP_INSTANCE_NORM || g->op == FW_OP_INSTANCE_NORM_BACKWARD;
    *statistic = with_unit_axes(g, x, is_by_sample ? ~3U : ~2U);
    *parameter = one_in(g, 2) ? with_unit_axes(g, x, ~2U) : (value){.rank = 1, .dims = {x.dims[1]}};
    if (!has_attribute(g, "groups")) return;
    int64_t groups = fw_gcd(between(g, 1, 12), x.dims[1].value);
    argument(g, "groups=%" PRId64, groups);
    *statistic = (value){.rank = 2, .dims = {x.dims[0], number(g, groups)}};
}

static void propose_running_statistics(generator *g, value shape) {
    bool has_them = has_operand(g, "running_mean") && one_in(g, 2);
    if (has_them) {
        named_operand(g, "running_mean", shape, FW_F32);
        named_operand(g, "running_var", shape, FW_F32);
        maybe_scalar(g, "momentum", "0.25");
    }
    size_t all = fw_arity_of(fw_op_info_of(g->op)->results).named;
    some_results(g, has_operand(g, "running_mean") && !has_them ? all - 2 : all);
}

static void propose_norm(generator *g) {
    value x = some_floats(g, has_attribute(g, "axes") ? 1 : 2);
    if (has_operand(g, "dy")) operand(g, value_shaped(g, x));
    operand(g, x);
    value statistic;
    value parameter;
    choose_norm_kind(g, x, &statistic, &parameter);
    bool takes_variance = has_operand(g, "variance") && one_in(g, 2);
    named_operand(g, "mean", statistic, FW_F32);
    named_operand(g, takes_variance ? "variance" : "inv_std", statistic, FW_F32);
    if (!one_in(g, 4)) named_operand(g, "scale", parameter, one_in(g, 2) ? x.type : FW_F32);
    if (one_in(g, 2)) named_operand(g, "bias", parameter, x.type);
    if (takes_variance || !has_operand(g, "inv_std")) maybe_scalar(g, "epsilon", "1e-6|0.1");
    if (has_attribute(g, "training")) maybe_attribute(g, "training", "true|false");
    propose_running_statistics(g, parameter);
}

static void propose_bn_finalize(generator *g) {
    value sum = some_floats(g, 1);
    operand(g, sum);
    named_operand(g, "square_sum", sum, FW_F32);
    argument(g, "count=%s", one_of(g, "8|100"));
    if (one_in(g, 2)) named_operand(g, "scale", sum, FW_F32);
    if (one_in(g, 2)) named_operand(g, "bias", sum, FW_F32);
    maybe_scalar(g, "epsilon", "0.1");
    propose_running_statistics(g, sum);
}

static void list_attribute(generator *g, const char *name, int count, const char *words) {
    value list = {.rank = count};
    for (int i = 0; i < count; i++) list.dims[i].text = one_of(g, words);
    argument(g, "%s=%s", name, dims_text(g, &list));
}

/* Gives a tensor, and says on how many of its last axes the op works. */
static int operand_and_last_axes(generator *g, value x) {
    operand(g, x);
    return (int)between(g, 1, fw_lesser(x.rank, one_in(g, 6) ? 3 : 2));
}

static void propose_pool(generator *g) {
    int count = operand_and_last_axes(g, some_value(g, 1));
    list_attribute(g, "window", count, "1|2|2|3|3|5");
    if (one_in(g, 2)) list_attribute(g, "stride", count, "1|2|3");
    if (one_in(g, 2)) list_attribute(g, "padding", count, "0|1|2");
    if (one_in(g, 5)) list_attribute(g, "padding_after", count, "0|1|2");
    if (one_in(g, 5)) list_attribute(g, "dilation", count, "1|2");
    if (g->op == FW_OP_AVG_POOL) maybe_attribute(g, "include_padding", "false");
    some_results(g, MAX_RESULTS);
}

static void propose_resample(generator *g) {
    value size = {.rank = operand_and_last_axes(g, some_value(g, 1))};
    for (int axis = 0; axis < size.rank; axis++) size.dims[axis] = some_extent(g, 24);
    argument(g, "size=%s", dims_text(g, &size));
    maybe_attribute(g, "mode", "nearest_exact|linear|linear_asymmetric|linear, align_corners=true");
}

static void propose_rope(generator *g) {
    value x = some_floats(g, 1);
    value table = x;
    extent width = table.dims[--table.rank];
    table = narrowed(g, table);
    int64_t parts = one_in(g, 3) ? 4 : 2;
    table.dims[table.rank++] =
        (extent){fw_format(g->arena, "(%s/%" PRId64 ")", width.text, parts), width.value / parts};
    operand(g, x);
    named_operand(g, "cos", table, one_in(g, 2) ? x.type : FW_F32);
    named_operand(g, "sin", table, FW_F32);
    maybe_attribute(g, "pairs", "adjacent");
    if (parts > 2) maybe_attribute(g, "start", "1|2");
}

static void propose_block_quantize(generator *g) {
    list_attribute(g, "block", operand_and_last_axes(g, some_floats(g, 1)), "1|4|16|32|128|5");
    maybe_attribute(g, "rounding", "nearest");
    write_result_type(g, 0, fw_dtype_from_name(one_of(g, "f8e4m3|f8e5m2|f4e2m1|i8|i4")));
    write_result_type(g, 1, fw_dtype_from_name(one_of(g, "f32|f16|bf16|f8e4m3|f8e8m0")));
    g->statement.result_count = 2;
}

static void propose_block_dequantize(generator *g) {
    value grid = some_value(g, 1);
    value block = {.rank = operand_and_last_axes(g, grid)};
    for (int i = 0; i < block.rank; i++) {
        block.dims[i] = number(g, INT64_C(1) << below(g, 6));
        extent *dim = &grid.dims[grid.rank - block.rank + i];
        *dim = divided_up(g, *dim, block.dims[i].value);
    }
    named_operand(g, "scale", grid, fw_dtype_from_name(one_of(g, "f32|f16|bf16|f8e4m3|f8e8m0")));
    if (one_in(g, 3)) named_operand(g, "zero_point", grid, grid.type);
    argument(g, "block=%s", dims_text(g, &block));
}

static void propose_random(generator *g) {
    value shape = propose_random_operands(g);
    if (one_in(g, 2))
        named_operand(g, "probability", narrowed(g, shape), FW_F32);
    else if (has_operand(g, "probability"))
        argument(g, "probability=0.3");
}

static void propose_take(generator *g) {
    value x = some_value(g, 1);
    value indices = {.type = some_index_type(g)};
    for (int64_t rank = below(g, 3); indices.rank < rank;) indices.dims[indices.rank++] = some_extent(g, 12);
    argument(g, "%s, %s", x.name, new_input(g, indices).name);
    argument(g, "axis=%" PRId64, below(g, x.rank));
}

static void propose_segment_broadcast(generator *g) {
    value x = some_value(g, 1);
    operand(g, x);
    operand(g, new_input(g, (value){.type = some_index_type(g), .rank = 1, .dims = {plus(g, x.dims[0], 1)}}));
    argument(g, "rows=%s", some_extent(g, 100).text);
}

static void propose_clamp(generator *g) {
    value x = some_value(g, 0);
    operand(g, x);
    if (!one_in(g, 4)) argument(g, "min=%s", some_partner(g, x));
    if (!one_in(g, 4)) argument(g, "max=%s", some_partner(g, x));
}

static void propose_attention_options(generator *g, value scores) {
    const value each_sequence = {.rank = 1, .dims = {scores.dims[0]}};
    maybe_scalar(g, "scale", "0.25");
    maybe_attribute(g, "causal", "top_left|bottom_right");
    if (one_in(g, 4)) argument(g, "keys_before=%" PRId64, below(g, 20));
    if (one_in(g, 4)) named_operand(g, "bias", narrowed(g, scores), FW_F32);
    if (one_in(g, 4)) named_operand(g, "visible", narrowed(g, scores), FW_BOOL);
    if (one_in(g, 6)) named_operand(g, "sink", narrowed(g, with_unit_axes(g, scores, 1U << 3)), FW_F32);
    if (one_in(g, 6)) named_operand(g, "q_lengths", each_sequence, some_index_type(g));
    if (one_in(g, 4)) named_operand(g, "kv_lengths", each_sequence, some_index_type(g));
    if (one_in(g, 6)) argument(g, "dropout=0.25, seed=%" PRId64 ", offset=1", below(g, 100));
}

static void propose_saved_results(generator *g, value o, extent features) {
    o.dims[3] = features;
    const value lse = with_unit_axes(g, o, 1U << 3);
    operand(g, new_input(g, o));
    named_operand(g, "lse", lse, FW_F32);
    if (one_in(g, 3)) {
        named_operand(g, "delta", lse, FW_F32);
        return;
    }
    named_operand(g, "o", o, o.type);
    if (one_in(g, 4)) named_operand(g, "dlse", lse, FW_F32);
}

static void propose_attention(generator *g) {
    value q = {.type = (fw_dtype)between(g, FW_F32, FW_BF16), .rank = 4};
    int64_t shared_heads = between(g, 1, 2);
    q.dims[0] = some_extent(g, 2);
    q.dims[1] = number(g, shared_heads * between(g, 1, 2));
    q.dims[2] = some_extent(g, 40);
    q.dims[3] = some_extent(g, 32);
    value memory = q;
    memory.dims[1] = number(g, shared_heads);
    memory.dims[2] = some_extent(g, 70);
    operand(g, new_input(g, q));
    operand(g, new_input(g, memory));
    if (one_in(g, 3)) memory.dims[3] = some_extent(g, 32);
    operand(g, new_input(g, memory));
    bool is_backward = g->op == FW_OP_ATTENTION_BACKWARD;
    if (is_backward) propose_saved_results(g, q, memory.dims[3]);
    value scores = q;
    scores.dims[3] = memory.dims[2];
    if (one_in(g, 6)) { /* the batch items are the pages */
        named_operand(g, "pages", (value){.rank = 2, .dims = {q.dims[0], number(g, 1)}}, some_index_type(g));
    } else if (is_number(q.dims[0]) && q.dims[0].value == 1 && one_in(g, 2)) {
        scores.dims[0] = number(g, between(g, 1, 3));
        const value offsets = {.rank = 1, .dims = {plus(g, scores.dims[0], 1)}};
        named_operand(g, "q_offsets", offsets, some_index_type(g));
        named_operand(g, "kv_offsets", offsets, some_index_type(g));
    }
    propose_attention_options(g, scores);
    g->regions =
        one_of(g, "||| score(s, batch, head, row, col) { d = sub(col, row) b = mul(d, 0.1) t = add(s, b) yield t }|"
                  " mask(batch, head, row, col) { d = sub(row, col) m = lt(d, 5) yield m }");
    if (is_backward && strstr(g->regions, "score("))
        g->regions = fw_format(g->arena, "%s score_gradient(ds, s, batch, head, row, col) { yield ds }", g->regions);
    some_results(g, MAX_RESULTS);
}

proposal composite_proposal(fw_op op) {
    switch (op) {
    case FW_OP_SOFTMAX:
    case FW_OP_LOG_SOFTMAX:
    case FW_OP_SOFTMAX_BACKWARD:
    case FW_OP_LOG_SOFTMAX_BACKWARD: return propose_softmax;
    case FW_OP_LAYER_NORM:
    case FW_OP_LAYER_NORM_BACKWARD:
    case FW_OP_RMS_NORM:
    case FW_OP_RMS_NORM_BACKWARD:
    case FW_OP_GROUP_NORM:
    case FW_OP_GROUP_NORM_BACKWARD:
    case FW_OP_INSTANCE_NORM:
    case FW_OP_INSTANCE_NORM_BACKWARD:
    case FW_OP_BATCH_NORM:
    case FW_OP_BATCH_NORM_BACKWARD:
    case FW_OP_BATCH_NORM_INFERENCE:
    case FW_OP_GENSTATS:
    case FW_OP_DBN_WEIGHT: return propose_norm;
    case FW_OP_BN_FINALIZE: return propose_bn_finalize;
    case FW_OP_MAX_POOL:
    case FW_OP_AVG_POOL: return propose_pool;
    case FW_OP_RESAMPLE: return propose_resample;
    case FW_OP_ROPE:
    case FW_OP_ROPE_BACKWARD: return propose_rope;
    case FW_OP_BLOCK_QUANTIZE: return propose_block_quantize;
    case FW_OP_BLOCK_DEQUANTIZE: return propose_block_dequantize;
    case FW_OP_RANDOM_UNIFORM:
    case FW_OP_RANDOM_NORMAL:
    case FW_OP_RANDOM_BERNOULLI: return propose_random;
    case FW_OP_TAKE: return propose_take;
    case FW_OP_SEGMENT_BROADCAST: return propose_segment_broadcast;
    case FW_OP_CLAMP: return propose_clamp;
    case FW_OP_ATTENTION:
    case FW_OP_ATTENTION_BACKWARD: return propose_attention;
    default: return NULL;
    }
}
