/* Tensors and nodes of a draft, and their layouts. */
#include "frontend/cudnn_json/export_draft.h"

#include "base/integer.h"
#include "frontend/cudnn_json/spelling.h"

#include <assert.h>

fw_type fw_at_rank(fw_type type, int rank) {
    assert(rank >= type.rank && rank <= FW_MAX_RANK);
    fw_type padded = {type.dtype, rank};
    for (int axis = 0, added = rank - type.rank; axis < rank; axis++)
        padded.dims[axis] = axis < added ? 1 : type.dims[axis - added];
    return padded;
}

int64_t fw_count_of(fw_type type) {
    int64_t count = 1;
    for (int axis = 0; axis < type.rank; axis++) count *= type.dims[axis];
    return count;
}

static fw_type without_unit_axes(fw_type type) {
    fw_type kept = {type.dtype};
    for (int axis = 0; axis < type.rank; axis++)
        if (type.dims[axis] != 1) kept.dims[kept.rank++] = type.dims[axis];
    return kept;
}

bool fw_differ_in_unit_axes(fw_type a, fw_type b) {
    a = without_unit_axes(a);
    b = without_unit_axes(b);
    return fw_dims_equal(&a, &b);
}

/* A new unit axis steps over all the axes after it. */
void fw_draft_lay_out(fw_draft_tensor *tensor, fw_type dims, const fw_dim *strides) {
    int64_t extent = 1;
    for (int axis = tensor->type.rank - 1, old = dims.rank - 1; axis >= 0; axis--) {
        fw_dim dim = tensor->type.dims[axis];
        while (dim != 1 && old > 0 && dims.dims[old] == 1) old--;
        tensor->strides[axis] = old >= 0 && dims.dims[old] == dim ? strides[old--] : extent;
        extent = fw_greater(extent, dim * tensor->strides[axis]);
    }
}

/* Ties, and all the axes if there is no model, are in row-major order. */
static bool lies_inside(const fw_draft_tensor *model, int inner, int outer) {
    if (!model || model->strides[inner] == model->strides[outer]) return inner > outer;
    return model->strides[inner] < model->strides[outer];
}

static void pack_like(fw_draft_tensor *tensor, const fw_draft_tensor *model) {
    for (int outer = 0; outer < tensor->type.rank; outer++) {
        tensor->strides[outer] = 1;
        for (int inner = 0; inner < tensor->type.rank; inner++)
            if (lies_inside(model, inner, outer)) tensor->strides[outer] *= tensor->type.dims[inner];
    }
}

fw_draft_tensor *fw_draft_new_tensor(fw_draft *draft, fw_draft_role role, fw_type type) {
    fw_draft_tensor *tensor = FW_NEW(draft->arena, fw_draft_tensor, 1);
    *tensor = (fw_draft_tensor){role, type};
    pack_like(tensor, NULL);
    FW_PUSH(draft->arena, draft->tensors, tensor);
    return tensor;
}

fw_draft_tensor *fw_draft_refused(fw_draft *draft, fw_type type, fw_draft_refusal refusal) {
    fw_draft_tensor *tensor = fw_draft_new_tensor(draft, FW_DRAFT_VIRTUAL, type);
    tensor->producer = FW_NEW(draft->arena, fw_draft_node, 1);
    tensor->producer->refusal = FW_COPY(draft->arena, fw_draft_refusal, &refusal, 1);
    return tensor;
}

const fw_draft_refusal *fw_draft_refusal_of(const fw_draft_tensor *tensor) {
    return tensor->producer ? tensor->producer->refusal : NULL;
}

fw_draft_node *fw_draft_begin(fw_draft *draft, const char *tag, fw_dtype compute) {
    fw_draft_node *node = FW_NEW(draft->arena, fw_draft_node, 1);
    *node = (fw_draft_node){tag, fw_json_new(draft->arena)};
    if (compute) fw_json_put_text(node->keys, "compute_data_type", fw_spell(fw_type_spellings, compute));
    return node;
}

void fw_draft_input(fw_draft *draft, fw_draft_node *node, const char *port, fw_draft_tensor *tensor) {
    assert(!node->outputs.count);
    if (!tensor) return;
    tensor->is_read = true;
    if (!node->refusal) node->refusal = fw_draft_refusal_of(tensor);
    if (!node->refusal && tensor->ragged_offsets) node->refusal = fw_draft_refusal_of(tensor->ragged_offsets);
    FW_PUSH(draft->arena, node->inputs, (fw_draft_port){port, tensor});
}

fw_draft_tensor *fw_draft_output(fw_draft *draft, fw_draft_node *node, const char *port, fw_type type,
                                 const fw_draft_tensor *model) {
    if (!node->outputs.count) FW_PUSH(draft->arena, draft->nodes, node);
    fw_draft_tensor *tensor = fw_draft_new_tensor(draft, FW_DRAFT_VIRTUAL, type);
    tensor->producer = node;
    pack_like(tensor, model);
    FW_PUSH(draft->arena, node->outputs, (fw_draft_port){port, tensor});
    return tensor;
}

void fw_draft_put_null(json_t *keys, const char *key) { fw_json_put_text(keys, key, NULL); }

void fw_draft_put_list(json_t *keys, const char *key, const int64_t *items, int count) {
    json_t *list = fw_json_put_array(keys, key);
    for (int i = 0; i < count; i++) fw_json_put_integer(list, NULL, items[i]);
}
