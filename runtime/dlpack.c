/* Executing on DLPack tensors: what they say of themselves is checked against the plan, and they become plain bindings.
 */
#include "runtime/dlpack.h"

#include "base/dtype.h"
#include "runtime/program.h"

#include <alloca.h>
#include <string.h>

static const uint8_t type_codes[FW_DTYPE_COUNT] = {
    [FW_F64] = FW_DL_FLOAT,   [FW_F32] = FW_DL_FLOAT,   [FW_F16] = FW_DL_FLOAT,   [FW_BF16] = FW_DL_BFLOAT,
    [FW_F8E4M3] = FW_DL_E4M3, [FW_F8E5M2] = FW_DL_E5M2, [FW_F8E8M0] = FW_DL_E8M0, [FW_F4E2M1] = FW_DL_E2M1,
    [FW_I64] = FW_DL_INT,     [FW_I32] = FW_DL_INT,     [FW_I16] = FW_DL_INT,     [FW_I8] = FW_DL_INT,
    [FW_U8] = FW_DL_UINT,     [FW_I4] = FW_DL_INT,      [FW_BOOL] = FW_DL_BOOL,
};

typedef struct {
    const fw_program *program;
    fw_execution execution;
} dlpack_call;

/* PyTorch holds four-bit elements two to a lane pair, and counts the pairs. */
static bool is_in_pairs(const fw_dl_tensor *given) { return given->type_bits == 4 && given->type_lanes == 2; }

static bool has_type(const fw_dl_tensor *given, fw_dtype type) {
    return given->type_code == type_codes[type] && given->type_bits == fw_dtype_bits(type) &&
           (given->type_lanes == 1 || is_in_pairs(given));
}

static fw_status check_type(const fw_plan_tensor_data *tensor, const fw_dl_tensor *given) {
    if (has_type(given, tensor->type)) return FW_OK;
    for (fw_dtype type = FW_NO_TYPE + 1; fw_is_dtype(type); type++)
        if (has_type(given, type))
            return FW_FAIL(FW_INVALID, "%s is %s, and the plan needs %s", tensor->name, fw_dtype_name(type),
                           fw_dtype_name(tensor->type));
    return FW_FAIL(FW_INVALID, "%s has DLPack type %d with %d bits and %d lanes, and the plan needs %s", tensor->name,
                   given->type_code, given->type_bits, given->type_lanes, fw_dtype_name(tensor->type));
}

static fw_status check_device(const fw_device *device, const fw_plan_tensor_data *tensor, const fw_dl_tensor *given) {
    bool is_on_host = given->device_type == FW_DL_CPU || given->device_type == FW_DL_PINNED;
    if (tensor->role == FW_ROLE_SCALAR || device->kind == FW_DEVICE_CPU)
        return is_on_host ? FW_OK : FW_FAIL(FW_INVALID, "%s must be on the CPU", tensor->name);
    if (given->device_type == FW_DL_MANAGED) return FW_OK;
    if (given->device_type != FW_DL_CUDA)
        return FW_FAIL(FW_INVALID, "%s is on %s, and the program is on cuda:%d", tensor->name,
                       is_on_host ? "the CPU" : "a device that is not CUDA's", device->ordinal);
    if (given->device_id == device->ordinal) return FW_OK;
    return FW_FAIL(FW_INVALID, "%s is on cuda:%d, and the program is on cuda:%d", tensor->name, given->device_id,
                   device->ordinal);
}

/* Products wrap, and what comes of an absurd shape then fails to match. */
static int64_t times(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

static void take_strides(const fw_dl_tensor *given, fw_sighting *seen) {
    seen->has_strides = true;
    int64_t row_major = 1;
    for (int axis = given->rank - 1; axis >= 0; axis--) {
        seen->strides[axis] = given->strides ? given->strides[axis] : row_major;
        row_major = times(row_major, seen->dims[axis]);
    }
}

/* The pairs lie along the plan's last axis of unit stride. */
static fw_status unpair(fw_sighting *seen) {
    const fw_plan_tensor_data *tensor = seen->tensor;
    int paired = tensor->rank - 1;
    while (paired >= 0 && (tensor->strides[paired] != 1 || tensor->dims[paired] == 1)) paired--;
    if (paired < 0) return FW_FAIL(FW_INVALID, "%s holds pairs, and the plan has no axis for them", tensor->name);
    if (seen->dims[paired] == 1) seen->strides[paired] = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t *doubled = axis == paired ? &seen->dims[axis] : &seen->strides[axis];
        *doubled = times(*doubled, 2);
    }
    return FW_OK;
}

/* A copy, since the caller's object is of another type. */
static fw_dl_tensor tensor_of(const fw_binding *binding) {
    fw_dl_tensor tensor;
    memcpy(&tensor, binding->data, sizeof tensor);
    return tensor;
}

static fw_status sight(const void *context, size_t index, fw_sighting *out) {
    const dlpack_call *call = context;
    const fw_plan *plan = call->program->plan;
    const fw_binding *binding = &call->execution.bindings[index];
    int position = 0;
    FW_TRY(fw_plan_find_tensor(plan, binding->name, binding->uid, &position));
    const fw_plan_tensor_data *tensor = &plan->data.tensors.items[position];
    if (!binding->data) return FW_FAIL(FW_INVALID, "the DLTensor of %s is NULL", tensor->name);
    const fw_dl_tensor given = tensor_of(binding);
    FW_TRY(check_type(tensor, &given));
    FW_TRY(check_device(call->program->device, tensor, &given));
    FW_TRY(fw_plan_sight(plan, position, given.dims, given.rank, out));
    take_strides(&given, out);
    return is_in_pairs(&given) ? unpair(out) : FW_OK;
}

/* Leaves all the sizes in `call->execution`, which then points to `sizes`. */
static fw_status start_call(const fw_program *program, const fw_execution *execution, fw_size_value *sizes,
                            dlpack_call *call) {
    call->program = program;
    FW_TRY(fw_copy_sized(&call->execution, sizeof call->execution, execution, "fw_execution"));
    const fw_plan *plan = program->plan;
    size_t count = call->execution.binding_count;
    if (count && !call->execution.bindings) return FW_FAIL(FW_INVALID, "the bindings are NULL");
    FW_TRY(fw_plan_solve_sizes(plan, (fw_sightings){count, sight, call}, call->execution.sizes, sizes));
    call->execution.sizes = (fw_size_values){sizes, fw_plan_size_count(plan)};
    if (count <= fw_plan_tensor_count(plan)) return FW_OK;
    return FW_FAIL(FW_INVALID, "%s has %zu tensors, so one of the %zu bindings is a second", plan->data.name,
                   fw_plan_tensor_count(plan), count);
}

fw_status fw_workspace_size_dlpack(const fw_program *program, const fw_execution *execution, size_t *bytes) {
    if (!program || !execution || !bytes) return FW_FAIL(FW_INVALID, "fw_workspace_size_dlpack: an argument is NULL");
    *bytes = 0;
    fw_size_value sizes[FW_MAX_PLAN_SIZES];
    dlpack_call call;
    FW_TRY(start_call(program, execution, sizes, &call));
    return fw_workspace_size(program, call.execution.sizes, bytes);
}

fw_status fw_execute_dlpack(const fw_program *program, const fw_execution *execution) {
    if (!program || !execution) return FW_FAIL(FW_INVALID, "fw_execute_dlpack: an argument is NULL");
    fw_size_value sizes[FW_MAX_PLAN_SIZES];
    dlpack_call call;
    FW_TRY(start_call(program, execution, sizes, &call));
    fw_binding *bindings = alloca((call.execution.binding_count + 1) * sizeof *bindings);
    for (size_t i = 0; i < call.execution.binding_count; i++) {
        bindings[i] = call.execution.bindings[i];
        const fw_dl_tensor given = tensor_of(&bindings[i]);
        bindings[i].data = given.data ? (char *)given.data + given.byte_offset : NULL;
    }
    call.execution.bindings = bindings;
    return fw_execute(program, &call.execution);
}
