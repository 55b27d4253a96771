#include "runtime/cudnn/replay.h"

#include <assert.h>

typedef struct {
    const fw_cudnn_builder *builder;
    const int64_t *sizes;
    fw_cudnn_descriptors made;
} replay;

static size_t element_size(int type) {
    switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_FRACTION: /* which takes two elements */
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return sizeof(int64_t);
    default: return sizeof(int32_t);
    }
}

static fw_status replay_attribute(const replay *r, const fw_cudnn_row *attribute, const fw_cudnn_row *end) {
    assert(r->made.items && "the script was checked");
    fw_text elements = {.arena = r->builder->arena};
    int64_t count = 0;
    for (const fw_cudnn_row *row = attribute + 1; row < end; row++, count++) {
        if (row->kind != FW_CUDNN_ELEMENT && row->kind != FW_CUDNN_SIZE_ELEMENT) break;
        const void *element = row->kind == FW_CUDNN_SIZE_ELEMENT ? &r->sizes[row->value] : &row->value;
        if (attribute->type == CUDNN_TYPE_BACKEND_DESCRIPTOR) element = (const void *)&r->made.items[row->value - 1];
        fw_text_write(&elements, element, element_size(attribute->type));
    }
    return FW_CUDNN_CALL(r->builder->api, cudnnBackendSetAttribute, FW_LAST(r->made),
                         (cudnnBackendAttributeName_t)attribute->key, (cudnnBackendAttributeType_t)attribute->type,
                         attribute->type == CUDNN_TYPE_FRACTION ? count / 2 : count, elements.data);
}

static fw_status replay_rows(replay *r, const fw_cudnn_script *script, fw_cudnn_shapes shapes) {
    const fw_cudnn_builder *builder = r->builder;
    FW_EACH (row, script->rows) {
        if (row->kind == FW_CUDNN_ATTRIBUTE) FW_TRY(replay_attribute(r, row, script->rows.items + script->rows.count));
        if (row->kind != FW_CUDNN_DESCRIPTOR) continue;
        if (r->made.count) FW_TRY(fw_cudnn_finalize(builder, FW_LAST(r->made)));
        FW_PUSH(builder->arena, r->made, NULL);
        FW_TRY(fw_cudnn_create(builder, (cudnnBackendDescriptorType_t)row->key, &FW_LAST(r->made)));
    }
    assert(r->made.items && "the script was checked");
    cudnnBackendDescriptor_t graph = FW_LAST(r->made);
    FW_TRY(fw_cudnn_put_handle(builder, graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
    if (shapes == FW_CUDNN_DYNAMIC_SHAPES)
        FW_TRY(fw_cudnn_put(builder, graph, CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, CUDNN_TYPE_BOOLEAN,
                            &(bool){true}));
    return fw_cudnn_finalize(builder, graph);
}

fw_status fw_cudnn_replay(const fw_cudnn_builder *builder, const fw_cudnn_script *script, const int64_t *sizes,
                          fw_cudnn_shapes shapes, cudnnBackendDescriptor_t *graph) {
    replay r = {builder, sizes};
    fw_status status = replay_rows(&r, script, shapes);
    if (status) return fw_status_within(status, (fw_location){0}, "descriptor %%%zu", r.made.count);
    *graph = FW_LAST(r.made);
    return FW_OK;
}
