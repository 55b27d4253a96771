/* The convolutions and RESAMPLE. */
#include "frontend/cudnn_json/tags.h"

enum { FIRST_SPATIAL_AXIS = 2 };

/* Each list has an entry for each spatial axis. */
typedef struct {
    size_t count;
    fw_dims stride, before, after;
} sliding;

static fw_dims read_spatial(fw_dumped_node *node, const char *key, int64_t least, size_t count) {
    fw_dims list = fw_list_field(&node->keys, fw_required(&node->keys, key), least, FW_MOST_COUNT);
    if (list.count != count)
        fw_complain(&node->keys, key, "\"%s\" has %zu entries, for %zu spatial axes", key, list.count, count);
    return list;
}

static sliding read_sliding(fw_dumped_node *node, const char *port, fw_tensor image) {
    if (!fw_expect_port_rank(node, port, image, FIRST_SPATIAL_AXIS + 1, FW_MAX_RANK)) return (sliding){0};
    sliding window = {(size_t)(fw_type_in(node, image).rank - FIRST_SPATIAL_AXIS)};
    window.stride = read_spatial(node, "stride", 1, window.count);
    window.before = read_spatial(node, "pre_padding", 0, window.count);
    window.after = read_spatial(node, "post_padding", 0, window.count);
    return window;
}

static fw_dims spatial_dims(const fw_type *type) {
    if (type->rank < FIRST_SPATIAL_AXIS) return FW_NO_DIMS;
    return (fw_dims){type->dims + FIRST_SPATIAL_AXIS, (size_t)(type->rank - FIRST_SPATIAL_AXIS)};
}

typedef struct {
    fw_tensor a, b;
    sliding window;
    fw_dims dilation;
} convolution;

static convolution read_convolution(fw_dumped_node *node, const char *first, const char *second) {
    convolution self = {fw_read_port(node, first)};
    self.b = fw_read_port(node, second);
    self.window = read_sliding(node, first, self.a);
    self.dilation = read_spatial(node, "dilation", 1, self.window.count);
    int rank = fw_type_in(node, self.a).rank;
    fw_expect_port_rank(node, second, self.b, rank, rank);
    fw_match_factors(node, first, &self.a, second, &self.b);
    return self;
}

/* No key gives the groups: they are the image's channels over the filter's. */
static void write_convolution(fw_dumped_node *node, const convolution *self, fw_type image, fw_type filter,
                              fw_attr extent, const char *port) {
    static const fw_spelling modes[] = {{"CROSS_CORRELATION", false}, {"CONVOLUTION", true}, {NULL}};
    bool flips = fw_word_field(&node->keys, "math_mode", modes, false);
    fw_dim channels = image.dims[FW_CHANNEL_AXIS];
    fw_dim each = filter.dims[FW_CHANNEL_AXIS];
    fw_dim groups = each && channels > each ? channels / each : 1;
    fw_tensor y =
        fw_apply(node->graph, node->op, FW_TENSORS(self->a, self->b),
                 FW_ATTRS(fw_ints_attr("stride", self->window.stride), fw_ints_attr("padding", self->window.before),
                          fw_ints_attr("padding_after", self->window.after), fw_ints_attr("dilation", self->dilation),
                          fw_int_attr("groups", groups), fw_flag_attr("flip", flips), extent));
    fw_write_port(node, port, fw_leaving_compute_type(node, y, port));
}

static const fw_attr no_attr = {"unset"};

void fw_import_convolution(fw_dumped_node *node) {
    convolution self = read_convolution(node, "X", "W");
    write_convolution(node, &self, fw_type_in(node, self.a), fw_type_in(node, self.b), no_attr, "Y");
}

static fw_type declared_gradient(fw_dumped_node *node, const char *port) {
    fw_type type = fw_declared_type(node, port);
    if (!type.rank) fw_complain(&node->outputs, port, "the dims of %s cannot be inferred, so it needs a dim", port);
    return type;
}

void fw_import_data_gradient(fw_dumped_node *node) {
    convolution self = read_convolution(node, "DY", "W");
    fw_type dx = declared_gradient(node, "DX");
    write_convolution(node, &self, dx, fw_type_in(node, self.b), fw_ints_attr("size", spatial_dims(&dx)), "DX");
}

void fw_import_weight_gradient(fw_dumped_node *node) {
    convolution self = read_convolution(node, "DY", "X");
    fw_type dw = declared_gradient(node, "DW");
    write_convolution(node, &self, fw_type_in(node, self.b), dw, fw_ints_attr("window", spatial_dims(&dw)), "DW");
}

typedef enum { MAX_POOL, AVERAGE_WITH_PADDING, AVERAGE_WITHOUT_PADDING, BILINEAR, NEAREST } resample_mode;
typedef enum { UNSTATED, ZEROS, LOWEST, EDGES } padding_mode;

static bool are_all(fw_dims list, fw_dim value) {
    FW_EACH (item, list)
        if (*item != value) return false;
    return true;
}

/* The IR counts positions within the image, and cuDNN within each window. */
static fw_tensor within_windows(fw_dumped_node *node, fw_tensor indices, fw_type image, fw_dims size, sliding window) {
    fw_graph *graph = node->graph;
    fw_type pooled = fw_type_in(node, indices);
    fw_tensor position = {0};
    for (size_t i = 0; i < window.count && !fw_has_failed(&node->keys); i++) {
        int axis = FIRST_SPATIAL_AXIS + (int)i;
        fw_tensor inner = fw_integer(graph, fw_count_along(graph, image, ~0U << (axis + 1)));
        fw_tensor quotient = fw_floor_div(graph, indices, inner);
        fw_tensor coordinate = fw_remainder(graph, quotient, fw_integer(graph, image.dims[axis]));
        fw_tensor windows = fw_as(graph, fw_positions_along(graph, pooled.rank, axis, pooled.dims[axis]), FW_I64);
        fw_tensor start = fw_mul(graph, windows, fw_integer(graph, window.stride.items[i]));
        start = fw_sub(graph, start, fw_integer(graph, window.before.items[i]));
        fw_tensor tap = fw_sub(graph, coordinate, start);
        position = i ? fw_add(graph, fw_mul(graph, position, fw_integer(graph, size.items[i])), tap) : tap;
    }
    return position;
}

static void import_pool(fw_dumped_node *node, resample_mode mode, padding_mode padding, fw_tensor x, fw_dims size,
                        sliding window) {
    static const fw_dim zeros[FW_MAX_RANK] = {0};
    fw_graph *graph = node->graph;
    bool reads_padding = mode != AVERAGE_WITHOUT_PADDING && !(are_all(window.before, 0) && are_all(window.after, 0));
    if (reads_padding && mode == AVERAGE_WITH_PADDING && padding == LOWEST)
        fw_complain(&node->keys, "padding_mode", "an average cannot include padding of -inf");
    if (reads_padding && (padding == EDGES || (padding == ZEROS && mode == MAX_POOL))) {
        x = fw_apply(graph, FW_OP_PAD, FW_TENSORS(x),
                     FW_ATTRS(fw_ints_attr("before", window.before), fw_ints_attr("after", window.after),
                              fw_text_attr("mode", padding == EDGES ? "edge" : "constant")));
        window.before = window.after = (fw_dims){zeros, window.count};
    }
    fw_attr kind = mode == MAX_POOL ? no_attr : fw_flag_attr("include_padding", mode == AVERAGE_WITH_PADDING);
    fw_attrs attrs =
        FW_ATTRS(fw_ints_attr("window", size), fw_ints_attr("stride", window.stride),
                 fw_ints_attr("padding", window.before), fw_ints_attr("padding_after", window.after), kind);
    bool has_index = mode == MAX_POOL && fw_wants_port(node, "Index");
    fw_tensors results =
        fw_apply_many(graph, mode == MAX_POOL ? FW_OP_MAX_POOL : FW_OP_AVG_POOL, FW_TENSORS(x), attrs, 1 + has_index);
    fw_write_port(node, "Y", results.items[0]);
    if (has_index)
        fw_write_port(node, "Index", within_windows(node, results.items[1], fw_type_in(node, x), size, window));
}

/* A dump keeps only the numerators of the window's fractions, so just the usual forms can be recognised: nearest with a
 * stride of 1/n, and bilinear with a stride of 1/2 and paddings of 1/2 and 1. */
static void import_upsampling(fw_dumped_node *node, resample_mode mode, padding_mode padding, fw_tensor x, fw_dims size,
                              sliding window) {
    bool is_linear = mode == BILINEAR;
    fw_type from = fw_type_in(node, x);
    fw_type to = fw_declared_type(node, "Y");
    bool is_usual = to.rank == from.rank && are_all(window.stride, 1) && are_all(size, is_linear ? 2 : 1) &&
                    (!is_linear || (padding == EDGES && are_all(window.after, 1))) && are_all(window.before, is_linear);
    for (int axis = FIRST_SPATIAL_AXIS; is_usual && axis < from.rank; axis++)
        is_usual = is_linear ? to.dims[axis] == 2 * from.dims[axis] : to.dims[axis] % from.dims[axis] == 0;
    if (!is_usual)
        fw_complain(&node->keys, "resample_mode",
                    "the dump lacks the denominators of its window, stride and padding, and what is left is not %s",
                    is_linear ? "a doubling with EDGE_VAL_PAD" : "an enlargement by whole factors");
    fw_write_results(node, FW_OP_RESAMPLE, FW_TENSORS(x),
                     FW_ATTRS(fw_ints_attr("size", spatial_dims(&to)),
                              fw_text_attr("mode", is_linear ? "linear_asymmetric" : "nearest")),
                     FW_PORTS("Y"));
}

void fw_import_resample(fw_dumped_node *node) {
    static const fw_spelling modes[] = {{"MAXPOOL", MAX_POOL},
                                        {"AVGPOOL_INCLUDE_PADDING", AVERAGE_WITH_PADDING},
                                        {"AVGPOOL_EXCLUDE_PADDING", AVERAGE_WITHOUT_PADDING},
                                        {"BILINEAR", BILINEAR},
                                        {"NEAREST", NEAREST},
                                        {NULL}};
    static const fw_spelling paddings[] = {
        {"ZERO_PAD", ZEROS}, {"NEG_INF_PAD", LOWEST}, {"EDGE_VAL_PAD", EDGES}, {NULL}};
    fw_record *keys = &node->keys;
    resample_mode mode = (resample_mode)fw_word_field(keys, fw_required(keys, "resample_mode"), modes, MAX_POOL);
    padding_mode padding = (padding_mode)fw_word_field(keys, "padding_mode", paddings, UNSTATED);
    /* Whether there is a port says the same. */
    FW_IGNORE(keys, "generate_index", "is_inference");
    fw_tensor x = fw_read_port(node, "X");
    sliding window = read_sliding(node, "X", x);
    fw_dims size = read_spatial(node, "window", 1, window.count);
    if (fw_has_failed(keys)) return;
    (mode == BILINEAR || mode == NEAREST ? import_upsampling : import_pool)(node, mode, padding, x, size, window);
}
