/* The norms, forward and backward, and bn_finalize. */
#include "ir/composite.h"
#include "lower/cudnn/packed.h"
#include "lower/cudnn/pointwise.h"

enum { BATCH_CHANNEL_MULTIPLE = 8, FUSED_ROW_MULTIPLE = 256, ROW_RANK = 4, ADAPTIVE_RANK = 3 };

typedef fw_cudnn_value value;

typedef struct {
    const fw_cudnn_fusion *fusion;
    fw_cudnn_constant mode;
    fw_cudnn_folding folding;
    fw_dim statistic_dims[FW_CUDNN_MAX_RANK], weight_dims[FW_CUDNN_MAX_RANK];
    fw_dtype type, weight_type; /* of x, and of the scale and the bias */
    bool centers;
} norm;

static bool is_batch_norm(const norm *n) { return n->mode.value == CUDNN_BATCH_NORM; }
static fw_tensor named(const norm *n, const char *name) { return fw_cudnn_named(n->fusion, name); }

/* The scale, or else the bias. */
static fw_tensor leading_weight(const norm *n) { return named(n, named(n, "scale").id ? "scale" : "bias"); }

static void fold_by_channel(norm *n, const fw_type *x, unsigned axes) {
    const fw_cudnn_fusion *fusion = n->fusion;
    const fw_dim *dims = fusion->graph->dims;
    bool spans_batch = axes & 1;
    n->mode = spans_batch ? FW_CUDNN_BARE(BATCH_NORM) : FW_CUDNN_BARE(INSTANCE_NORM);
    n->folding = (fw_cudnn_folding){ROW_RANK};
    for (int axis = 0; axis < x->rank; axis++)
        n->folding.to[axis] = axis <= FW_CHANNEL_AXIS ? axis : axis < x->rank - 1 ? 2 : 3;
    fw_cudnn_fold_space(fusion, n->folding, x);
    fw_cudnn_choose_order(fusion, n->folding, (const fw_tensor[]){named(n, "x"), fw_cudnn_space_of(fusion), {0}});
    n->statistic_dims[0] = spans_batch ? 1 : dims[0];
    n->statistic_dims[FW_CHANNEL_AXIS] = n->weight_dims[FW_CHANNEL_AXIS] = dims[FW_CHANNEL_AXIS];
    n->weight_type = FW_F32;
    bool fills_vectors = fw_size_divisor(fusion->graph->sizes, dims[FW_CHANNEL_AXIS]) % BATCH_CHANNEL_MULTIPLE == 0;
    fw_cudnn_expect(fusion, !spans_batch || (fusion->graph->is_channels_last && fills_vectors),
                    "cuDNN's batch norm needs a multiple of %d channels, packed with the channels last",
                    BATCH_CHANNEL_MULTIPLE);
}

/* Rows are [rows,H,1,1], or [B,S,H] where each sample has weights of its own. */
static void fold_rows(norm *n, const fw_type *x, unsigned axes) {
    const fw_cudnn_fusion *fusion = n->fusion;
    const fw_dim *dims = fusion->graph->dims;
    fw_tensor weight = leading_weight(n);
    const fw_type *weights = weight.id ? fw_type_of(fusion->body, weight) : NULL;
    bool is_adaptive = n->centers && weights && weights->rank == x->rank && !(axes & 1) && weights->dims[0] != 1;
    int along = is_adaptive ? 2 : 1;
    n->mode = is_adaptive  ? FW_CUDNN_BARE(ADA_LAYER_NORM)
              : n->centers ? FW_CUDNN_BARE(LAYER_NORM)
                           : FW_CUDNN_BARE(RMS_NORM);
    n->folding = (fw_cudnn_folding){is_adaptive ? ADAPTIVE_RANK : ROW_RANK};
    for (int axis = 0; axis < x->rank; axis++) n->folding.to[axis] = axes >> axis & 1 ? along : is_adaptive && axis > 0;
    fw_cudnn_fold_space(fusion, n->folding, x);
    fusion->graph->is_channels_last = !is_adaptive;
    for (int axis = 0; axis < along; axis++) n->statistic_dims[axis] = dims[axis];
    n->weight_dims[0] = is_adaptive ? dims[0] : 1;
    fw_cudnn_expect(fusion, !is_adaptive || fw_size_least(fusion->graph->sizes, dims[1]) > 1,
                    "cuDNN needs several rows to share each scale");
    n->weight_dims[along] = dims[along];
    n->weight_type = weight.id ? fw_cudnn_stored_type(fusion, weight) : n->type;
    fw_cudnn_expect(fusion, fw_size_least(fusion->graph->sizes, dims[along]) > 1,
                    "cuDNN normalizes at least two elements");
}

/* A row's weights hold a value for each of its elements, and differ along no other axis but an adaptive norm's first.
 */
static void expect_row_weights(const norm *n, const fw_type *x, unsigned axes, const char *name) {
    if (!named(n, name).id) return;
    const fw_type *own = fw_type_of(n->fusion->body, named(n, name));
    bool fits = true;
    for (int axis = 0, position = own->rank - x->rank; axis < x->rank; axis++, position++) {
        bool varies = axes >> axis & 1 || (axis == 0 && n->weight_dims[0] != 1);
        fits &= (position < 0 ? 1 : own->dims[position]) == (varies ? x->dims[axis] : 1);
    }
    fw_cudnn_expect(n->fusion, fits, "cuDNN needs its %s to have the dims of what is normalized", name);
}

static norm start_norm(const fw_cudnn_fusion *fusion) {
    fw_norm form = fw_norm_of(fusion->body, fusion->anchor);
    norm n = {fusion, .statistic_dims = {1, 1, 1, 1, 1}, .weight_dims = {1, 1, 1, 1, 1}, .centers = form.centers};
    const fw_type *x = fw_type_of(fusion->body, named(&n, "x"));
    n.type = fw_cudnn_stored_type(fusion, named(&n, "x"));
    (form.by_channel ? fold_by_channel : fold_rows)(&n, x, form.axes);
    if (!form.by_channel) {
        expect_row_weights(&n, x, form.axes, "scale");
        expect_row_weights(&n, x, form.axes, "bias");
    }
    fw_cudnn_expect(fusion,
                    fw_cudnn_is_real(n.type) && fw_tensor_type(fusion->body, fw_cudnn_space_of(fusion)) == n.type &&
                        (n.weight_type == n.type || n.weight_type == FW_F32),
                    "cuDNN normalizes f32, f16 or bf16 into the same type, with weights of that type or f32");
    return n;
}

static fw_status meet_faults(const norm *n) {
    return n->mode.value == CUDNN_ADA_LAYER_NORM ? fw_cudnn_meet_fault(n->fusion, FW_CUDNN_FAULT_NO_ADAPTIVE_NORM)
                                                 : FW_OK;
}

/* An absent one is made of `otherwise`. */
static value weight(const norm *n, const char *name, double otherwise) {
    if (!named(n, name).id) return fw_cudnn_filled(n->fusion, n->weight_type, n->weight_dims, otherwise);
    return fw_cudnn_flat_tensor(n->fusion, named(n, name), n->weight_type, n->weight_dims);
}

static value statistic(const norm *n, const char *name) {
    return fw_cudnn_flat_tensor(n->fusion, named(n, name), FW_F32, n->statistic_dims);
}

/* A result that cuDNN writes whether or not the graph wants it. */
static value forced_result(const norm *n, const char *name, fw_dtype type, const fw_dim *dims) {
    value stored = fw_cudnn_flat_tensor(n->fusion, named(n, name), type, dims);
    return stored.id ? stored : fw_cudnn_spare(n->fusion, type, dims, name);
}

static value forced_statistic(const norm *n, const char *name) {
    return forced_result(n, name, FW_F32, n->statistic_dims);
}

typedef struct {
    value momentum, mean, variance, next_mean, next_variance;
} running_statistics;

static bool wants(const norm *n, const char *result) { return fw_cudnn_view_of(n->fusion, named(n, result)); }

static running_statistics read_running_statistics(const norm *n) {
    running_statistics running = {0};
    if (!wants(n, "next_mean") && !wants(n, "next_var")) return running;
    running.momentum = fw_cudnn_by_value(n->fusion, named(n, "momentum"), FW_F32, FW_DEFAULT_MOMENTUM);
    running.mean = statistic(n, "running_mean");
    running.variance = statistic(n, "running_var");
    running.next_mean = forced_statistic(n, "next_mean");
    running.next_variance = forced_statistic(n, "next_var");
    return running;
}

static value read_epsilon(const norm *n) {
    return fw_cudnn_by_value(n->fusion, named(n, "epsilon"), FW_F32,
                             fw_default_epsilon(n->fusion->body, n->fusion->anchor));
}

/* Forward */

/* The engine takes only a straight chain, and no virtual tensor of 16 bits but y. So one op may give x, which it also
 * stores, and one may be all that reads y. Their other operands are sources, and a tensor comes first. */
static bool is_in_chain(const norm *n, fw_node node) {
    const fw_cudnn_fusion *fusion = n->fusion;
    const fw_graph *body = fusion->body;
    fw_tensor result = fw_node_result(body, node, 0), y = named(n, "y");
    fw_tensors inputs = fw_node_inputs(body, node);
    unsigned traits = fw_cudnn_traits(fw_node_op(body, node));
    if (!traits || traits & (FW_CUDNN_BUILT | FW_CUDNN_STEPS) || !fw_cudnn_traced(fusion, result)->written.source.id)
        return false;
    for (size_t i = 1; i < inputs.count; i++)
        if (!fw_cudnn_is_source(fw_cudnn_traced(fusion, inputs.items[i]))) return false;
    if (result.id == named(n, "x").id) return fw_cudnn_traced(fusion, inputs.items[0])->origin == FW_CUDNN_MEMORY;
    return inputs.items[0].id == y.id && fw_tensor_users(body, y).count == 1 && !wants(n, "y");
}

static void expect_fusion_engine(const norm *n) {
    const fw_cudnn_fusion *fusion = n->fusion;
    const fw_cudnn_graph *graph = fusion->graph;
    bool fits = (n->mode.value == CUDNN_LAYER_NORM || n->mode.value == CUDNN_RMS_NORM) && n->weight_type == n->type &&
                fw_size_divisor(graph->sizes, graph->dims[1]) % FUSED_ROW_MULTIPLE == 0;
    FW_EACH_NODE (node, fusion->body)
        fits &= node.id == fusion->anchor.id || !fw_cudnn_computes(fusion, node) || is_in_chain(n, node);
    const fw_cudnn_accesses accesses = fw_cudnn_accesses_of(fusion);
    FW_EACH (access, accesses)
        fits &= fw_cudnn_stored_type(fusion, access->tensor) == n->type &&
                fw_cudnn_same_dims(graph, access->view->layout.dims, graph->dims);
    FW_EACH (access, accesses)
        fw_cudnn_expect(fusion, fw_tensor_users(fusion->body, access->tensor).count <= 1,
                        "cuDNN fails to compile a norm's fusion that reads %s twice",
                        fw_cudnn_label(fusion, access->tensor));
    fw_cudnn_expect(fusion, fits,
                    "cuDNN fuses only a stored op before a layer or RMS norm and one after it, on whole tensors of one "
                    "type whose rows are a multiple of %d",
                    FUSED_ROW_MULTIPLE);
}

fw_status fw_cudnn_lower_norm(fw_cudnn_fusion *fusion) {
    fw_cudnn_graph *graph = fusion->graph;
    const norm n = start_norm(fusion);
    fw_tensor input = named(&n, "x"), result = named(&n, "y");
    FW_TRY(meet_faults(&n));
    FW_TRY(fw_cudnn_check_sweep(fusion));
    fw_cudnn_pack_sweep(fusion, n.folding);
    if (fw_cudnn_has_sweep(fusion)) expect_fusion_engine(&n);
    fw_cudnn_expect(fusion, wants(&n, "y") || fw_tensor_users(fusion->body, result).count,
                    "cuDNN does not give only its statistics");
    bool is_fused = !fw_cudnn_is_source(fw_cudnn_traced(fusion, input));
    FW_TRY(fw_cudnn_check_expectations(fusion));

    value x = is_fused ? fw_cudnn_value_of(fusion, input) : fw_cudnn_packed_tensor(fusion, n.folding, input);
    value scale = weight(&n, "scale", 1);
    value bias = n.centers || named(&n, "bias").id ? weight(&n, "bias", 0) : (value){0};
    value epsilon = read_epsilon(&n);
    running_statistics running = read_running_statistics(&n);
    bool trains = is_batch_norm(&n) || wants(&n, "mean") || wants(&n, "inv_std");
    value mean = trains && n.centers ? forced_statistic(&n, "mean") : (value){0};
    value inverse = trains ? forced_statistic(&n, "inv_std") : (value){0};
    value y = fw_cudnn_begin_result(fusion, result, FW_F32);
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(NORM_FWD_XDESC, x.id),
                                   FW_CUDNN_PORT(NORM_FWD_SCALE_DESC, scale.id),
                                   FW_CUDNN_PORT(NORM_FWD_BIAS_DESC, bias.id),
                                   FW_CUDNN_PORT(NORM_FWD_EPSILON_DESC, epsilon.id),
                                   FW_CUDNN_PORT(NORM_FWD_EXP_AVG_FACTOR_DESC, running.momentum.id),
                                   FW_CUDNN_PORT(NORM_FWD_INPUT_RUNNING_MEAN_DESC, running.mean.id),
                                   FW_CUDNN_PORT(NORM_FWD_INPUT_RUNNING_VAR_DESC, running.variance.id),
                                   FW_CUDNN_PORT(NORM_FWD_YDESC, y.id),
                                   FW_CUDNN_PORT(NORM_FWD_MEAN_DESC, mean.id),
                                   FW_CUDNN_PORT(NORM_FWD_INV_VARIANCE_DESC, inverse.id),
                                   FW_CUDNN_PORT(NORM_FWD_OUTPUT_RUNNING_MEAN_DESC, running.next_mean.id),
                                   FW_CUDNN_PORT(NORM_FWD_OUTPUT_RUNNING_VAR_DESC, running.next_variance.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_NORM_FORWARD), ports, FW_COUNT(ports));
    fw_cudnn_set_enum(&graph->writer, FW_CUDNN(ATTR, OPERATION_NORM_FWD_MODE), CUDNN_TYPE_NORM_MODE, n.mode);
    fw_cudnn_set_enum(&graph->writer, FW_CUDNN(ATTR, OPERATION_NORM_FWD_PHASE), CUDNN_TYPE_NORM_FWD_PHASE,
                      trains ? FW_CUDNN(NORM_FWD, TRAINING) : FW_CUDNN(NORM_FWD, INFERENCE));
    fw_cudnn_end_result(fusion, result, y);
    fw_cudnn_write_sweep(fusion);
    if (fw_norm_of(fusion->body, fusion->anchor).by_channel)
        fw_cudnn_note(fusion, "cuDNN may lose accuracy in %s where the mean is large", fw_cudnn_label(fusion, result));
    return fw_cudnn_end_call(fusion, "norm");
}

/* Backward */

fw_status fw_cudnn_lower_norm_backward(fw_cudnn_fusion *fusion) {
    fw_cudnn_graph *graph = fusion->graph;
    const norm n = start_norm(fusion);
    FW_TRY(meet_faults(&n));
    fw_cudnn_expect(fusion, !is_batch_norm(&n) || fw_node_attr(fusion->body, fusion->anchor, "training").as.flag,
                    "cuDNN has this gradient only for training");
    value x = fw_cudnn_packed_tensor(fusion, n.folding, named(&n, "x"));
    value dy = fw_cudnn_packed_tensor(fusion, n.folding, named(&n, "dy"));
    fw_cudnn_expect(fusion, dy.type == x.type, "cuDNN needs dy to have the type of x");
    value scale = weight(&n, "scale", 1);
    value mean = statistic(&n, "mean");
    value inverse = statistic(&n, "inv_std");
    value dx = wants(&n, "dx") ? fw_cudnn_packed_tensor(fusion, n.folding, named(&n, "dx"))
                               : fw_cudnn_spare(fusion, n.type, graph->dims, "dx");
    value dscale = forced_result(&n, "dscale", n.weight_type, n.weight_dims);
    value dbias =
        n.centers || wants(&n, "dbias") ? forced_result(&n, "dbias", n.weight_type, n.weight_dims) : (value){0};
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(NORM_BWD_XDESC, x.id),
                                   FW_CUDNN_PORT(NORM_BWD_DYDESC, dy.id),
                                   FW_CUDNN_PORT(NORM_BWD_SCALE_DESC, scale.id),
                                   FW_CUDNN_PORT(NORM_BWD_MEAN_DESC, mean.id),
                                   FW_CUDNN_PORT(NORM_BWD_INV_VARIANCE_DESC, inverse.id),
                                   FW_CUDNN_PORT(NORM_BWD_DXDESC, dx.id),
                                   FW_CUDNN_PORT(NORM_BWD_DSCALE_DESC, dscale.id),
                                   FW_CUDNN_PORT(NORM_BWD_DBIAS_DESC, dbias.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_NORM_BACKWARD), ports, FW_COUNT(ports));
    fw_cudnn_set_enum(&graph->writer, FW_CUDNN(ATTR, OPERATION_NORM_BWD_MODE), CUDNN_TYPE_NORM_MODE, n.mode);
    fw_cudnn_note(fusion, "cuDNN may give NaN for an infinity in %s", fw_cudnn_label(fusion, named(&n, "dx")));
    return fw_cudnn_end_call(fusion, "norm's gradients");
}

/* Batch norm in parts */

/* The engine always moves some. */
static running_statistics make_up_running_statistics(const norm *n) {
    running_statistics running = {fw_cudnn_literal(n->fusion->graph, FW_DEFAULT_MOMENTUM)};
    running.mean = fw_cudnn_filled(n->fusion, FW_F32, n->statistic_dims, 0);
    running.variance = fw_cudnn_filled(n->fusion, FW_F32, n->statistic_dims, 1);
    running.next_mean = forced_statistic(n, "next_mean");
    running.next_variance = forced_statistic(n, "next_var");
    return running;
}

fw_status fw_cudnn_lower_bn_finalize(fw_cudnn_fusion *fusion) {
    fw_cudnn_graph *graph = fusion->graph;
    fw_dim channels = fw_element_count(fusion->body, fw_cudnn_named(fusion, "sum"));
    const norm n = {fusion, .statistic_dims = {1, channels, 1, 1}, .weight_dims = {1, channels, 1, 1},
                    .weight_type = FW_F32};
    fw_cudnn_fold_space(fusion, (fw_cudnn_folding){ROW_RANK, {FW_CHANNEL_AXIS}}, &(fw_type){FW_F32, 1, {channels}});
    graph->is_channels_last = true;
    value sum = statistic(&n, "sum");
    value squares = statistic(&n, "square_sum");
    value scale = weight(&n, "scale", 1);
    value bias = weight(&n, "bias", 0);
    value count = fw_cudnn_by_value(fusion, named(&n, "count"), FW_I64, 0);
    value epsilon = read_epsilon(&n);
    running_statistics running = read_running_statistics(&n);
    if (!running.momentum.id) running = make_up_running_statistics(&n);
    value factor = forced_statistic(&n, "eq_scale");
    value shift = forced_statistic(&n, "eq_bias");
    value mean = forced_statistic(&n, "mean");
    value inverse = forced_statistic(&n, "inv_std");
    const fw_cudnn_port ports[] = {FW_CUDNN_PORT(BN_FINALIZE_Y_SUM_DESC, sum.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_Y_SQ_SUM_DESC, squares.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_SCALE_DESC, scale.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_BIAS_DESC, bias.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_ACCUM_COUNT_DESC, count.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_EPSILON_DESC, epsilon.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_EXP_AVERATE_FACTOR_DESC, running.momentum.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_PREV_RUNNING_MEAN_DESC, running.mean.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_PREV_RUNNING_VAR_DESC, running.variance.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_EQ_SCALE_DESC, factor.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_EQ_BIAS_DESC, shift.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_SAVED_MEAN_DESC, mean.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_SAVED_INV_STD_DESC, inverse.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_UPDATED_RUNNING_MEAN_DESC, running.next_mean.id),
                                   FW_CUDNN_PORT(BN_FINALIZE_UPDATED_RUNNING_VAR_DESC, running.next_variance.id)};
    fw_cudnn_add_operation(graph, FW_CUDNN_KIND(OPERATION_BN_FINALIZE_STATISTICS), ports, FW_COUNT(ports));
    fw_cudnn_set_enum(&graph->writer, FW_CUDNN(ATTR, OPERATION_BN_FINALIZE_STATS_MODE),
                      CUDNN_TYPE_BN_FINALIZE_STATS_MODE, FW_CUDNN(BN_FINALIZE_STATISTICS, TRAINING));
    fw_cudnn_set_type(&graph->writer, FW_CUDNN(ATTR, OPERATION_BN_FINALIZE_MATH_PREC), FW_F32);
    fw_cudnn_deviate(fusion, "cuDNN takes the variance for %s in f32, and may not raise a negative one to 0",
                     fw_cudnn_label(fusion, named(&n, "eq_scale")));
    return fw_cudnn_end_call(fusion, "bn_finalize");
}
