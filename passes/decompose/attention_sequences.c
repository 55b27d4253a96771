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
    return (fw_sequences){lengths, fw_select(graph, fw_lt(graph, positions, lengths), rows, fw_integer(graph, -1)),
                          offsets.id, type_of(space->work, x).dims[FW_ROW_AXIS]};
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

fw_tensor fw_joined_pages(const fw_score_space *space, const char *name) {
    enum { SEQUENCES, PAGES, HEADS, ROWS, FEATURES };
    fw_graph *graph = space->work->graph;
    fw_tensor pool = operand(space->work, name);
    fw_tensor pages = fw_pages_of(graph, space->work->node, name);
    if (!pages.id) return pool;
    fw_type joined = type_of(space->work, pool);
    joined.dims[FW_BATCH_AXIS] = space->type.dims[FW_BATCH_AXIS];
    joined.dims[FW_ROW_AXIS] = space->type.dims[FW_KEY_AXIS];
    fw_tensor taken = fw_apply(graph, FW_OP_TAKE, FW_TENSORS(pool, pages), FW_NO_ATTRS);
    return fw_reshaped(graph, reordered(graph, taken, FW_DIMS(SEQUENCES, HEADS, PAGES, ROWS, FEATURES)), joined);
}

static fw_tensor filled(const fw_decomposition *work, double value, fw_type shape) {
    fw_graph *graph = work->graph;
    return fw_broadcasted(graph, fw_as(graph, fw_cast(graph, fw_real(graph, value)), work->working), shape);
}

fw_tensor fw_summed_into_pages(const fw_score_space *space, const char *name, fw_tensor joined) {
    enum { SEQUENCES, HEADS, PAGES, ROWS, FEATURES };
    const fw_decomposition *work = space->work;
    fw_graph *graph = work->graph;
    fw_tensor pages = fw_pages_of(graph, work->node, name);
    if (!pages.id) return joined;
    const fw_type pool = type_of(work, operand(work, name));
    const fw_type table = type_of(work, pages);
    fw_type uses = pool;
    uses.dims[FW_BATCH_AXIS] = fw_count_along(graph, table, ~0U);
    const fw_type split = fw_with_split_axis(type_of(work, joined), FW_ROW_AXIS, table.dims[1], pool.dims[FW_ROW_AXIS]);
    fw_tensor updates =
        reordered(graph, fw_reshaped(graph, joined, split), FW_DIMS(SEQUENCES, PAGES, HEADS, ROWS, FEATURES));
    updates = fw_reshaped(graph, updates, uses);
    pages = fw_reshaped(graph, pages, fw_with_unit_axes(uses, ~(1U << FW_BATCH_AXIS)));
    return fw_apply(graph, FW_OP_SCATTER, FW_TENSORS(filled(work, 0, pool), pages, updates),
                    FW_ATTRS(fw_text_attr("mode", "add")));
}

fw_tensor fw_unpacked(const fw_score_space *space, fw_sequences sequences, fw_tensor x) {
    return sequences.rows.id ? fw_gathered(space->work->graph, x, sequences.rows, FW_ROW_AXIS) : x;
}

/* [B,H,S,D] as [1,H,B*S,D]. */
static fw_tensor end_to_end(const fw_decomposition *work, fw_tensor x) {
    fw_type type = type_of(work, x);
    type.dims[FW_ROW_AXIS] = fw_dim_mul(work->graph, type.dims[FW_BATCH_AXIS], type.dims[FW_ROW_AXIS]);
    type.dims[FW_BATCH_AXIS] = 1;
    x = reordered(work->graph, x, FW_DIMS(FW_HEAD_AXIS, FW_BATCH_AXIS, FW_ROW_AXIS, FW_FEATURE_AXIS));
    return fw_reshaped(work->graph, x, type);
}

fw_tensor fw_repacked(const fw_score_space *space, fw_sequences sequences, fw_tensor result, double filler) {
    const fw_decomposition *work = space->work;
    fw_graph *graph = work->graph;
    if (!sequences.rows.id) return result;
    if (!sequences.is_packed)
        return fw_select(graph, fw_ge(graph, sequences.rows, fw_integer(graph, 0)), result, fw_real(graph, filler));
    fw_type packed = type_of(work, result);
    packed.dims[FW_BATCH_AXIS] = 1;
    packed.dims[FW_ROW_AXIS] = sequences.packed_rows;
    fw_tensor blank = filled(work, filler, packed);
    fw_tensor rows = end_to_end(work, sequences.rows);
    return fw_apply(graph, FW_OP_SCATTER, FW_TENSORS(blank, rows, end_to_end(work, result)),
                    FW_ATTRS(fw_int_attr("axis", FW_ROW_AXIS)));
}
