#include "runtime/cudnn/script.h"

#include "base/dtype.h"
#include "runtime/cudnn/api.h"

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
    case FW_CUDNN_AVOIDED_NOTES:
    case FW_CUDNN_REQUIRED_NOTES:
    case FW_CUDNN_CACHES_KERNELS:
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
    case FW_CUDNN_HEURISTICS: return is_position(row->value, FW_CUDNN_ASK_ALL + 1);
    case FW_CUDNN_MOST_WORKSPACE:
    case FW_CUDNN_MOST_SHARED:
    case FW_CUDNN_ENGINE: return row->value >= 0;
    case FW_CUDNN_KNOB: return is_position(row->key, FW_CUDNN_KNOB_TYPES);
    case FW_CUDNN_FAULTS: return !((uint64_t)row->value >> FW_CUDNN_FAULT_COUNT);
    default: return false;
    }
}

static void take_choice(const fw_cudnn_row *row, fw_cudnn_choice *choice) {
    switch (row->kind) {
    case FW_CUDNN_HEURISTICS: choice->heuristics = (fw_cudnn_heuristics)row->value; break;
    case FW_CUDNN_AVOIDED_NOTES: choice->avoided = (fw_cudnn_notes)row->value; break;
    case FW_CUDNN_REQUIRED_NOTES: choice->required = (fw_cudnn_notes)row->value; break;
    case FW_CUDNN_MOST_WORKSPACE: choice->most_workspace = row->value; break;
    case FW_CUDNN_MOST_SHARED: choice->most_shared = row->value; break;
    case FW_CUDNN_CACHES_KERNELS: choice->caches_kernels = row->value; break;
    case FW_CUDNN_FAULTS: choice->faults = (fw_cudnn_faults)row->value; break;
    case FW_CUDNN_ENGINE:
        choice->stored.engine = row->value;
        if (row->type) choice->pinned.engine = row->value;
        break;
    case FW_CUDNN_KNOB:
        fw_cudnn_set_knob(&choice->stored, row->key, row->value);
        if (row->type) fw_cudnn_set_knob(&choice->pinned, row->key, row->value);
        break;
    default: break;
    }
}

static void take_row(reader *r, const fw_cudnn_row *row, fw_cudnn_script *script) {
    if (row->kind == FW_CUDNN_ELEMENT || row->kind == FW_CUDNN_SIZE_ELEMENT) return;
    r->attribute = row->kind == FW_CUDNN_ATTRIBUTE ? row : NULL;
    r->binding_count += fw_cudnn_binds(row);
    if (row->kind == FW_CUDNN_DESCRIPTOR) {
        r->descriptor = row;
        r->descriptor_count++;
    }
    take_choice(row, &script->choice);
}

fw_status fw_cudnn_read_script(const fw_library_call *call, fw_cudnn_script *script) {
    *script = (fw_cudnn_script){.size_count = call->sizes.count, .choice = fw_cudnn_free_choice()};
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
