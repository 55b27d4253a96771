/* Convolutions in all three directions, with pointwise work before and after them. */
#include "base/integer.h"
#include "ir/product.h"
#include "tests/random/generator.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* About, so that the emulator takes a fraction of a second. */
enum { MOST_MULTIPLICATIONS = 3000000, MOST_POSITIONS = 600 };

typedef struct {
    value x, w, y; /* shapes */
    int64_t groups;
    bool suits_tma;                        /* channels last, and enough of them for whole steps */
    value stride, dilation, before, after; /* lists, by spatial axis */
} convolution;

static void choose_channels(generator *g, convolution *c) {
    const char *counts = one_in(g, 3) ? "1|2|3|3|5|7|12|17|33" : "8|8|16|16|24|32|40|64|64|72|128";
    if (c->suits_tma) counts = "32|32|40|56|64|64|64|72|96|128";
    bool is_depthwise = !c->suits_tma && one_in(g, 5);
    c->groups = number_among(g, is_depthwise ? counts : "1|1|1|1|1|1|2|3|4");
    int64_t inputs = is_depthwise ? 1 : number_among(g, counts);
    int64_t outputs = number_among(g, is_depthwise ? "1|1|1|2" : counts);
    c->x.dims[FW_CHANNEL_AXIS] = number(g, c->groups * inputs);
    c->w.dims[0] = c->y.dims[FW_CHANNEL_AXIS] = number(g, c->groups * outputs);
    c->w.dims[FW_CHANNEL_AXIS] = number(g, inputs);
}

static void choose_windows(generator *g, convolution *c, int axes) {
    static const char *const sizes_by_axes[] = {"1|2|3|3|4|5|7", "1|1|2|3|3|3|3|5", "1|2|3|3"};
    bool is_square = !one_in(g, 3);
    bool is_uneven = one_in(g, 4);
    c->stride.rank = c->dilation.rank = c->before.rank = c->after.rank = axes;
    fw_window window = {0};
    for (int i = 0; i < axes; i++) {
        if (!i || !is_square) {
            window.size = number_among(g, sizes_by_axes[axes - 1]);
            window.stride = number_among(g, "1|1|1|1|2|2|2|3");
            window.dilation = number_among(g, "1|1|1|1|1|2|3");
            window.before = one_in(g, 2) ? window.size / 2 * window.dilation : number_among(g, "0|0|0|1|2|3");
        }
        c->w.dims[FW_FIRST_SPATIAL_AXIS + i] = number(g, window.size);
        c->stride.dims[i] = number(g, window.stride);
        c->dilation.dims[i] = number(g, window.dilation);
        c->before.dims[i] = number(g, window.before);
        c->after.dims[i] = number(g, is_uneven ? below(g, 4) : window.before);
    }
}

/* Every size, named ones too, leaves room for a window. */
static void choose_image(generator *g, convolution *c, int axes) {
    c->x.dims[0] = c->y.dims[0] = some_extent(g, 4);
    int64_t each_position = fw_greater(1, c->x.dims[0].value) * element_count(&c->w);
    double positions = fmin(MOST_POSITIONS, (double)MOST_MULTIPLICATIONS / (double)each_position);
    for (int i = 0; i < axes; i++) {
        int axis = FW_FIRST_SPATIAL_AXIS + i;
        int64_t stride = c->stride.dims[i].value;
        int64_t shortest = (c->w.dims[axis].value - 1) * c->dilation.dims[i].value + 1 - c->before.dims[i].value -
                           c->after.dims[i].value;
        extent spare = some_extent(g, fw_greater(1, (int64_t)pow(positions, 1.0 / axes) * stride));
        c->x.dims[axis] = plus(g, spare, fw_greater(shortest, 0));
        c->y.dims[axis] = divided_up(g, plus(g, c->x.dims[axis], 1 - shortest), stride);
    }
}

static convolution some_convolution(generator *g) {
    int axes = (int)number_among(g, "1|2|2|2|2|3");
    convolution c = {.suits_tma = g->prefers_channels_last && one_in(g, 2)};
    c.x.type = fw_dtype_from_name(one_of(g, "f16|f16|f16|f16|bf16|bf16|bf16|bf16|f32|f32|f32|f32|f64|f8e4m3|i8"));
    c.x.rank = FW_FIRST_SPATIAL_AXIS + axes;
    c.w = c.y = c.x;
    choose_channels(g, &c);
    choose_windows(g, &c, axes);
    choose_image(g, &c, axes);
    return c;
}

static const char *attributes_text(generator *g, const convolution *c) {
    fw_text text = {.arena = g->arena};
    fw_text_printf(&text, "stride=%s, dilation=%s, padding=%s, groups=%" PRId64, dims_text(g, &c->stride),
                   dims_text(g, &c->dilation), dims_text(g, &c->before), c->groups);
    if (!same_dims(&c->before, &c->after)) fw_text_printf(&text, ", padding_after=%s", dims_text(g, &c->after));
    if (one_in(g, 6)) fw_text_add(&text, ", flip=true");
    if (c->x.type == FW_F32 && !one_in(g, 3)) fw_text_add(&text, ", precision=tf32");
    return fw_text_string(&text);
}

static const char *spatial_text(generator *g, const value *shape) {
    value list = {0};
    for (int axis = FW_FIRST_SPATIAL_AXIS; axis < shape->rank; axis++) list.dims[list.rank++] = shape->dims[axis];
    return dims_text(g, &list);
}

static value for_each_channel(generator *g, value shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (axis != FW_CHANNEL_AXIS) shape.dims[axis] = number(g, 1);
    return shape;
}

const int *channels_last_order(int rank) {
    static const int orders[][FW_MAX_RANK] = {{0, 2, 1}, {0, 2, 3, 1}, {0, 2, 3, 4, 1}};
    int axes = rank - FW_FIRST_SPATIAL_AXIS;
    return axes >= 1 && axes <= FW_MOST_SPATIAL_AXES ? orders[axes - 1] : NULL;
}

static value tensor_input(generator *g, value shape) {
    bool is_channels_last = g->prefers_channels_last != one_in(g, 10);
    return ordered_input(g, shape, is_channels_last ? channels_last_order(shape.rank) : (const int[]){0, 1, 2, 3, 4});
}

/* A prologue need not keep zeros, so the padding must come after it. */
static const char *some_images(generator *g, value shape) {
    value x = tensor_input(g, shape);
    if (!one_in(g, 4)) return x.name;
    x = append(g, FW_F32, "mul(%s, %s)", x.name, new_input(g, for_each_channel(g, shape)).name);
    x = append(g, FW_F32, "add(%s, %s)", x.name, new_input(g, for_each_channel(g, shape)).name);
    return append(g, shape.type, "%s(%s)", one_of(g, "relu|relu|silu"), x.name).name;
}

void append_convolution(generator *g) {
    g->prefers_channels_last = !one_in(g, 3);
    convolution c = some_convolution(g);
    const char *attributes = attributes_text(g, &c);
    fw_dtype type = one_in(g, 3) ? FW_F32 : FW_NO_TYPE;
    int64_t direction = below(g, 4);
    const char *first = some_images(g, direction < 2 ? c.x : c.y);
    const char *second = direction < 3 ? tensor_input(g, c.w).name : some_images(g, c.x);
    value result;
    if (direction < 2)
        result = append(g, type, "convolution(%s, %s, %s)", first, second, attributes);
    else if (direction == 2)
        result = append(g, type, "convolution_backward_data(%s, %s, size=%s, %s)", first, second, spatial_text(g, &c.x),
                        attributes);
    else
        result = append(g, type, "convolution_backward_weight(%s, %s, window=%s, %s)", first, second,
                        spatial_text(g, &c.w), attributes);
    if (one_in(g, 2)) result = append_epilogue(g, result, for_each_channel(g, result));
    if (fw_is_float(result.type) && one_in(g, 10))
        append_pair(g, FW_F32, FW_F32, fw_format(g->arena, "genstats(%s)", result.name));
}

/* On any tensor there is, with windows and padding that keep the size of its images. */
void propose_convolution(generator *g) {
    value first = some_value(g, FW_FIRST_SPATIAL_AXIS + 1);
    value w = first;
    value padding = {0};
    for (int axis = FW_FIRST_SPATIAL_AXIS; axis < first.rank; axis++) {
        padding.dims[padding.rank++] = number(g, below(g, 2));
        w.dims[axis] = number(g, 2 * padding.dims[padding.rank - 1].value + 1);
    }
    bool is_forward = g->op == FW_OP_CONVOLUTION;
    w.dims[is_forward] = first.dims[FW_CHANNEL_AXIS];
    w.dims[!is_forward] = some_extent(g, 16);
    value second = w;
    if (g->op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT) {
        second = first;
        second.dims[FW_CHANNEL_AXIS] = w.dims[FW_CHANNEL_AXIS];
        argument(g, "window=%s", spatial_text(g, &w));
    }
    if (one_in(g, 8)) second.type = FW_NO_TYPE;
    argument(g, "%s=%s", is_forward ? "x" : "dy", first.name);
    argument(g, "%s=%s", g->op == FW_OP_CONVOLUTION_BACKWARD_WEIGHT ? "x" : "w", value_shaped(g, second).name);
    argument(g, "padding=%s", dims_text(g, &padding));
    if (g->op == FW_OP_CONVOLUTION_BACKWARD_DATA && one_in(g, 2)) {
        for (int i = 0; i < padding.rank; i++) padding.dims[i] = number(g, between(g, 1, 2));
        argument(g, "stride=%s", dims_text(g, &padding));
    }
}
