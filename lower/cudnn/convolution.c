/* A convolution in any direction, and the sweep after it. Alone it has precompiled engines, which take either order of
 * axes. Anything more, even a result of another type, is the work of a fusion engine, which takes much less. */
#include "ir/product.h"
#include "lower/cudnn/packed.h"
#include "lower/cudnn/product.h"

enum { MOST_FUSED_TAPS = 32, FUSED_CHANNEL_MULTIPLE = 8 };

/* How cuDNN names the parts of one direction. */
typedef struct {
    const char *what;
    fw_cudnn_constant kind, settings, operands[2], result, alpha, beta;
} direction;

#define PART(direction, name) FW_CUDNN_ENTRY(ATTR, OPERATION_CONVOLUTION_##direction##_##name)
#define DIRECTION(what, kind, prefix, first, second, result)                                                           \
    {what,                                                                                                             \
     {CUDNN_BACKEND_OPERATION_CONVOLUTION_##kind##_DESCRIPTOR, "OPERATION_CONVOLUTION_" #kind},                        \
     PART(prefix, CONV_DESC),                                                                                          \
     {PART(prefix, first), PART(prefix, second)},                                                                      \
     PART(prefix, result),                                                                                             \
     PART(prefix, ALPHA),                                                                                              \
     PART(prefix, BETA)}

static const direction directions[FW_OP_COUNT] = {
    [FW_OP_CONVOLUTION] = DIRECTION("convolution", FORWARD, FORWARD, X, W, Y),
    [FW_OP_CONVOLUTION_BACKWARD_DATA] = DIRECTION("convolution's data gradient", BACKWARD_DATA, BWD_DATA, DY, W, DX),
    [FW_OP_CONVOLUTION_BACKWARD_WEIGHT] =
        DIRECTION("convolution's weight gradient", BACKWARD_FILTER, BWD_FILTER, DY, X, DW),
};

static bool stores_only(const fw_cudnn_fusion *fusion, fw_dtype type) {
    FW_EACH (stored, fusion->stored)
        if (fw_tensor_type(fusion->body, *stored) != type) return false;
    return true;
}

/* Fusion engines move channels in vectors. Only some forward ones take fewer, in an image or in a depthwise filter. */
static bool has_fusable_channels(const fw_cudnn_fusion *fusion, const fw_convolution *c, fw_dtype type) {
    fw_sizes *sizes = fusion->graph->sizes;
    fw_dim channels = c->w.dims[FW_CHANNEL_AXIS], filters = fw_size_div(sizes, c->w.dims[0], c->groups);
    int64_t vector = fw_dtype_bits(type) > 8 ? FUSED_CHANNEL_MULTIPLE : 2 * FUSED_CHANNEL_MULTIPLE;
    bool fills_inputs = fw_size_divisor(sizes, channels) % vector == 0,
         fills_outputs = fw_size_divisor(sizes, filters) % FUSED_CHANNEL_MULTIPLE == 0;
    if (fw_node_op(fusion->body, fusion->anchor) != FW_OP_CONVOLUTION)
        return c->groups == 1 && fills_inputs && fills_outputs;
    if (channels == 1 && filters == 1 && c->groups != 1)
        return type == FW_F16 && c->axes < FW_MOST_SPATIAL_AXES && stores_only(fusion, FW_F16);
    return fills_outputs && (fills_inputs || (c->groups == 1 && fw_dtype_bits(type) > 8));
}

static void expect_fusion_engine(const fw_cudnn_fusion *fusion, const fw_convolution *c, fw_dtype type) {
    fw_op op = fw_node_op(fusion->body, fusion->anchor);
    int64_t taps = c->axes == 1;
    bool is_strided = false, is_dilated = false, is_overpadded = false, is_tiny = false, reduces = false;
    for (int axis = 0; axis < c->axes; axis++) {
        taps += fw_dim_most(fusion->body, c->w.dims[FW_FIRST_SPATIAL_AXIS + axis]);
        is_strided |= c->windows[axis].stride > 1;
        is_dilated |= c->windows[axis].dilation > 1;
        is_overpadded |= c->windows[axis].before >= fw_dim_least(fusion->body, c->w.dims[FW_FIRST_SPATIAL_AXIS + axis]);
        is_tiny |= c->windows[axis].stride > fw_dim_least(fusion->body, c->x.dims[FW_FIRST_SPATIAL_AXIS + axis]);
    }
    FW_EACH (stored, fusion->stored) reduces |= fw_cudnn_traced(fusion, *stored)->is_reduced;
    const struct {
        bool holds;
        const char *condition;
    } rules[] = {
        {fusion->graph->is_channels_last, "its tensors are packed with their channels last"},
        {!fusion->lowering->needs.avoids_tensor_cores, "f32 operands have precision=tf32"},
        {!c->flips && taps <= MOST_FUSED_TAPS, "it has no `flip`, and its window's sides add up to at most 32"},
        {has_fusable_channels(fusion, c, type), "its channels fill vectors of 16 bytes, and a gradient has one group"},
        {!reduces || c->groups == 1, "it has one group where they are reduced"},
        {op != FW_OP_CONVOLUTION_BACKWARD_DATA || !is_strided ||
             (!is_dilated && !is_overpadded && !is_tiny && c->axes < FW_MOST_SPATIAL_AXES),
         "a strided data gradient is not dilated, 3-D, padded by a whole window or smaller than its stride"},
        {op != FW_OP_CONVOLUTION_BACKWARD_WEIGHT || !fw_cudnn_has_sweep(fusion), "a weight gradient is just converted"},
    };
    for (size_t i = 0; i < FW_COUNT(rules); i++)
        fw_cudnn_expect(fusion, rules[i].holds, "cuDNN converts or continues a convolution's sums only if %s",
                        rules[i].condition);
}

static void expect_channel_broadcasts(const fw_cudnn_fusion *fusion) {
    const fw_cudnn_graph *graph = fusion->graph;
    const fw_cudnn_accesses accesses = fw_cudnn_accesses_of(fusion);
    FW_EACH (access, accesses) {
        const fw_dim *dims = access->view->layout.dims;
        bool is_whole = fw_cudnn_same_dims(graph, dims, graph->dims);
        bool is_by_channel = fw_size_product(graph->sizes, dims, (size_t)graph->rank) == dims[FW_CHANNEL_AXIS];
        fw_cudnn_expect(fusion,
                        fw_cudnn_traced(fusion, access->tensor)->is_reduced ? is_by_channel && !is_whole
                                                                            : is_by_channel || is_whole,
                        "after a convolution, cuDNN broadcasts or reduces into only one value for each channel or for "
                        "all, which %s is not",
                        fw_cudnn_label(fusion, access->view->source));
    }
}

static fw_cudnn_id write_settings(fw_cudnn_graph *graph, const fw_convolution *c, fw_dtype compute_type) {
    size_t axes = (size_t)graph->rank - FW_FIRST_SPATIAL_AXIS;
    fw_dim strides[FW_MOST_SPATIAL_AXES] = {1}, dilations[FW_MOST_SPATIAL_AXES] = {1};
    fw_dim before[FW_MOST_SPATIAL_AXES] = {0}, after[FW_MOST_SPATIAL_AXES] = {0};
    for (int i = 0, axis = (int)axes - c->axes; i < c->axes; i++, axis++) {
        strides[axis] = c->windows[i].stride;
        dilations[axis] = c->windows[i].dilation;
        before[axis] = c->windows[i].before;
        after[axis] = c->windows[i].after;
    }
    fw_cudnn_writer *writer = &graph->writer;
    fw_cudnn_id settings = fw_cudnn_begin(writer, FW_CUDNN_KIND(CONVOLUTION));
    fw_cudnn_set_type(writer, FW_CUDNN(ATTR, CONVOLUTION_COMP_TYPE), compute_type);
    fw_cudnn_set_enum(writer, FW_CUDNN(ATTR, CONVOLUTION_CONV_MODE), CUDNN_TYPE_CONVOLUTION_MODE,
                      c->flips ? FW_CUDNN_BARE(CONVOLUTION) : FW_CUDNN_BARE(CROSS_CORRELATION));
    fw_cudnn_set_integer(writer, FW_CUDNN(ATTR, CONVOLUTION_SPATIAL_DIMS), (fw_dim)axes);
    fw_cudnn_set_integers(writer, FW_CUDNN(ATTR, CONVOLUTION_FILTER_STRIDES), strides, axes);
    fw_cudnn_set_integers(writer, FW_CUDNN(ATTR, CONVOLUTION_DILATIONS), dilations, axes);
    fw_cudnn_set_integers(writer, FW_CUDNN(ATTR, CONVOLUTION_PRE_PADDINGS), before, axes);
    fw_cudnn_set_integers(writer, FW_CUDNN(ATTR, CONVOLUTION_POST_PADDINGS), after, axes);
    return settings;
}

static void write_convolution(const fw_cudnn_fusion *fusion, const fw_convolution *c, const fw_cudnn_value operands[2],
                              fw_dtype compute_type) {
    fw_cudnn_graph *graph = fusion->graph;
    const direction *names = &directions[fw_node_op(fusion->body, fusion->anchor)];
    fw_tensor result = fw_cudnn_space_of(fusion);
    /* The operation stores only the type of its operands. */
    bool is_converted = fw_cudnn_view_of(fusion, result) && fw_tensor_type(fusion->body, result) != operands[0].type;
    fw_cudnn_value sum = is_converted ? fw_cudnn_virtual(graph, compute_type, graph->dims)
                                      : fw_cudnn_begin_result(fusion, result, compute_type);
    const fw_cudnn_port ports[] = {{names->settings, write_settings(graph, c, compute_type)},
                                   {names->operands[0], operands[0].id},
                                   {names->operands[1], operands[1].id},
                                   {names->result, sum.id}};
    fw_cudnn_add_operation(graph, names->kind, ports, FW_COUNT(ports));
    fw_cudnn_set_real(&graph->writer, names->alpha, FW_F32, 1);
    fw_cudnn_set_real(&graph->writer, names->beta, FW_F32, 0);
    fw_cudnn_end_result(fusion, result, sum);
}

/* Only the forms in which no engine was seen to do so are trusted. */
static bool may_spread_nan(fw_op op, const fw_convolution *c) {
    bool has_gaps = false;
    for (int axis = 0; axis < c->axes; axis++) has_gaps |= c->windows[axis].stride > 1 || c->windows[axis].dilation > 1;
    return c->groups != 1 || op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT ||
           (op == FW_OP_CONVOLUTION_BACKWARD_DATA && has_gaps);
}

/* Engines are numbered apart for each direction, and for a convolution with a bias. */
static fw_status avoid_faulty_engine(const fw_cudnn_fusion *fusion, fw_dtype type) {
    fw_op op = fw_node_op(fusion->body, fusion->anchor);
    if (op == FW_OP_CONVOLUTION_BACKWARD_DATA) return fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_WRONG_DATA_GRADIENT);
    if (op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT) {
        FW_TRY(fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_WRONG_WEIGHT_GRADIENT));
        return fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_INEXACT_WEIGHT_GRADIENT);
    }
    /* The faulty engine takes only cuDNN's own ReLU, for which 0 is right. */
    bool ends_in_relu = fw_node_op(fusion->body, fw_last_node(fusion->body)) == FW_OP_RELU;
    if (type != FW_F16 || ends_in_relu) return FW_OK;
    return fw_cudnn_meet_fault(fusion, fw_cudnn_has_sweep(fusion) ? FW_CUDNN_FAULT_BIASED_CONVOLUTION_LOSES_INFINITY
                                                                  : FW_CUDNN_FAULT_CONVOLUTION_LOSES_INFINITY);
}

static fw_status meet_faults(const fw_cudnn_fusion *fusion, const fw_convolution *c, fw_dtype type) {
    fw_op op = fw_node_op(fusion->body, fusion->anchor);
    bool is_uneven = false;
    for (int axis = 0; axis < c->axes; axis++) is_uneven |= c->windows[axis].before != c->windows[axis].after;
    if (fusion->lowering->needs.allows_tf32 && c->axes == FW_MOST_SPATIAL_AXES)
        FW_TRY(fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_TF32_CONVOLUTION_3D));
    if (op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT && is_uneven)
        FW_TRY(fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_UNEVENLY_PADDED_WEIGHT_GRADIENT));
    if (fw_is_float(type) && may_spread_nan(op, c))
        fw_cudnn_deviate(fusion, "cuDNN may spread a NaN or an infinity to its neighbours in %s",
                         fw_cudnn_label(fusion, fw_cudnn_space_of(fusion)));
    return avoid_faulty_engine(fusion, type);
}

fw_status fw_cudnn_lower_convolution(fw_cudnn_fusion *fusion) {
    const fw_graph *body = fusion->body;
    fw_op op = fw_node_op(body, fusion->anchor);
    const fw_convolution c = fw_convolution_of(body, fusion->anchor);
    const fw_tensor tensors[] = {
        fw_node_input(body, fusion->anchor, 0), fw_node_input(body, fusion->anchor, 1), fw_cudnn_space_of(fusion), {0}};
    const fw_type *result = fw_type_of(body, tensors[2]);
    fw_cudnn_product_types types;
    FW_TRY(fw_cudnn_type_product(fusion, fusion->anchor, &types));
    FW_TRY(fw_cudnn_check_sweep(fusion));
    FW_TRY(meet_faults(fusion, &c, types.operands));

    fw_cudnn_folding folding = fw_cudnn_as_images(result, c.axes);
    fusion->graph->engine = FW_CUDNN_PRODUCT_ENGINE;
    fw_cudnn_fold_space(fusion, folding, result);
    fw_cudnn_choose_order(fusion, folding, tensors);
    fw_cudnn_value operands[2];
    for (size_t i = 0; i < FW_COUNT(operands); i++) operands[i] = fw_cudnn_packed_tensor(fusion, folding, tensors[i]);
    bool is_narrow = fw_dtype_bits(types.operands) < 16;
    fw_cudnn_expect(fusion, operands[0].type == operands[1].type, "cuDNN convolves only operands of one type");
    fw_cudnn_expect(fusion, !is_narrow || op == FW_OP_CONVOLUTION, "cuDNN has no gradients of convolutions in %s",
                    fw_dtype_name(types.operands));
    if (fw_cudnn_has_sweep(fusion) || result->dtype != operands[0].type || is_narrow)
        expect_fusion_engine(fusion, &c, types.operands);
    fw_cudnn_pack_sweep(fusion, folding);
    expect_channel_broadcasts(fusion);
    FW_TRY(fw_cudnn_check_expectations(fusion));

    write_convolution(fusion, &c, operands, types.compute);
    fw_cudnn_write_sweep(fusion);
    return fw_cudnn_end_call(fusion, directions[op].what);
}
