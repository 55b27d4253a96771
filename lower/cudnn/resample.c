/* Pooling and resampling, which are one operation of cuDNN. */
#include "lower/cudnn/resample.h"

#include "ir/product.h"
#include "lower/cudnn/packed.h"

/* Each list has an entry for every spatial axis of the graph. */
typedef struct {
    fw_cudnn_constant mode, padding;
    cudnnFraction_t windows[FW_MOST_SPATIAL_AXES], strides[FW_MOST_SPATIAL_AXES];
    cudnnFraction_t before[FW_MOST_SPATIAL_AXES], after[FW_MOST_SPATIAL_AXES];
} resampling;

static fw_cudnn_id write_settings(fw_cudnn_graph *graph, const resampling *r) {
    fw_cudnn_writer *writer = &graph->writer;
    size_t axes = (size_t)graph->rank - FW_FIRST_SPATIAL_AXIS;
    fw_cudnn_id settings = fw_cudnn_begin(writer, FW_CUDNN_KIND(RESAMPLE));
    fw_cudnn_set_enum(writer, FW_CUDNN(ATTR, RESAMPLE_MODE), CUDNN_TYPE_RESAMPLE_MODE, r->mode);
    fw_cudnn_set_type(writer, FW_CUDNN(ATTR, RESAMPLE_COMP_TYPE), FW_F32);
    fw_cudnn_set_enum(writer, FW_CUDNN(ATTR, RESAMPLE_NAN_PROPAGATION), CUDNN_TYPE_NAN_PROPOGATION,
                      FW_CUDNN_BARE(PROPAGATE_NAN));
    fw_cudnn_set_enum(writer, FW_CUDNN(ATTR, RESAMPLE_PADDING_MODE), CUDNN_TYPE_PADDING_MODE, r->padding);
    fw_cudnn_set_integer(writer, FW_CUDNN(ATTR, RESAMPLE_SPATIAL_DIMS), (fw_dim)axes);
    fw_cudnn_set_fractions(writer, FW_CUDNN(ATTR, RESAMPLE_WINDOW_DIMS), r->windows, axes);
    fw_cudnn_set_fractions(writer, FW_CUDNN(ATTR, RESAMPLE_STRIDES), r->strides, axes);
    fw_cudnn_set_fractions(writer, FW_CUDNN(ATTR, RESAMPLE_PRE_PADDINGS), r->before, axes);
    fw_cudnn_set_fractions(writer, FW_CUDNN(ATTR, RESAMPLE_POST_PADDINGS), r->after, axes);
    return settings;
}

static void add_resampling(fw_cudnn_graph *graph, const resampling *r, fw_cudnn_value x, fw_cudnn_value y) {
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(RESAMPLE_FWD_DESC, write_settings(graph, r)),
                                   FW_CUDNN_PORT(RESAMPLE_FWD_XDESC, x.id), FW_CUDNN_PORT(RESAMPLE_FWD_YDESC, y.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_RESAMPLE_FWD), ports, FW_COUNT(ports));
    fw_cudnn_set_real(&graph->writer, FW_CUDNN(ATTR, OPERATION_RESAMPLE_FWD_ALPHA), FW_F64, 1);
    fw_cudnn_set_real(&graph->writer, FW_CUDNN(ATTR, OPERATION_RESAMPLE_FWD_BETA), FW_F64, 0);
}

static void write_resampling(const fw_cudnn_fusion *fusion, const resampling *r, int axes) {
    fw_cudnn_graph *graph = fusion->graph;
    const fw_tensor tensors[] = {fw_cudnn_named(fusion, "x"), fw_cudnn_named(fusion, "y"), {0}};
    const fw_type *result = fw_type_of(fusion->body, tensors[1]);
    fw_cudnn_folding folding = fw_cudnn_as_images(result, axes);
    fw_cudnn_fold_space(fusion, folding, result);
    fw_cudnn_choose_order(fusion, folding, tensors);
    fw_cudnn_value x = fw_cudnn_packed_tensor(fusion, folding, tensors[0]);
    fw_cudnn_value y = fw_cudnn_packed_tensor(fusion, folding, tensors[1]);
    fw_cudnn_expect(fusion, x.type == y.type && fw_cudnn_is_real(x.type),
                    "cuDNN takes it only from f32, f16 or bf16 into the same type");
    add_resampling(graph, r, x, y);
}

static cudnnFraction_t whole(int64_t number) { return (cudnnFraction_t){number, 1}; }

void fw_cudnn_slide_maximum(fw_cudnn_graph *graph, fw_cudnn_value x, int64_t window, fw_cudnn_value y) {
    const resampling r = {FW_CUDNN(RESAMPLE, MAXPOOL), FW_CUDNN_BARE(NEG_INF_PAD),    {whole(window), whole(1)},
                          {whole(1), whole(1)},        {whole(window - 1), whole(0)}, {whole(window - 1), whole(0)}};
    add_resampling(graph, &r, x, y);
}

fw_status fw_cudnn_lower_pool(fw_cudnn_fusion *fusion) {
    const fw_graph *body = fusion->body;
    int axes = (int)fw_node_ints(body, fusion->anchor, "window").count;
    if (axes < 1 || axes > FW_MOST_SPATIAL_AXES)
        return fw_cudnn_refuse(fusion, fusion->anchor, "cuDNN pools along 1 to 3 axes");
    resampling r = {
        FW_CUDNN(RESAMPLE, MAXPOOL), FW_CUDNN_BARE(NEG_INF_PAD), {whole(1)}, {whole(1)}, {whole(0)}, {whole(0)}};
    if (fw_node_op(body, fusion->anchor) == FW_OP_AVG_POOL) {
        bool includes_padding = fw_node_attr(body, fusion->anchor, "include_padding").as.flag;
        r.mode = includes_padding ? FW_CUDNN(RESAMPLE, AVGPOOL_INCLUDE_PADDING)
                                  : FW_CUDNN(RESAMPLE, AVGPOOL_EXCLUDE_PADDING);
        r.padding = FW_CUDNN_BARE(ZERO_PAD);
        if (fw_cudnn_stored_type(fusion, fw_cudnn_named(fusion, "x")) == FW_BF16)
            FW_TRY(fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_BF16_AVERAGE_POOL));
    }
    for (int i = 0, axis = axes == 1; i < axes; i++, axis++) {
        fw_window window = fw_window_of(body, fusion->anchor, (size_t)i);
        fw_cudnn_expect(fusion, window.dilation == 1 && window.before < window.size && window.after < window.size,
                        "cuDNN pools only without dilation, and with less padding than a window");
        r.windows[axis] = whole(window.size);
        r.strides[axis] = whole(window.stride);
        r.before[axis] = whole(window.before);
        r.after[axis] = whole(window.after);
    }
    fw_cudnn_expect(fusion, !fw_cudnn_view_of(fusion, fw_cudnn_named(fusion, "indices")),
                    "cuDNN's indices are in a form of its own");
    write_resampling(fusion, &r, axes);
    return fw_cudnn_end_call(fusion, "pooling");
}

fw_status fw_cudnn_lower_resample(fw_cudnn_fusion *fusion) {
    const fw_graph *body = fusion->body;
    const fw_type *from = fw_type_of(body, fw_cudnn_named(fusion, "x"));
    fw_dims size = fw_node_ints(body, fusion->anchor, "size");
    bool doubles = size.count == 2 && fw_node_chose(body, fusion->anchor, "mode", "linear_asymmetric");
    for (int i = 0; doubles && i < 2; i++)
        doubles = size.items[i] == fw_size_mul(body->sizes, from->dims[from->rank - 2 + i], 2);
    if (!doubles)
        return fw_cudnn_refuse(fusion, fusion->anchor, "cuDNN only doubles two axes, with mode=linear_asymmetric");
    const cudnnFraction_t half = {1, 2};
    const resampling r = {
        FW_CUDNN(RESAMPLE, BILINEAR), FW_CUDNN_BARE(EDGE_VAL_PAD), {whole(2), whole(2)}, {half, half}, {half, half},
        {whole(1), whole(1)}};
    write_resampling(fusion, &r, 2);
    fw_cudnn_expect(fusion, fusion->graph->is_channels_last,
                    "cuDNN resamples only tensors that are packed with their channels last");
    return fw_cudnn_end_call(fusion, "resampling");
}
