/* Pointwise work and reductions with no anchor. The engine takes a batch of matrices with contiguous rows, or a batch
 * of images with their channels last, which is the only form in which it reduces. */
#include "lower/cudnn/space.h"

#include <string.h>

/* Shorter rows are joined where they can be. Longer ones are kept, since cuDNN spreads its work over both axes. */
enum { SHORT_ROW = 64 };
enum { SCATTERED_SLOWDOWN = 16 };

/* The first access that moves along every axis, if one does. */
static size_t find_leader(const fw_cudnn_space *space) {
    for (size_t i = 0; i < space->accesses.count; i++) {
        bool moves = true;
        for (int axis = 0; axis < space->rank; axis++) moves &= space->axes[axis].strides[i] != 0;
        if (moves) return i;
    }
    return 0;
}

static void sort_axes(fw_cudnn_space *space) {
    size_t leader = find_leader(space);
    for (int sorted = 1; sorted < space->rank; sorted++)
        for (int i = sorted - 1; i >= 0; i--) {
            fw_dim outer = space->axes[i].strides[leader], inner = space->axes[i + 1].strides[leader];
            if (fw_typical(space->sizes, outer) < fw_typical(space->sizes, inner)) fw_cudnn_swap_axes(space, i);
        }
}

/* Cuts an axis that is too long for a grid in two, if a number always divides it. */
static void split_long_axis(fw_cudnn_space *space, int position) {
    fw_dim dim = space->axes[position].dim;
    if (space->rank >= FW_CUDNN_SPACE_RANK || fw_size_most(space->sizes, dim) <= FW_CUDNN_GRID_LIMIT) return;
    int64_t divisor = fw_size_divisor(space->sizes, dim), inner = FW_CUDNN_GRID_LIMIT;
    while (divisor % inner) inner--;
    if (inner == 1) return;
    fw_cudnn_insert_axis(space, position, fw_size_div(space->sizes, dim, inner));
    space->axes[position + 1].dim = inner;
    for (size_t i = 0; i < space->accesses.count; i++)
        space->axes[position].strides[i] = fw_size_mul(space->sizes, space->axes[position + 1].strides[i], inner);
}

/* Returns whether the tensors share no contiguous axis, so that each row is one element. */
static bool fold(fw_cudnn_space *space) {
    fw_cudnn_drop_unit_axes(space, 0);
    sort_axes(space);
    bool is_scattered = space->rank > 0 && fw_cudnn_find_scattered(space, space->rank - 1);
    if (is_scattered) fw_cudnn_insert_axis(space, space->rank, 1);
    fw_cudnn_merge_outer_axes(space, FW_CUDNN_GRID_LIMIT);
    for (int i = space->rank - 1; i >= 0; i--) split_long_axis(space, i);
    if (space->rank < 2 || is_scattered) return is_scattered;
    bool is_short = fw_typical(space->sizes, space->axes[space->rank - 1].dim) < SHORT_ROW;
    if (is_short || space->rank > FW_CUDNN_SPACE_RANK) fw_cudnn_merge_axes(space, space->rank - 2, FW_CUDNN_GRID_LIMIT);
    return false;
}

/* Over matrices the engine gives wrong results for a repeated column. There it is trusted only with one row of several
 * elements for the rows of one matrix, and with one element for one row. Over images it is trusted with what cuDNN's
 * own samples use, a value for each channel or for all. */
static fw_status check_broadcast(const fw_cudnn_space *space, const fw_cudnn_access *access, bool *needs_images) {
    const fw_cudnn_fusion *fusion = space->fusion;
    const fw_dim *own = access->view->layout.dims, *all = fusion->graph->dims;
    fw_node node = fw_cudnn_node_at(fusion, access->view->source);
    const char *label = fw_cudnn_label(fusion, access->view->source);
    if (fw_cudnn_stored_type(fusion, access->tensor) == FW_U8)
        return fw_cudnn_refuse(fusion, node, "cuDNN's kernel to broadcast %s, which is u8, does not compile", label);
    if (own[FW_CUDNN_BATCH] != 1 || own[FW_CUDNN_ROWS] != 1)
        return fw_cudnn_refuse(fusion, node,
                               "without a product, cuDNN reliably broadcasts only a row, not %s as %s over %s", label,
                               fw_size_list_text(fusion->arena, space->sizes, own, FW_CUDNN_SPACE_RANK),
                               fw_size_list_text(fusion->arena, space->sizes, all, FW_CUDNN_SPACE_RANK));
    *needs_images |= all[FW_CUDNN_BATCH] != 1 ||
                     (all[FW_CUDNN_ROWS] != 1 && fw_size_least(space->sizes, own[FW_CUDNN_COLUMNS]) <= 1);
    return FW_OK;
}

static fw_cudnn_layout as_image(const fw_cudnn_graph *graph, const fw_dim *dims) {
    return fw_cudnn_packed(graph,
                           (const fw_dim[]){dims[FW_CUDNN_BATCH], dims[FW_CUDNN_COLUMNS], dims[FW_CUDNN_ROWS], 1});
}

static void turn_into_images(const fw_cudnn_space *space) {
    const fw_cudnn_fusion *fusion = space->fusion;
    fw_cudnn_graph *graph = fusion->graph;
    FW_EACH (access, space->accesses) {
        fw_cudnn_layout packed = fw_cudnn_packed(graph, access->view->layout.dims);
        fw_cudnn_expect(
            fusion, !memcmp(&access->view->layout, &packed, sizeof packed),
            "to reduce, broadcast or count here, cuDNN needs %s to be packed in the order of the other tensors",
            fw_cudnn_label(fusion, access->view->source));
    }
    fw_cudnn_expect(fusion, fw_size_least(space->sizes, graph->dims[FW_CUDNN_COLUMNS]) > 1,
                    "to reduce, broadcast or count here, cuDNN needs rows of at least two elements");
    fw_cudnn_make_image(graph);
    FW_EACH (access, space->accesses) access->view->layout = as_image(graph, access->view->layout.dims);
}

static bool is_whole(const fw_cudnn_fusion *fusion, const fw_cudnn_view *view) {
    return fw_cudnn_same_dims(fusion->graph, view->layout.dims, fusion->graph->dims);
}

/* With only one element to read, cuDNN has summed 16 copies for 10. */
static void expect_reductions_to_read_all(const fw_cudnn_fusion *fusion) {
    const fw_graph *body = fusion->body;
    bool *spans = FW_NEW(fusion->arena, bool, body->nodes.count);
    FW_EACH_NODE (node, body) {
        if (!fw_cudnn_computes(fusion, node)) continue;
        fw_tensors inputs = fw_node_inputs(body, node);
        FW_EACH (input, inputs) {
            const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, *input);
            spans[node.id] |= traced->origin == FW_CUDNN_MEMORY ? is_whole(fusion, &traced->read)
                                                                : spans[fw_tensor_producer(body, *input).id];
        }
        fw_cudnn_expect(fusion, spans[node.id] || fw_op_has(fw_node_op(body, node), FW_POINTWISE),
                        "cuDNN reduces only what follows from a tensor in memory that has every element");
    }
}

fw_status fw_cudnn_lower_map(fw_cudnn_fusion *fusion) {
    FW_TRY(fw_cudnn_check_sweep(fusion));
    fw_cudnn_space space = fw_cudnn_gather_space(fusion, (fw_cudnn_accesses){0});
    bool is_scattered = fold(&space), needs_images = false, reduces = false;
    FW_TRY(fw_cudnn_settle_space(&space, FW_CUDNN_SPACE_RANK));
    FW_TRY(fw_cudnn_lay_out_sweep(&space));
    FW_EACH (access, space.accesses) {
        const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, access->tensor);
        reduces |= traced->is_reduced;
        /* Over matrices it miscounts along the batch. */
        needs_images |= traced->origin == FW_CUDNN_INDEX && access->view->layout.dims[FW_CUDNN_BATCH] != 1;
        if (traced->origin == FW_CUDNN_MEMORY && !is_whole(fusion, access->view))
            FW_TRY(check_broadcast(&space, access, &needs_images));
    }
    expect_reductions_to_read_all(fusion);
    if (needs_images || reduces) turn_into_images(&space);
    fw_cudnn_write_sweep(fusion);
    fusion->lowering->slowdown = is_scattered ? SCATTERED_SLOWDOWN : 0;
    return fw_cudnn_end_call(fusion, reduces ? "reduction"
                                     : is_scattered
                                         ? "pointwise, the slow way for tensors that share no contiguous axis,"
                                         : "pointwise");
}
