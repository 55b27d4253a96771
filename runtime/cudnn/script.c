#include "runtime/cudnn/script.h"

#include "base/dtype.h"
#include "runtime/cudnn/api.h"

#include <limits.h>

typedef struct {
    const fw_library_call *call;
    const fw_cudnn_row *descriptor, *attribute; /* those that the next row may add to */
    int64_t descriptor_count;
    size_t binding_count;
} reader;

static bool is_position(int64_t position, size_t count) { return position >= 0 && (size_t)position < count; }

static bool is_valid(const reader *r, const fw_cudnn_row *row) {
    switch (row->kind) {
    case FW_CUDNN_DESCRIPTOR:
    case FW_CUDNN_BIND_LITERAL: return true;
    case FW_CUDNN_ATTRIBUTE: return r->descriptor && row->type != CUDNN_TYPE_HANDLE && row->type != CUDNN_TYPE_VOID_PTR;
    case FW_CUDNN_ELEMENT:
        return r->attribute && (r->attribute->type != CUDNN_TYPE_BACKEND_DESCRIPTOR ||
                                (row->value >= 1 && row->value < r->descriptor_count));
    case FW_CUDNN_SIZE_ELEMENT:
        return r->attribute && r->attribute->type == CUDNN_TYPE_INT64 && is_position(row->value, r->call->sizes.count);
    case FW_CUDNN_BIND_BUFFER: return is_position(row->value, r->call->buffers.count);
    case FW_CUDNN_BIND_REAL:
    case FW_CUDNN_BIND_INTEGER: return is_position(row->value, r->call->buffers.count) && fw_is_dtype(row->type);
    case FW_CUDNN_BIND_SIZE: return is_position(row->value, r->call->sizes.count) && fw_is_dtype(row->type);
    case FW_CUDNN_AVOID_NOTE: return is_position(row->key, CHAR_BIT * sizeof(unsigned));
    case FW_CUDNN_START_AT: return row->value >= 0;
    default: return false;
    }
}

static void take_row(reader *r, const fw_cudnn_row *row, fw_cudnn_script *script) {
    if (row->kind == FW_CUDNN_ELEMENT || row->kind == FW_CUDNN_SIZE_ELEMENT) return;
    r->attribute = row->kind == FW_CUDNN_ATTRIBUTE ? row : NULL;
    r->binding_count += fw_cudnn_binds(row);
    switch (row->kind) {
    case FW_CUDNN_DESCRIPTOR:
        r->descriptor = row;
        r->descriptor_count++;
        break;
    case FW_CUDNN_AVOID_NOTE: script->avoided_notes |= 1U << row->key; break;
    case FW_CUDNN_START_AT: script->first_configuration = (size_t)row->value; break;
    default: break;
    }
}

fw_status fw_cudnn_read_script(const fw_library_call *call, fw_cudnn_script *script) {
    *script = (fw_cudnn_script){.size_count = call->sizes.count};
    script->rows.items = call->code.data;
    script->rows.count = call->code.size / sizeof(fw_cudnn_row);
    reader r = {.call = call};
    FW_EACH (row, script->rows) {
        if (!is_valid(&r, row))
            return FW_FAIL(FW_INVALID, "row %td of the cuDNN call is not valid", row - script->rows.items);
        take_row(&r, row, script);
    }
    if (call->code.size % sizeof(fw_cudnn_row) || !r.descriptor ||
        r.descriptor->key != CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        return FW_FAIL(FW_INVALID, "the cuDNN call does not end in an operation graph");
    if (r.binding_count > FW_CUDNN_MAX_BINDINGS)
        return FW_FAIL(FW_INVALID, "the cuDNN call binds more than %d tensors", FW_CUDNN_MAX_BINDINGS);
    return FW_OK;
}
