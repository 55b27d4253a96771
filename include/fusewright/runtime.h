/* Loading and running plans. libfusewright_rt has all of this header but the emulator and the "cpu" device. */
#ifndef FUSEWRIGHT_RUNTIME_H
#define FUSEWRIGHT_RUNTIME_H

#include <fusewright/types.h>

FW_BEGIN_DECLARATIONS

/* Devices */

typedef struct fw_device fw_device;

/* `name` is one of:
 *   NULL         the calling thread's current CUDA context, or else "cuda:0"
 *   "cuda:N"     the primary context of a GPU, which the CUDA runtime and frameworks share
 *   "emulator"   an emulated sm_90; options follow commas, as in "emulator,target=sm_80,seed=3,multiprocessors=4"
 *   "cpu"        host memory, for plans of the reference backend */
FW_API FW_MUST_USE fw_status fw_device_open(const char *name, fw_device **out);
/* Close it after its programs and memory. */
FW_API void fw_device_close(fw_device *device);
/* Such as "NVIDIA H100 80GB HBM3". */
FW_API const char *fw_device_description(const fw_device *device);
/* Such as "sm_90"; NULL for "cpu". */
FW_API const char *fw_device_target(const fw_device *device);

/* For programs with no other way to the GPU. Memory from cudaMalloc or a framework serves as well. Copies wait for the
 * default stream and finish before they return. */
FW_API FW_MUST_USE fw_status fw_device_allocate(fw_device *device, size_t size, void **out);
FW_API void fw_device_free(fw_device *device, void *memory);
FW_API FW_MUST_USE fw_status fw_device_write(fw_device *device, void *destination, const void *source, size_t size);
FW_API FW_MUST_USE fw_status fw_device_read(fw_device *device, void *destination, const void *source, size_t size);
FW_API FW_MUST_USE fw_status fw_device_synchronize(fw_device *device, void *stream);

/* Plans: a compiled graph as bytes, tied to no device. A plan is code, to be trusted as a library is. */

typedef struct fw_plan fw_plan;

FW_API FW_MUST_USE fw_status fw_plan_from_bytes(const void *bytes, size_t size, fw_plan **out);
FW_API FW_MUST_USE fw_status fw_plan_read(const char *path, fw_plan **out);
/* Writes the file whole or not at all. */
FW_API FW_MUST_USE fw_status fw_plan_write(const fw_plan *plan, const char *path);
FW_API const void *fw_plan_bytes(const fw_plan *plan, size_t *size);
FW_API void fw_plan_free(fw_plan *plan);
/* Whether the bytes begin as a plan does. */
FW_API bool fw_is_plan(const void *bytes, size_t size);

FW_API const char *fw_plan_name(const fw_plan *plan);
FW_API const char *fw_plan_backend(const fw_plan *plan);
/* What it was compiled for, such as "sm_90", the newest first. NULL past the last; the reference backend has none. */
FW_API const char *fw_plan_target(const fw_plan *plan, size_t position);
/* Whether equal inputs give bitwise equal outputs on one model of GPU. */
FW_API bool fw_plan_is_repeatable(const fw_plan *plan);
/* Where the backend is known to round differently from the graph. NULL past the last. */
FW_API const char *fw_plan_note(const fw_plan *plan, size_t position);

typedef struct {
    size_t struct_size;
    const char *name;
    int64_t least, most, multiple_of;
} fw_size_info;

typedef enum { FW_ROLE_INPUT, FW_ROLE_SCALAR, FW_ROLE_OUTPUT } fw_role;

typedef struct {
    size_t struct_size;
    const char *name;
    int64_t uid;
    fw_dtype type;
    fw_role role;
    size_t rank;
    int64_t dims[FW_MAX_RANK], strides[FW_MAX_RANK];
    size_t bytes;           /* from its first element to the end of its last */
    size_t alignment;       /* in bytes */
    const char *overwrites; /* the input that this output is written over, or NULL */
} fw_tensor_info;

FW_API size_t fw_plan_size_count(const fw_plan *plan);
FW_API FW_MUST_USE fw_status fw_plan_size(const fw_plan *plan, size_t position, fw_size_info *info);
/* The inputs in order, then the outputs. */
FW_API size_t fw_plan_tensor_count(const fw_plan *plan);
/* Describes a tensor at the given sizes. A dim or stride that needs a size that is not given is -1, and `bytes` is 0.
 */
FW_API FW_MUST_USE fw_status fw_plan_tensor(const fw_plan *plan, size_t position, fw_size_values sizes,
                                            fw_tensor_info *info);

typedef struct {
    const char *name;
    size_t rank;
    const int64_t *dims;
} fw_tensor_shape;

/* Reads the named sizes off tensors' dims, and checks the dims against the plan. `sizes` has room for
 * fw_plan_size_count values and receives them all; `known` gives any that the dims do not decide. */
FW_API FW_MUST_USE fw_status fw_plan_infer_sizes(const fw_plan *plan, const fw_tensor_shape *shapes, size_t shape_count,
                                                 fw_size_values known, fw_size_value *sizes);

/* Programs: a plan loaded on a device. Any number of threads and streams may run one at once. */

typedef struct fw_program fw_program;

/* Takes the newest of the plan's targets that the device can run. The plan may be freed afterwards. */
FW_API FW_MUST_USE fw_status fw_program_load(const fw_plan *plan, fw_device *device, fw_program **out);
FW_API void fw_program_free(fw_program *program);
FW_API FW_MUST_USE fw_status fw_workspace_size(const fw_program *program, fw_size_values sizes, size_t *bytes);

/* By name, or by UID if `name` is NULL. `data` is device memory, but host memory for a by-value scalar. An output that
 * is written over an input needs no binding of its own. */
typedef struct {
    int64_t uid;
    const char *name;
    void *data;
} fw_binding;

typedef struct {
    size_t struct_size;
    const fw_binding *bindings;
    size_t binding_count;
    fw_size_values sizes;
    void *workspace; /* aligned to 256 bytes; its contents need not be kept or cleared */
    size_t workspace_size;
    void *stream; /* a CUstream or cudaStream_t; NULL is the default stream */
} fw_execution;

/* Checks sizes, bindings, alignment, overlap and workspace, then queues the work on the stream. It never synchronises,
 * and on the PTX backend it allocates nothing. */
FW_API FW_MUST_USE fw_status fw_execute(const fw_program *program, const fw_execution *execution);

/* The same two for DLPack: each binding's `data` points to a DLTensor. They also check each tensor's type, shape,
 * strides and device, and read the named sizes off the tensors, so `sizes` need give only those that no tensor decides.
 * A by-value scalar is a tensor on the CPU. The first ignores the workspace and the stream. */
FW_API FW_MUST_USE fw_status fw_workspace_size_dlpack(const fw_program *program, const fw_execution *execution,
                                                      size_t *bytes);
FW_API FW_MUST_USE fw_status fw_execute_dlpack(const fw_program *program, const fw_execution *execution);

FW_END_DECLARATIONS
#endif
