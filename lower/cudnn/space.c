#include "lower/cudnn/space.h"

#include <assert.h>
#include <string.h>

void fw_cudnn_insert_axis(fw_cudnn_space *space, int position, fw_dim dim) {
    fw_cudnn_axis *axes = space->axes;
    memmove(&axes[position + 1], &axes[position], (size_t)(space->rank++ - position) * sizeof *axes);
    axes[position] = (fw_cudnn_axis){dim, FW_NEW(space->fusion->arena, fw_dim, space->accesses.count)};
}

static void remove_axis(fw_cudnn_space *space, int position) {
    memmove(&space->axes[position], &space->axes[position + 1],
            (size_t)(--space->rank - position) * sizeof *space->axes);
}

fw_cudnn_space fw_cudnn_gather_space(const fw_cudnn_fusion *fusion, fw_cudnn_accesses operands) {
    fw_cudnn_space space = {fusion, fusion->body->sizes, operands, operands.count};
    const fw_cudnn_accesses swept = fw_cudnn_accesses_of(fusion);
    FW_EACH (access, swept) FW_PUSH(fusion->arena, space.accesses, *access);
    const fw_type *whole = fw_type_of(fusion->body, fw_cudnn_space_of(fusion));
    for (space.rank = 0; space.rank < whole->rank; space.rank++) {
        fw_dim *strides = FW_NEW(fusion->arena, fw_dim, space.accesses.count);
        for (size_t i = 0; i < space.accesses.count; i++) {
            const fw_cudnn_access *access = &space.accesses.items[i];
            const fw_type *type = &fw_cudnn_traced(fusion, access->tensor)->type;
            assert(type->rank <= whole->rank && "a tensor broadcasts to the space");
            int own = space.rank - (whole->rank - type->rank);
            if (own >= 0 && type->dims[own] != 1) strides[i] = access->view->strides[own];
        }
        space.axes[space.rank] = (fw_cudnn_axis){whole->dims[space.rank], strides};
    }
    return space;
}

void fw_cudnn_swap_axes(fw_cudnn_space *space, int outer) {
    fw_cudnn_axis held = space->axes[outer];
    space->axes[outer] = space->axes[outer + 1];
    space->axes[outer + 1] = held;
}

void fw_cudnn_merge_axes(fw_cudnn_space *space, int outer, int64_t longest) {
    assert(outer >= 0 && outer < FW_MAX_RANK);
    fw_cudnn_axis *inner = &space->axes[outer + 1];
    for (size_t i = 0; i < space->accesses.count; i++)
        if (space->axes[outer].strides[i] != fw_size_mul(space->sizes, inner->strides[i], inner->dim)) return;
    fw_dim merged = fw_size_mul(space->sizes, space->axes[outer].dim, inner->dim);
    if (merged == FW_NO_SIZE || fw_size_most(space->sizes, merged) > longest) return;
    inner->dim = merged;
    remove_axis(space, outer);
}

void fw_cudnn_merge_outer_axes(fw_cudnn_space *space, int64_t longest) {
    for (int outer = space->rank - 3; outer >= 0; outer--) fw_cudnn_merge_axes(space, outer, longest);
}

void fw_cudnn_drop_unit_axes(fw_cudnn_space *space, int kept_at_end) {
    assert(space->rank >= 0 && space->rank <= FW_MAX_RANK);
    for (int i = space->rank - 1 - kept_at_end; i >= 0; i--)
        if (space->axes[i].dim == 1) remove_axis(space, i);
}

const fw_cudnn_access *fw_cudnn_find_scattered(const fw_cudnn_space *space, int axis) {
    const fw_dim *strides = space->axes[axis].strides;
    for (size_t i = space->first_swept; i < space->accesses.count; i++)
        if (strides[i] != 0 && strides[i] != 1) return &space->accesses.items[i];
    return NULL;
}

fw_status fw_cudnn_settle_space(fw_cudnn_space *space, int limited_axes) {
    const fw_cudnn_fusion *fusion = space->fusion;
    fw_cudnn_expect(fusion, space->rank <= FW_CUDNN_SPACE_RANK,
                    "cuDNN takes three axes, and these strides and broadcasts need %d", space->rank);
    while (space->rank < FW_CUDNN_SPACE_RANK) fw_cudnn_insert_axis(space, 0, 1);
    fusion->graph->rank = FW_CUDNN_SPACE_RANK;
    for (int i = 0; i < FW_CUDNN_SPACE_RANK; i++) {
        fw_dim dim = fusion->graph->dims[i] = space->axes[i].dim;
        if (i < limited_axes && fw_size_most(space->sizes, dim) > FW_CUDNN_GRID_LIMIT)
            fw_cudnn_expect(fusion, false, "cuDNN may not launch over an axis longer than %d, and one is %s",
                            FW_CUDNN_GRID_LIMIT, fw_size_text(fusion->arena, space->sizes, dim));
    }
    return fw_cudnn_check_expectations(fusion);
}

/* cuDNN's guide promises rows, columns and everything. */
static bool is_promised_reduction(const fw_cudnn_graph *graph, const fw_dim *dims) {
    bool keeps_batch = dims[FW_CUDNN_BATCH] == graph->dims[FW_CUDNN_BATCH], drops_batch = dims[FW_CUDNN_BATCH] == 1;
    if (fw_cudnn_same_dims(graph, dims, graph->dims)) return false;
    if (dims[FW_CUDNN_ROWS] != 1) return keeps_batch && dims[FW_CUDNN_COLUMNS] == 1;
    if (dims[FW_CUDNN_COLUMNS] == 1) return drops_batch || graph->dims[FW_CUDNN_ROWS] == 1;
    return graph->engine == FW_CUDNN_PRODUCT_ENGINE ? keeps_batch : drops_batch;
}

static fw_status lay_out(const fw_cudnn_space *space, size_t position) {
    const fw_cudnn_fusion *fusion = space->fusion;
    const fw_cudnn_graph *graph = fusion->graph;
    const fw_cudnn_access *access = &space->accesses.items[position];
    fw_cudnn_layout *layout = &access->view->layout;
    for (int i = FW_CUDNN_COLUMNS; i >= 0; i--) {
        fw_dim stride = space->axes[i].strides[position];
        fw_dim packed =
            i == FW_CUDNN_COLUMNS ? 1 : fw_size_mul(space->sizes, layout->dims[i + 1], layout->strides[i + 1]);
        layout->dims[i] = stride == 0 ? 1 : space->axes[i].dim;
        layout->strides[i] = stride == 0 ? packed : stride;
    }
    fw_node node = fw_cudnn_node_at(fusion, access->tensor);
    if (graph->engine == FW_CUDNN_PRODUCT_ENGINE && fw_cudnn_traced(fusion, access->tensor)->origin == FW_CUDNN_INDEX &&
        (layout->dims[FW_CUDNN_BATCH] != 1 || layout->dims[FW_CUDNN_ROWS] != 1))
        return fw_cudnn_refuse(fusion, node, "after a product, cuDNN reliably counts only columns");
    if (fw_cudnn_traced(fusion, access->tensor)->is_reduced && !is_promised_reduction(graph, layout->dims))
        return fw_cudnn_refuse(fusion, node, "cuDNN reduces rows, columns or everything, not %s to %s",
                               fw_size_list_text(fusion->arena, space->sizes, graph->dims, FW_CUDNN_SPACE_RANK),
                               fw_size_list_text(fusion->arena, space->sizes, layout->dims, FW_CUDNN_SPACE_RANK));
    fw_cudnn_layout packed = fw_cudnn_packed(graph, layout->dims);
    if (fw_cudnn_same_dims(graph, layout->dims, graph->dims) || !memcmp(layout, &packed, sizeof packed)) return FW_OK;
    return fw_cudnn_refuse(fusion, node,
                           "cuDNN is given only packed tensors to broadcast or reduce into, and %s is not",
                           fw_cudnn_label(fusion, access->view->source));
}

fw_status fw_cudnn_lay_out_sweep(const fw_cudnn_space *space) {
    for (size_t i = space->first_swept; i < space->accesses.count; i++) FW_TRY(lay_out(space, i));
    return fw_cudnn_check_indices(space->fusion);
}
