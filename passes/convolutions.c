/* Prepares convolutions for loaders that move whole runs of channels. Run it before fusion, whose estimates then see
 * the layout that convolutions want; the layout pass may still choose another. */
#include "base/integer.h"
#include "ir/product.h"
#include "passes/decompose/decomposition.h"
#include "passes/runner.h"

#include <string.h>

enum { SHORT_COPY_BYTES = 8, COPY_BYTES = 16, FEWEST_OUTPUTS = 8, LEAST_IMAGE_PER_BORDER = 4 };

/* `border` is the convolution whose padding `x` takes on too, or NULL. */
static fw_tensor with_channels(fw_graph *graph, fw_tensor x, fw_dim channels, const fw_convolution *border) {
    fw_dims dims = fw_tensor_dims(graph, x);
    fw_dim before[FW_MAX_RANK] = {0};
    fw_dim after[FW_MAX_RANK] = {[FW_CHANNEL_AXIS] = channels - dims.items[FW_CHANNEL_AXIS]};
    for (int i = 0; border && i < border->axes; i++) {
        before[FW_FIRST_SPATIAL_AXIS + i] = border->windows[i].before;
        after[FW_FIRST_SPATIAL_AXIS + i] = border->windows[i].after;
    }
    return fw_apply(graph, FW_OP_PAD, FW_TENSORS(x),
                    FW_ATTRS(fw_ints_attr("before", (fw_dims){before, dims.count}),
                             fw_ints_attr("after", (fw_dims){after, dims.count})));
}

static bool has_thin_border(const fw_graph *graph, const fw_convolution *c) {
    for (int i = 0; i < c->axes; i++)
        if (c->windows[i].before + c->windows[i].after >
            fw_dim_most(graph, c->x.dims[FW_FIRST_SPATIAL_AXIS + i]) / LEAST_IMAGE_PER_BORDER)
            return false;
    return true;
}

static fw_attrs without_padding(fw_arena *arena, fw_attrs own) {
    fw_attr *attrs = FW_COPY(arena, fw_attr, own.items, own.count);
    for (size_t i = 0; i < own.count; i++)
        if (!strcmp(attrs[i].name, "padding") || !strcmp(attrs[i].name, "padding_after")) attrs[i].kind = FW_ATTR_UNSET;
    return (fw_attrs){attrs, own.count};
}

/* An image of three channels gains a fourth, of zeros, so that each pixel is one aligned copy. Checking the image's
 * bounds would cost more than such a copy does, so the convolution's padding moves into the image too. */
static bool pad_channels(fw_pass_context *context, fw_graph *graph, fw_node node) {
    const fw_convolution c = fw_convolution_of(graph, node);
    fw_dim channels = c.x.dims[FW_CHANNEL_AXIS];
    int bits = fw_dtype_bits(c.x.dtype);
    bool has_taps = fw_size_product(graph->sizes, &c.w.dims[FW_FIRST_SPATIAL_AXIS], (size_t)c.axes) > 1;
    if (c.groups != 1 || !fw_dim_is_number(channels) || bits < 8 || channels * bits / 8 % SHORT_COPY_BYTES == 0 ||
        !has_taps || fw_dim_most(graph, c.w.dims[0]) < FEWEST_OUTPUTS || c.w.dtype == FW_F8E8M0 ||
        c.x.dtype == FW_F8E8M0)
        return false;
    fw_dim padded =
        fw_round_up(channels, (channels * bits / 8 < SHORT_COPY_BYTES ? SHORT_COPY_BYTES : COPY_BYTES) * 8 / bits);
    bool is_forward = fw_node_op(graph, node) == FW_OP_CONVOLUTION;
    bool takes_border = padded * bits / 8 <= COPY_BYTES && has_thin_border(graph, &c);
    fw_tensor operands[] = {fw_node_input(graph, node, 0), fw_node_input(graph, node, 1)};
    if (is_forward) operands[1] = with_channels(graph, operands[1], padded, NULL);
    fw_tensor *image = &operands[!is_forward];
    *image = with_channels(graph, *image, padded, takes_border ? &c : NULL);
    fw_attrs attrs = fw_node_attrs(graph, node);
    fw_tensor result = fw_node_result(graph, node, 0);
    fw_tensor wide = fw_apply(graph, fw_node_op(graph, node), (fw_tensors){operands, 2},
                              takes_border ? without_padding(context->scratch, attrs) : attrs);
    wide = fw_as(graph, wide, fw_tensor_type(graph, result));
    fw_replace(graph, result, is_forward ? wide : fw_sliced(graph, wide, FW_CHANNEL_AXIS, 0, channels));
    return true;
}

fw_status fw_pass_convolutions(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule rules[] = {{"pad-channels", FW_OP_CONVOLUTION, pad_channels},
                                    {"pad-gradient-channels", FW_OP_CONVOLUTION_BACKWARD_WEIGHT, pad_channels}};
    FW_TRY(fw_rewrite(context, graph, rules, FW_COUNT(rules)));
    FW_EACH_NODE (node, graph) {
        /* Depthwise kernels run as well in any layout. */
        if (!fw_is_convolution(fw_node_op(graph, node)) || fw_convolution_of(graph, node).w.dims[FW_CHANNEL_AXIS] == 1)
            continue;
        for (size_t i = 0; i < 2; i++) fw_put_channels_last(graph, fw_node_input(graph, node, i));
    }
    return FW_OK;
}
