/* No key says at which stage a dump was taken, so each of the build's changes is told by its own traces. */
#include "frontend/cudnn_json/layout.h"
#include "ir/attention.h"

#include <string.h>

/* Asking for a port here must not count as understanding it. */
static fw_dumped_tensor *peek(const fw_dumped_node *node, fw_record ports, const char *port) {
    ports.asked = (fw_map){0};
    return fw_tensor_on(node->dump, &ports, port);
}

static bool has_attention_shape(const fw_dumped_tensor *tensor) {
    return tensor && tensor->type.rank == FW_ATTENTION_RANK && tensor->stride_count;
}

static void swap_last_axes(fw_dim *values) {
    fw_dim rows = values[FW_ROW_AXIS];
    values[FW_ROW_AXIS] = values[FW_FEATURE_AXIS];
    values[FW_FEATURE_AXIS] = rows;
}

static void transpose(fw_dumped_tensor *tensor) {
    swap_last_axes(tensor->type.dims);
    swap_last_axes(tensor->strides);
}

/* The frontend demands that features have unit stride, so a tensor that has it along its rows has been transposed. */
static void restore_features(const fw_dumped_node *node, const char *port, const char *partner_port,
                             const char *scale_port) {
    fw_dumped_tensor *tensor = peek(node, node->inputs, port);
    const fw_dumped_tensor *partner = peek(node, node->inputs, partner_port);
    if (!has_attention_shape(tensor) || !has_attention_shape(partner)) return;
    fw_dim features = partner->type.dims[FW_FEATURE_AXIS];
    if (tensor->type.dims[FW_ROW_AXIS] != features || tensor->strides[FW_ROW_AXIS] != 1) return;
    if (tensor->type.dims[FW_FEATURE_AXIS] == features && tensor->strides[FW_FEATURE_AXIS] == 1) return;
    transpose(tensor);
    fw_dumped_tensor *scale = peek(node, node->inputs, scale_port);
    if (has_attention_shape(scale) && scale->reordering == FW_IN_SCALE_TILES) transpose(scale);
}

/* The build turns a virtual slice into a pointer into its input, which the user never binds. */
static void restore_slice(const fw_dumped_node *node) {
    const fw_dumped_tensor *x = peek(node, node->inputs, "X");
    fw_dumped_tensor *y = peek(node, node->outputs, "Y");
    if (!x || !y || !y->readers || !y->stride_count) return;
    const json_t *steps = json_object_get(node->keys.json, "slice_strides");
    for (int axis = 0; axis < y->type.rank; axis++) {
        const json_t *step = json_array_get(steps, (size_t)axis);
        int64_t stride = 0;
        if (__builtin_mul_overflow(x->strides[axis], step ? json_integer_value(step) : 1, &stride)) return;
        if (y->strides[axis] != stride) return;
    }
    y->is_virtual = true;
}

/* The build gives these scales strides that step over tiles of 128 features, and so no longer suit their dims. */
static void restore_tiled_strides(const fw_dumped_node *node, const char *port) {
    fw_dumped_tensor *scales = peek(node, node->inputs, port);
    if (!has_attention_shape(scales) || scales->reordering != FW_IN_SCALE_TILES) return;
    const fw_dim *dims = scales->type.dims;
    if (scales->strides[FW_ROW_AXIS] != dims[FW_BATCH_AXIS] * dims[FW_HEAD_AXIS] * dims[FW_ROW_AXIS] * 128) return;
    scales->stride_count = 0;
    fw_lay_out(scales, fw_row_major_order(FW_ATTENTION_RANK));
}

void fw_undo_build(fw_dump *dump) {
    FW_EACH (tensor, dump->tensors)
        if (!(*tensor)->has_uid) return; /* the build would have given it one */
    FW_EACH (entry, dump->nodes) {
        const fw_dumped_node *node = *entry;
        if (!strcmp(node->tag, "SLICE")) restore_slice(node);
        if (strncmp(node->tag, "SDPA", strlen("SDPA")) != 0) continue;
        restore_features(node, "K", "Q", "Descale_K");
        restore_features(node, "V", "dO", "Descale_V");
        restore_tiled_strides(node, "Descale_Q_T");
        restore_tiled_strides(node, "Descale_K_T");
    }
}
