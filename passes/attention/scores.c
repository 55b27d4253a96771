#include "passes/attention/scores.h"

#include <math.h>

fw_score_space fw_score_space_of(fw_decomposition *work) {
    fw_score_space space = {work, fw_scores_type(work->graph, work->node)};
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
        space.coordinates[axis] = fw_positions_along(work->graph, FW_ATTENTION_RANK, axis, space.type.dims[axis]);
    return space;
}

/* Empty if the node has no such region. */
static fw_tensor inline_region(fw_decomposition *work, const char *name, fw_tensors parameters) {
    if (fw_node_attr(work->graph, work->node, name).kind != FW_ATTR_REGION) return FW_NO_TENSOR;
    fw_tensors yielded = fw_inline_region(work->graph, work->node, name, parameters);
    return yielded.count ? yielded.items[0] : FW_NO_TENSOR;
}

fw_tensor fw_score_scale(const fw_score_space *space) {
    fw_decomposition *work = space->work;
    fw_dim features = type_of(work, operand(work, "q")).dims[FW_FEATURE_AXIS];
    if (operand(work, "scale").id) return fw_scalar_operand(work, "scale", 1);
    if (fw_dim_is_number(features)) return fw_real(work->graph, 1 / sqrt((double)features));
    return working(work, fw_rsqrt(work->graph, fw_size_tensor(work->graph, features)));
}

fw_tensor fw_biased_scores(const fw_score_space *space, fw_tensor products) {
    return plus(space->work, times(space->work, products, fw_score_scale(space)), operand(space->work, "bias"));
}

/* A region's parameters are some tensors of the scores' type, and then the coordinates. Without the region, the first
 * of them passes through. */
static fw_tensor through_region(const fw_score_space *space, const char *name, fw_tensors scores) {
    fw_decomposition *work = space->work;
    if (fw_node_attr(work->graph, work->node, name).kind != FW_ATTR_REGION) return scores.items[0];
    fw_tensor parameters[2 + FW_ATTENTION_RANK];
    size_t count = 0;
    FW_EACH (tensor, scores) parameters[count++] = fw_converted(work->graph, *tensor, space->type.dtype);
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++) parameters[count++] = space->coordinates[axis];
    return fw_converted(work->graph, inline_region(work, name, (fw_tensors){parameters, count}), work->working);
}

fw_tensor fw_modified_scores(const fw_score_space *space, fw_tensor biased) {
    return through_region(space, "score", FW_TENSORS(biased));
}

fw_tensor fw_biased_gradients(const fw_score_space *space, fw_tensor gradients, fw_tensor biased) {
    return through_region(space, "score_gradient", FW_TENSORS(gradients, biased));
}

static fw_tensor both(fw_graph *graph, fw_tensor a, fw_tensor b) {
    return !a.id ? b : !b.id ? a : fw_logical_and(graph, a, b);
}

static fw_tensor at_full_rank(fw_decomposition *work, fw_tensor x) {
    fw_type given = type_of(work, x);
    fw_type shape = fw_with_unit_axes((fw_type){.rank = FW_ATTENTION_RANK}, ~0U);
    for (int axis = 0; axis < given.rank; axis++) shape.dims[shape.rank - given.rank + axis] = given.dims[axis];
    return fw_reshaped(work->graph, x, shape);
}

static int64_t block_along(const fw_decomposition *work, int axis) {
    fw_dims block = fw_node_ints(work->graph, work->node, "block");
    return block.count ? block.items[axis - FW_ROW_AXIS] : 1;
}

fw_tensor fw_visible_blocks(const fw_score_space *space) {
    fw_decomposition *work = space->work;
    fw_graph *graph = work->graph;
    fw_tensor list = operand(work, "blocks");
    fw_tensor visible = at_full_rank(work, operand(work, "visible"));
    if (!list.id) return visible;
    fw_type entries = type_of(work, list);
    fw_type map = entries;
    map.dims[FW_KEY_AXIS] = fw_dim_ceil_div(graph, space->type.dims[FW_KEY_AXIS], block_along(work, FW_KEY_AXIS));
    /* Words, since those are what a scatter can raise atomically. */
    fw_tensor none = fw_broadcasted(graph, fw_converted(graph, fw_integer(graph, 0), FW_I32), map);
    fw_tensor ones = fw_broadcasted(graph, fw_converted(graph, fw_integer(graph, 1), FW_I32), entries);
    fw_tensor counts = fw_apply(graph, FW_OP_SCATTER, FW_TENSORS(none, list, ones),
                                FW_ATTRS(fw_int_attr("axis", FW_KEY_AXIS), fw_text_attr("mode", "add")));
    return both(graph, visible, fw_ne(graph, counts, fw_integer(graph, 0)));
}

static fw_tensor spread_over_blocks(const fw_score_space *space, fw_tensor map) {
    fw_graph *graph = space->work->graph;
    for (int axis = FW_ROW_AXIS; axis <= FW_KEY_AXIS && map.id; axis++) {
        int64_t block = block_along(space->work, axis);
        if (block == 1 || type_of(space->work, map).dims[axis] == 1) continue;
        map = fw_gathered(graph, map, fw_trunc_div(graph, space->coordinates[axis], fw_integer(graph, block)), axis);
    }
    return map;
}

static fw_tensor within_intervals(const fw_score_space *space) {
    fw_graph *graph = space->work->graph;
    fw_tensor ends = operand(space->work, "intervals");
    fw_tensor key = space->coordinates[FW_KEY_AXIS];
    fw_tensor within = FW_NO_TENSOR;
    for (int64_t i = 0; i < type_of(space->work, ends).dims[FW_KEY_AXIS]; i += 2) {
        fw_tensor has_begun = fw_ge(graph, key, fw_sliced(graph, ends, FW_KEY_AXIS, i, i + 1));
        fw_tensor inside = both(graph, has_begun, fw_lt(graph, key, fw_sliced(graph, ends, FW_KEY_AXIS, i + 1, i + 2)));
        within = within.id ? fw_logical_or(graph, within, inside) : inside;
    }
    return within;
}

fw_tensor fw_unmasked_keys(const fw_score_space *space) {
    fw_decomposition *work = space->work;
    fw_tensor mask = spread_over_blocks(space, fw_visible_blocks(space));
    mask = both(work->graph, mask, within_intervals(space));
    mask = both(work->graph, mask, inline_region(work, "mask", (fw_tensors){space->coordinates, FW_ATTENTION_RANK}));
    return at_full_rank(work, mask);
}

static fw_tensor dropout_probability(fw_decomposition *work) {
    return fw_converted(work->graph, fw_scalar_operand(work, "dropout", 0), FW_F32);
}

fw_tensor fw_kept_weights(const fw_score_space *space) {
    enum { RUNS = FW_KEY_AXIS, COUNTERS, WORDS, HALVES, RANK };
    fw_decomposition *work = space->work;
    fw_graph *graph = work->graph;
    if (!operand(work, "dropout").id) return FW_NO_TENSOR;
    fw_type shape = space->type;
    fw_dim runs = fw_dim_ceil_div(graph, shape.dims[FW_KEY_AXIS], FW_DROPOUT_RUN);
    shape.rank = RANK;
    shape.dims[RUNS] = runs;
    shape.dims[COUNTERS] = shape.dims[WORDS] = 4;
    shape.dims[HALVES] = 1;
    fw_tensor words = fw_apply(graph, FW_OP_RANDOM_BITS, FW_TENSORS(operand(work, "seed"), operand(work, "offset")),
                               FW_ATTRS(shape_attr(&shape)));
    words = fw_apply(graph, FW_OP_TRANSPOSE, FW_TENSORS(words),
                     FW_ATTRS(fw_ints_attr("order", FW_DIMS(0, 1, 2, RUNS, WORDS, COUNTERS, HALVES))));
    fw_tensor shifts = fw_mul(graph, fw_positions_along(graph, RANK, HALVES, 2), fw_integer(graph, FW_DROPOUT_BITS));
    fw_tensor bits = fw_as(graph, fw_shift_right(graph, words, shifts), FW_I32);
    bits = fw_bitwise_and(graph, bits, fw_integer(graph, (1 << FW_DROPOUT_BITS) - 1));
    fw_tensor limit = fw_mul(graph, dropout_probability(work), fw_real(graph, 1 << FW_DROPOUT_BITS));
    limit = fw_converted(graph, fw_ceil(graph, limit), FW_I32);
    shape = space->type;
    shape.dims[FW_KEY_AXIS] = fw_dim_mul(graph, runs, FW_DROPOUT_RUN);
    return fw_sliced(graph, fw_reshaped(graph, fw_ge(graph, bits, limit), shape), FW_KEY_AXIS, 0,
                     space->type.dims[FW_KEY_AXIS]);
}

fw_tensor fw_dropout_factor(const fw_score_space *space) {
    fw_decomposition *work = space->work;
    fw_graph *graph = work->graph;
    if (!operand(work, "dropout").id) return FW_NO_TENSOR;
    fw_tensor kept = minus(work, fw_real(graph, 1), fw_converted(graph, dropout_probability(work), work->working));
    fw_tensor keeps_none = fw_le(graph, kept, fw_real(graph, 0));
    return fw_select(graph, keeps_none, fw_real(graph, 0), fw_reciprocal(graph, kept));
}
