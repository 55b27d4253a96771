#include "lower/cudnn/packed.h"

#include "base/integer.h"
#include "ir/product.h"

#include <assert.h>

fw_cudnn_folding fw_cudnn_as_images(const fw_type *type, int spatial_axes) {
    fw_cudnn_folding folding = {FW_FIRST_SPATIAL_AXIS + (int)fw_greater(spatial_axes, 2)};
    int first_spatial = type->rank - spatial_axes;
    for (int axis = 0; axis < type->rank; axis++)
        folding.to[axis] = axis >= first_spatial ? folding.rank - (type->rank - axis) : axis == first_spatial - 1;
    return folding;
}

static const fw_type *space_type(const fw_cudnn_fusion *fusion) {
    return fw_type_of(fusion->body, fw_cudnn_space_of(fusion));
}

/* Of a type that is aligned with the last of `rank` axes. */
static void fold_dims(fw_sizes *sizes, fw_cudnn_folding folding, int rank, const fw_type *type, fw_dim *dims) {
    for (int i = 0; i < folding.rank; i++) dims[i] = 1;
    for (int axis = 0; axis < type->rank; axis++) {
        fw_dim *folded = &dims[folding.to[rank - type->rank + axis]];
        *folded = fw_size_mul(sizes, *folded, type->dims[axis]);
    }
}

void fw_cudnn_fold_space(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding, const fw_type *type) {
    fusion->graph->rank = folding.rank;
    fold_dims(fusion->graph->sizes, folding, type->rank, type, fusion->graph->dims);
}

static bool is_packed(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding, const fw_type *type,
                      const fw_cudnn_view *view) {
    assert(type->rank >= 0 && type->rank <= FW_MAX_RANK);
    const int *to = &folding.to[space_type(fusion)->rank - type->rank];
    fw_dim stride = 1;
    for (int position = folding.rank - 1; position >= 0; position--)
        for (int axis = type->rank - 1; axis >= 0; axis--) {
            if (to[axis] != fw_cudnn_axis_at(fusion->graph, position) || type->dims[axis] == 1) continue;
            if (view->strides[axis] != stride) return false;
            stride = fw_size_mul(fusion->graph->sizes, stride, type->dims[axis]);
        }
    return true;
}

void fw_cudnn_choose_order(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding, const fw_tensor *tensors) {
    bool all_fit = fusion->graph->is_channels_last = true;
    for (; tensors->id; tensors++) {
        const fw_cudnn_view *view = fw_cudnn_view_of(fusion, *tensors);
        all_fit &= !view || is_packed(fusion, folding, fw_type_of(fusion->body, *tensors), view);
    }
    fusion->graph->is_channels_last = all_fit;
}

static fw_cudnn_layout lay_out(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding, const fw_type *type,
                               const fw_cudnn_view *view) {
    fw_cudnn_graph *graph = fusion->graph;
    fw_dim dims[FW_CUDNN_MAX_RANK];
    fold_dims(graph->sizes, folding, space_type(fusion)->rank, type, dims);
    fw_cudnn_expect(fusion, is_packed(fusion, folding, type, view), "cuDNN needs %s to be packed %s",
                    fw_cudnn_label(fusion, view->source),
                    graph->is_channels_last ? "with its channels last" : "in row-major order");
    fw_cudnn_expect_alignment(fusion, view);
    return fw_cudnn_packed(graph, dims);
}

fw_cudnn_value fw_cudnn_packed_tensor(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding, fw_tensor tensor) {
    const fw_cudnn_view *view = fw_cudnn_expect_view(fusion, tensor);
    if (!view) return (fw_cudnn_value){0};
    fw_cudnn_layout layout = lay_out(fusion, folding, fw_type_of(fusion->body, tensor), view);
    return fw_cudnn_in_memory(fusion->graph, fw_cudnn_place_of(fusion, view), layout);
}

void fw_cudnn_pack_sweep(const fw_cudnn_fusion *fusion, fw_cudnn_folding folding) {
    const fw_cudnn_accesses accesses = fw_cudnn_accesses_of(fusion);
    FW_EACH (access, accesses) {
        const fw_cudnn_tensor *traced = fw_cudnn_traced(fusion, access->tensor);
        if (!fw_cudnn_expect(fusion, traced->origin != FW_CUDNN_INDEX, "cuDNN counts no indices beside it")) return;
        fw_type distinct = traced->type;
        for (int axis = 0; axis < distinct.rank; axis++)
            if (access->view->strides[axis] == 0) distinct.dims[axis] = 1;
        access->view->layout = lay_out(fusion, folding, &distinct, access->view);
    }
}

fw_cudnn_value fw_cudnn_flat_tensor(const fw_cudnn_fusion *fusion, fw_tensor tensor, fw_dtype type,
                                    const fw_dim *dims) {
    fw_cudnn_graph *graph = fusion->graph;
    bool is_result = tensor.id && fw_tensor_producer(fusion->body, tensor).id == fusion->anchor.id;
    const fw_cudnn_view *view = (is_result ? fw_cudnn_view_of : fw_cudnn_expect_view)(fusion, tensor);
    if (!view) return (fw_cudnn_value){0};
    bool is_flat = fw_cudnn_is_row_major(view, fw_type_of(fusion->body, tensor)) &&
                   fw_element_count(fusion->body, tensor) == fw_size_product(graph->sizes, dims, (size_t)graph->rank);
    if (!is_flat || fw_cudnn_stored_type(fusion, tensor) != type)
        fw_cudnn_expect(fusion, false, "cuDNN needs %s to be %s%s without gaps", fw_cudnn_label(fusion, tensor),
                        fw_dtype_name(type), fw_size_list_text(fusion->arena, graph->sizes, dims, (size_t)graph->rank));
    fw_cudnn_expect_alignment(fusion, view);
    return fw_cudnn_in_memory(graph, fw_cudnn_place_of(fusion, view), fw_cudnn_packed(graph, dims));
}
