/* The norms, their gradients and the parts of batch norm. A table gives each op's ports. */
#include "frontend/cudnn_json/export_ops.h"
#include "frontend/cudnn_json/layout.h"
#include "ir/composite.h"
#include "passes/decompose/decomposition.h"

#include <math.h>

typedef enum { LIKE_X, PARAMETER, STATISTIC, SHAPE_COUNT, EPSILON, MOMENTUM, COUNT } port_kind;

typedef enum {
    ALWAYS,
    IF_GIVEN,
    IF_TRAINING, /* the statistics are read */
    IF_RUNNING,  /* the running statistics are given */
} presence;

typedef struct {
    const char *port, *name; /* the format's and the op's */
    port_kind kind;
    presence when;
} norm_port;

enum { MOST_PORTS = 10 };

typedef struct {
    const char *tag;
    norm_port inputs[MOST_PORTS], outputs[MOST_PORTS]; /* each ends with a NULL port */
    bool has_phase, has_peers;
} norm_form;

/* clang-format off */
#define X {"X", "x", LIKE_X}
#define Y {"Y", "y", LIKE_X}
#define DY {"DY", "dy", LIKE_X}
#define DX {"DX", "dx", LIKE_X}
#define SCALE {"SCALE", "scale", PARAMETER}
#define DSCALE {"DSCALE", "dscale", PARAMETER}
#define EPS {"EPSILON", "epsilon", EPSILON}
#define BIAS(when) {"BIAS", "bias", PARAMETER, when}
#define DBIAS(when) {"DBIAS", "dbias", PARAMETER, when}
#define MEAN(when) {"MEAN", "mean", STATISTIC, when}
#define INV_STD(when) {"INV_VARIANCE", "inv_std", STATISTIC, when}
#define STATISTICS(when) MEAN(when), INV_STD(when)
#define RUNNING(when) {"PREV_RUNNING_MEAN", "running_mean", PARAMETER, when}, \
                      {"PREV_RUNNING_VAR", "running_var", PARAMETER, when}, {"MOMENTUM", "momentum", MOMENTUM, when}
#define NEXT(when) {"NEXT_RUNNING_MEAN", "next_mean", PARAMETER, when}, {"NEXT_RUNNING_VAR", "next_var", PARAMETER, when}
#define SUMS {"SUM", "sum", STATISTIC}, {"SQ_SUM", "square_sum", STATISTIC}
#define EQ_BIAS {"EQ_BIAS", "eq_bias", STATISTIC}
#define FORWARD {X, SCALE, BIAS(ALWAYS), EPS}, {Y, STATISTICS(IF_TRAINING)}, .has_phase = true
#define BACKWARD {DY, X, SCALE, STATISTICS(ALWAYS)}, {DX, DSCALE, DBIAS(ALWAYS)}

static const norm_form layer_norm = {"LAYER_NORM", FORWARD};
static const norm_form layer_norm_backward = {"LAYER_NORM_BPROP", BACKWARD};
static const norm_form adaptive_norm = {"ADA_LAYER_NORM", FORWARD};
static const norm_form adaptive_norm_backward = {"ADA_LAYER_NORM_BPROP", BACKWARD};
static const norm_form instance_norm = {"INSTANCE_NORM", FORWARD};
static const norm_form instance_norm_backward = {"INSTANCE_NORM_BPROP", BACKWARD};
static const norm_form rms_norm =
    {"RMS_NORM", {X, SCALE, BIAS(IF_GIVEN), EPS}, {Y, INV_STD(IF_TRAINING)}, .has_phase = true};
static const norm_form rms_norm_backward =
    {"RMS_NORM_BPROP", {DY, X, SCALE, INV_STD(ALWAYS)}, {DX, DSCALE, DBIAS(IF_GIVEN)}};
static const norm_form batch_norm = {"BATCHNORM", {X, SCALE, BIAS(ALWAYS), EPS, RUNNING(IF_RUNNING)},
                                     {Y, STATISTICS(ALWAYS), NEXT(IF_RUNNING)}, .has_peers = true};
static const norm_form batch_norm_backward = {"DBN", BACKWARD, .has_peers = true};
static const norm_form batch_norm_inference = {"BATCHNORM_INFERENCE", {X, STATISTICS(ALWAYS), SCALE, BIAS(ALWAYS)}, {Y}};
static const norm_form genstats = {"GENSTATS", {X}, {SUMS}};
static const norm_form dbn_weight = {"DBN_WEIGHT", {DY, X, SCALE, STATISTICS(ALWAYS)},
    {DSCALE, DBIAS(ALWAYS), EQ_BIAS, {"EQ_SCALE_DY", "eq_scale_dy", STATISTIC}, {"EQ_SCALE_X", "eq_scale_x", STATISTIC}}};
static const norm_form bn_finalize = {"BN_FINALIZE",
    {SUMS, SCALE, BIAS(ALWAYS), EPS, {"ACCUM_COUNT", "count", COUNT}, RUNNING(ALWAYS)},
    {{"EQ_SCALE", "eq_scale", STATISTIC}, EQ_BIAS, STATISTICS(ALWAYS), NEXT(ALWAYS)}};
/* clang-format on */

static const norm_form *const forms[FW_OP_COUNT] = {
    [FW_OP_LAYER_NORM] = &layer_norm,
    [FW_OP_LAYER_NORM_BACKWARD] = &layer_norm_backward,
    [FW_OP_RMS_NORM] = &rms_norm,
    [FW_OP_RMS_NORM_BACKWARD] = &rms_norm_backward,
    [FW_OP_INSTANCE_NORM] = &instance_norm,
    [FW_OP_INSTANCE_NORM_BACKWARD] = &instance_norm_backward,
    [FW_OP_BATCH_NORM] = &batch_norm,
    [FW_OP_BATCH_NORM_BACKWARD] = &batch_norm_backward,
    [FW_OP_BATCH_NORM_INFERENCE] = &batch_norm_inference,
    [FW_OP_GENSTATS] = &genstats,
    [FW_OP_DBN_WEIGHT] = &dbn_weight,
};

typedef struct {
    fw_exporter *exporter;
    fw_node node;
    const norm_form *form;
    fw_type shapes[SHAPE_COUNT]; /* with no element type */
} norm_writer;

static bool is_training(const fw_graph *graph, fw_node node) {
    return fw_is_read(graph, fw_named_result(graph, node, "mean")) ||
           fw_is_read(graph, fw_named_result(graph, node, "inv_std"));
}

static bool is_present(const norm_writer *self, const norm_port *port, fw_tensor tensor) {
    const fw_graph *graph = self->exporter->graph;
    switch (port->when) {
    case IF_GIVEN: return tensor.id;
    case IF_TRAINING: return is_training(graph, self->node);
    case IF_RUNNING: return fw_named_operand(graph, self->node, "running_mean").id;
    default: return true;
    }
}

static const char *missing_operand(const norm_writer *self) {
    for (const norm_port *port = self->form->inputs; port->port; port++) {
        fw_tensor given = fw_named_operand(self->exporter->graph, self->node, port->name);
        if (!given.id && port->kind < SHAPE_COUNT && is_present(self, port, given))
            return fw_format(self->exporter->draft->arena, "%s needs `%s`", self->form->tag, port->name);
    }
    return NULL;
}

/* A constant gets `type`, and any other operand keeps its own. */
static fw_draft_tensor *scalar_for(const norm_writer *self, fw_tensor given, fw_dtype type, double otherwise) {
    int rank = self->shapes[LIKE_X].rank;
    if (!given.id) return fw_draft_number(self->exporter->draft, type, otherwise, rank);
    bool is_constant = !fw_exported_value(self->exporter, given).tensor;
    return fw_export_scalar(self->exporter, given, rank, is_constant ? type : FW_NO_TYPE);
}

static fw_draft_tensor *input_for(const norm_writer *self, const norm_port *port, fw_tensor given) {
    const fw_graph *graph = self->exporter->graph;
    fw_dtype working = fw_working_type(graph, self->node);
    double count = 0;
    switch (port->kind) {
    case EPSILON: return scalar_for(self, given, working, fw_default_epsilon(graph, self->node));
    case MOMENTUM: return scalar_for(self, given, working, FW_DEFAULT_MOMENTUM);
    case COUNT:
        fw_exported_number(self->exporter, given, &count);
        return scalar_for(self, given, count == trunc(count) ? FW_I64 : FW_F64, 0);
    default: return fw_export_whole(self->exporter, given, self->shapes[port->kind]);
    }
}

static const char *write_norm(const norm_writer *self) {
    fw_exporter *exporter = self->exporter;
    const fw_graph *graph = exporter->graph;
    const char *obstacle = missing_operand(self);
    if (!obstacle) obstacle = fw_rounding_obstacle(exporter, self->node);
    if (obstacle) return obstacle;

    fw_dtype working = fw_working_type(graph, self->node);
    fw_draft_node *norm = fw_draft_begin(exporter->draft, self->form->tag, working);
    if (self->form->has_phase)
        fw_json_put_text(norm->keys, "forward_phase", is_training(graph, self->node) ? "TRAINING" : "INFERENCE");
    if (self->form->has_peers) fw_json_put_array(norm->keys, "peer_stats");
    for (const norm_port *port = self->form->inputs; port->port; port++) {
        fw_tensor given = fw_named_operand(graph, self->node, port->name);
        if (is_present(self, port, given))
            fw_draft_input(exporter->draft, norm, port->port, input_for(self, port, given));
    }
    for (const norm_port *port = self->form->outputs; port->port; port++) {
        fw_tensor result = fw_named_result(graph, self->node, port->name);
        if (is_present(self, port, result))
            fw_export_output(exporter, norm, port->port, result, fw_with_dtype(self->shapes[port->kind], working),
                             norm->inputs.items[0].tensor);
    }
    return NULL;
}

static fw_type dims_at_rank(const fw_graph *graph, fw_tensor tensor, int rank) {
    return fw_with_dtype(fw_at_rank(*fw_type_of(graph, tensor), rank), FW_NO_TYPE);
}

/* The format states no axes: a norm runs along those where its scale varies, but for the batch in an adaptive one. */
static const char *export_layer_norm(norm_writer *self, fw_norm norm) {
    const fw_graph *graph = self->exporter->graph;
    fw_tensor x = fw_named_operand(graph, self->node, "x");
    fw_tensor scale = fw_named_operand(graph, self->node, "scale");
    fw_tensor bias = fw_named_operand(graph, self->node, "bias");
    if (!scale.id) return missing_operand(self);
    int rank = fw_type_of(graph, x)->rank;
    unsigned axes = norm.axes & fw_long_axes(*fw_type_of(graph, x));
    unsigned varying = fw_long_axes(dims_at_rank(graph, scale, rank));
    bool is_adaptive = norm.centers && !(axes & 1) && varying == (axes | 1);
    if (!axes || (varying != axes && !is_adaptive)) return "the format normalizes along the axes of `scale`";
    if (bias.id && fw_long_axes(dims_at_rank(graph, bias, rank)) != varying) return "`scale` and `bias` differ in dims";

    if (is_adaptive) self->form = self->form == &layer_norm ? &adaptive_norm : &adaptive_norm_backward;
    int added = is_adaptive ? 0 : fw_export_rank(self->exporter, self->node) - rank;
    self->shapes[LIKE_X] = dims_at_rank(graph, x, rank + added);
    self->shapes[PARAMETER] = dims_at_rank(graph, scale, rank + added);
    self->shapes[STATISTIC] = fw_with_unit_axes(self->shapes[LIKE_X], axes << added);
    return write_norm(self);
}

const char *fw_export_norm(fw_exporter *self, fw_node node) {
    const fw_graph *graph = self->graph;
    fw_op op = fw_node_op(graph, node);
    norm_writer writer = {self, node, forms[op]};
    fw_norm norm = fw_norm_of(graph, node);
    if (!norm.by_channel) return export_layer_norm(&writer, norm);
    if (op == FW_OP_BATCH_NORM_BACKWARD && !fw_node_attr(graph, node, "training").as.flag)
        return "DBN is the gradient in training";
    fw_type x = fw_with_dtype(*fw_type_of(graph, fw_named_operand(graph, node, "x")), FW_NO_TYPE);
    writer.shapes[LIKE_X] = x;
    writer.shapes[PARAMETER] = fw_with_unit_axes(x, ~(1U << FW_CHANNEL_AXIS));
    writer.shapes[STATISTIC] = fw_with_unit_axes(x, norm.axes);
    return write_norm(&writer);
}

const char *fw_export_bn_finalize(fw_exporter *self, fw_node node) {
    fw_type sum = fw_with_dtype(*fw_type_of(self->graph, fw_named_operand(self->graph, node, "sum")), FW_NO_TYPE);
    bool is_per_channel = sum.rank > FW_CHANNEL_AXIS && sum.dims[FW_CHANNEL_AXIS] == fw_count_of(sum);
    if (!is_per_channel) sum = (fw_type){.rank = 4, .dims = {1, fw_count_of(sum), 1, 1}};
    return write_norm(&(norm_writer){self, node, &bn_finalize, {sum, sum, sum}});
}
