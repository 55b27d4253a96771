/* Everything here rests on one rule of indexing: an index out of range gathers zero and scatters nothing. */
#include "passes/decompose/attention_sequences.h"

static fw_tensor clamped(fw_graph *graph, fw_tensor x, fw_tensor most) {
    return fw_min(graph, fw_max(graph, fw_converted(graph, x, FW_I64), fw_integer(graph, 0)), most);
}

static fw_tensor along_batch(const fw_score_space *space, fw_tensor x) {
    return fw_reshaped(space->work->graph, x, fw_with_unit_axes(space->type, ~(1U << FW_BATCH_AXIS)));
}

static fw_sequences find_sequences(const fw_score_space *space, fw_tensor x, fw_tensor offsets, fw_tensor lengths,
                                   fw_dim longest) {
    fw_graph *graph = space->work->graph;
    if (!offsets.id && !lengths.id) return (fw_sequences){0};
    fw_tensor positions = fw_positions_along(graph, FW_ATTENTION_RANK, FW_ROW_AXIS, longest);
    fw_tensor rows = positions;
    fw_tensor room = fw_size_tensor(graph, longest);
    if (offsets.id) {
        fw_dim count = space->type.dims[FW_BATCH_AXIS];
        offsets = clamped(graph, offsets, fw_size_tensor(graph, type_of(space->work, x).dims[FW_ROW_AXIS]));
        offsets = fw_apply(graph, FW_OP_SCAN, FW_TENSORS(offsets), FW_ATTRS(fw_text_attr("mode", "max")));
        fw_tensor starts = along_batch(space, fw_sliced(graph, offsets, 0, 0, count));
        fw_tensor ends = along_batch(space, fw_sliced(graph, offsets, 0, 1, fw_dim_add(graph, count, 1)));
        room = fw_min(graph, fw_sub(graph, ends, starts), room);
        rows = fw_add(graph, starts, positions);
    }
    lengths = fw_converted(graph, lengths.id ? clamped(graph, along_batch(space, lengths), room) : room, FW_I32);
    return (fw_sequences){lengths, fw_select(graph, fw_lt(graph, positions, lengths), rows, fw_integer(graph, -1))};
}

fw_sequences fw_query_sequences(const fw_score_space *space) {
    const fw_decomposition *work = space->work;
    return find_sequences(space, operand(work, "q"), operand(work, "q_offsets"), operand(work, "q_lengths"),
                          space->type.dims[FW_ROW_AXIS]);
}

fw_sequences fw_key_sequences(const fw_score_space *space) {
    const fw_decomposition *work = space->work;
    return find_sequences(space, operand(work, "k"), operand(work, "kv_offsets"), operand(work, "kv_lengths"),
                          space->type.dims[FW_KEY_AXIS]);
}

static fw_tensor reordered(fw_graph *graph, fw_tensor x, fw_dims order) {
    return fw_apply(graph, FW_OP_TRANSPOSE, FW_TENSORS(x), FW_ATTRS(fw_ints_attr("order", order)));
}

/* Each sequence's pages, end to end. */
static fw_tensor joined_pages(const fw_score_space *space, fw_tensor pool, fw_tensor pages) {
    enum { SEQUENCES, PAGES, HEADS, ROWS, FEATURES };
    fw_graph *graph = space->work->graph;
    fw_type joined = type_of(space->work, pool);
    joined.dims[FW_BATCH_AXIS] = space->type.dims[FW_BATCH_AXIS];
    joined.dims[FW_ROW_AXIS] = space->type.dims[FW_KEY_AXIS];
    fw_tensor taken = fw_apply(graph, FW_OP_TAKE, FW_TENSORS(pool, pages), FW_NO_ATTRS);
    return fw_reshaped(graph, reordered(graph, taken, FW_DIMS(SEQUENCES, HEADS, PAGES, ROWS, FEATURES)), joined);
}

fw_tensor fw_unpacked(const fw_score_space *space, fw_sequences sequences, const char *name) {
    const fw_decomposition *work = space->work;
    fw_tensor x = operand(work, name);
    fw_tensor pages = *name == 'q' ? FW_NO_TENSOR : fw_pages_of(work->graph, work->node, name);
    if (pages.id) x = joined_pages(space, x, pages);
    return sequences.rows.id ? fw_gathered(work->graph, x, sequences.rows, FW_ROW_AXIS) : x;
}

/* [B,H,S,D] as [1,H,B*S,D]. */
static fw_tensor end_to_end(const fw_decomposition *work, fw_tensor x) {
    fw_type type = type_of(work, x);
    type.dims[FW_ROW_AXIS] = fw_dim_mul(work->graph, type.dims[FW_BATCH_AXIS], type.dims[FW_ROW_AXIS]);
    type.dims[FW_BATCH_AXIS] = 1;
    x = reordered(work->graph, x, FW_DIMS(FW_HEAD_AXIS, FW_BATCH_AXIS, FW_ROW_AXIS, FW_FEATURE_AXIS));
    return fw_reshaped(work->graph, x, type);
}

fw_tensor fw_placed_as_queries(const fw_score_space *space, fw_sequences queries, fw_tensor result, double filler) {
    const fw_decomposition *work = space->work;
    fw_graph *graph = work->graph;
    if (!queries.rows.id) return result;
    if (!operand(work, "q_offsets").id)
        return fw_select(graph, fw_ge(graph, queries.rows, fw_integer(graph, 0)), result, fw_real(graph, filler));
    fw_type packed = type_of(work, operand(work, "q"));
    packed.dims[FW_FEATURE_AXIS] = type_of(work, result).dims[FW_FEATURE_AXIS];
    fw_tensor blank =
        fw_broadcasted(graph, fw_as(graph, fw_cast(graph, fw_real(graph, filler)), work->working), packed);
    fw_tensor rows = end_to_end(work, queries.rows);
    return fw_apply(graph, FW_OP_SCATTER, FW_TENSORS(blank, rows, end_to_end(work, result)),
                    FW_ATTRS(fw_int_attr("axis", FW_ROW_AXIS)));
}
