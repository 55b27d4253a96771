/* A plan loaded on a device with its buffers and workspace, ready to execute: what running, verifying, timing and
 * tuning share. Everything is released with the arena, which must go before the device does. */
#ifndef FW_LOWER_HARNESS_H
#define FW_LOWER_HARNESS_H

#include "base/vec.h"
#include "ir/evaluate/array.h"

#include <fusewright/verify.h>

typedef struct {
    fw_size_values sizes; /* as fw_verify_options takes them */
    uint64_t seed;
    /* The plan's graph, from which inputs get values that suit their use, such as indices in range. May be NULL. */
    const fw_graph *graph;
} fw_harness_options;

/* Bytes beside a buffer, which no kernel may change. */
struct fw_guard_zone {
    const char *owner;
    char *address;
    size_t size;
    bool is_before;
};

typedef struct {
    fw_arena *arena;
    fw_device *device;
    fw_program *program;
    fw_execution execution; /* for fw_execute, on the default stream; it holds every named size */
    size_t tensor_count;
    fw_tensor_info *tensors; /* the plan's, in order */
    fw_binding *bindings;    /* likewise, with an output at the address of the input that it overwrites */
    bool is_guarded;
    FW_VEC(struct fw_guard_zone) guard_zones;
} fw_harness;

/* The inputs hold seeded random values, made at about the speed of a copy. */
FW_MUST_USE fw_status fw_harness_new(fw_arena *arena, const fw_plan *plan, fw_device *device,
                                     const fw_harness_options *options, fw_harness **out);
/* Replaces the program by another plan of the same graph. The buffers stay, and the workspace grows if it must. */
FW_MUST_USE fw_status fw_harness_load(fw_harness *harness, const fw_plan *plan);
/* Executes once and waits. */
FW_MUST_USE fw_status fw_harness_run(const fw_harness *harness);

/* A harness whose buffers are left to the caller. `sizes` has every named size. A guarded one puts each buffer at no
 * more than its declared alignment and between guard zones, and fills the workspace with NaN. */
FW_MUST_USE fw_status fw_harness_open(fw_arena *arena, const fw_plan *plan, fw_device *device, fw_size_values sizes,
                                      bool is_guarded, fw_harness **out);
/* Host memory laid out as a tensor's buffer is. */
fw_stored fw_harness_new_image(fw_arena *arena, const fw_harness *harness, size_t position);
/* Copies a whole buffer from or to such memory. */
FW_MUST_USE fw_status fw_harness_write(const fw_harness *harness, size_t position, const fw_stored *image);
FW_MUST_USE fw_status fw_harness_read(const fw_harness *harness, size_t position, const fw_stored *image);
/* FW_MISMATCH if a guard zone has changed. */
FW_MUST_USE fw_status fw_harness_check_guards(const fw_harness *harness);

#endif
