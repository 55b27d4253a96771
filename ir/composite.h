/* What the composites' type rules, evaluations and decompositions have to agree on: defaults, and how a finished node's
 * attributes are read. */
#ifndef FW_IR_COMPOSITE_H
#define FW_IR_COMPOSITE_H

#include "ir/graph.h"

#define FW_DEFAULT_MOMENTUM 0.1

enum {
    FW_CHANNEL_AXIS = 1,
    FW_RANDOM_FRACTION_BITS = 24, /* all that f32 holds */
};

/* Empty if the operand is absent, or if the op has none of that name. */
fw_tensor fw_named_operand(const fw_graph *graph, fw_node node, const char *name);
/* The same for a result. */
fw_tensor fw_named_result(const fw_graph *graph, fw_node node, const char *name);

/* The default type of statistics of that type: f64 for f64, else f32. */
fw_dtype fw_statistic_type(fw_dtype type);
/* The type of a composite's inner values: f64 if its first operand or a result is, else f32. */
fw_dtype fw_working_type(const fw_graph *graph, fw_node node);
/* `type` with extent 1 on the axes in `mask`. */
fw_type fw_with_unit_axes(fw_type type, unsigned mask);

/* Norms */

typedef struct {
    bool centers;    /* takes the mean away */
    bool by_channel; /* scale and bias hold one value a channel, instead of broadcasting */
    int64_t groups;  /* 0 unless it is a group norm */
    unsigned axes;   /* of x, along which one statistic runs; in a group norm it also spans a group's channels */
} fw_norm;

/* For any op of the norm family that has an operand x. */
fw_norm fw_norm_of(const fw_graph *graph, fw_node node);
double fw_default_epsilon(const fw_graph *graph, fw_node node);

/* Windows and blocks */

/* How windows slide along one axis. */
typedef struct {
    int64_t size, stride, before, after, dilation;
} fw_window;

/* The window of a pooling or convolution node along the `position`th of its spatial axes, as its attributes give it. */
fw_window fw_window_of(const fw_graph *graph, fw_node node, size_t position);

/* What block_quantize aims at, given its results' types. */
typedef struct {
    double largest_element;
    double least_scale, largest_scale;
    bool rounds_up;
} fw_quantization;

fw_quantization fw_quantization_of(const fw_graph *graph, fw_node node);

/* How many random bits make a uniform number that `type` holds exactly. */
int fw_uniform_bits(fw_dtype type);

#endif
