#include "lower/harness.h"

#include "lower/verify/seed.h"
#include "lower/verify/sizes.h"
#include "runtime/device.h"

#include <string.h>

enum { GUARD_BYTES = 4096, GUARD_VALUE = 0xFF /* NaN in every float type that has one */, FILL_BYTES = 1 << 20 };

static fw_status write_repeatedly(fw_device *device, char *address, size_t size, fw_bytes block) {
    for (size_t done = 0; done < size; done += block.size)
        FW_TRY(
            fw_device_write(device, address + done, block.data, size - done < block.size ? size - done : block.size));
    return FW_OK;
}

static fw_status fill_with_guard_value(const fw_harness *harness, char *address, size_t size) {
    fw_arena *scratch = fw_arena_new(harness->arena);
    size_t block_size = size < FILL_BYTES ? size : FILL_BYTES;
    fw_bytes block = {memset(FW_NEW(scratch, char, block_size), GUARD_VALUE, block_size), block_size};
    fw_status status = write_repeatedly(harness->device, address, size, block);
    fw_arena_free(scratch);
    return status;
}

static fw_status add_guard_zone(fw_harness *harness, struct fw_guard_zone zone) {
    FW_PUSH(harness->arena, harness->guard_zones, zone);
    return fill_with_guard_value(harness, zone.address, zone.size);
}

static fw_status allocate(fw_harness *harness, const char *name, size_t size, size_t alignment, void **out) {
    /* The emulator reports any access past the end of an allocation, which a guard zone there would hide. */
    size_t after = harness->is_guarded && harness->device->kind != FW_DEVICE_EMULATOR ? GUARD_BYTES : 0;
    size_t before = harness->is_guarded ? after + alignment : 0;
    size_t slack = alignment > FW_WORKSPACE_ALIGNMENT ? alignment : 0;
    void *memory = NULL;
    FW_TRY(fw_device_allocate_in(harness->arena, harness->device, slack + before + size + after, &memory));
    if (slack) before += -((uintptr_t)memory + before) % alignment;
    *out = before ? (char *)memory + before : memory;
    if (!harness->is_guarded) return FW_OK;
    FW_TRY(add_guard_zone(harness, (struct fw_guard_zone){name, memory, before, .is_before = true}));
    return add_guard_zone(harness, (struct fw_guard_zone){name, (char *)*out + size, after});
}

static fw_status bind_tensor(fw_harness *harness, size_t position, int overwrites) {
    fw_tensor_info *tensor = &harness->tensors[position];
    fw_binding *binding = &harness->bindings[position];
    tensor->name = binding->name = fw_copy_string(harness->arena, tensor->name);
    if (overwrites >= 0) {
        tensor->overwrites = harness->tensors[overwrites].name;
        binding->data = harness->bindings[overwrites].data;
        return FW_OK;
    }
    if (tensor->role != FW_ROLE_SCALAR)
        return allocate(harness, tensor->name, tensor->bytes, tensor->alignment, &binding->data);
    binding->data = FW_NEW(harness->arena, fw_scalar, 1);
    return FW_OK;
}

static void free_program(void *harness) { fw_program_free(((fw_harness *)harness)->program); }

fw_status fw_harness_load(fw_harness *harness, const fw_plan *plan) {
    fw_program_free(harness->program);
    FW_TRY(fw_program_load(plan, harness->device, &harness->program));
    fw_execution *execution = &harness->execution;
    size_t size = 0;
    FW_TRY(fw_workspace_size(harness->program, execution->sizes, &size));
    if (size <= execution->workspace_size) return FW_OK;
    FW_TRY(allocate(harness, "the workspace", size, FW_WORKSPACE_ALIGNMENT, &execution->workspace));
    execution->workspace_size = size;
    return harness->is_guarded ? fill_with_guard_value(harness, execution->workspace, size) : FW_OK;
}

fw_status fw_harness_open(fw_arena *arena, const fw_plan *plan, fw_device *device, fw_size_values sizes,
                          bool is_guarded, fw_harness **out) {
    size_t count = fw_plan_tensor_count(plan);
    fw_size_value *values = FW_COPY(arena, fw_size_value, sizes.items, sizes.count);
    for (size_t i = 0; i < sizes.count; i++) values[i].name = fw_copy_string(arena, values[i].name);
    fw_harness *harness = FW_NEW(arena, fw_harness, 1);
    *harness = (fw_harness){.arena = arena,
                            .device = device,
                            .tensor_count = count,
                            .tensors = FW_NEW(arena, fw_tensor_info, count),
                            .bindings = FW_NEW(arena, fw_binding, count),
                            .is_guarded = is_guarded};
    harness->execution = (fw_execution){sizeof(fw_execution), harness->bindings, count, {values, sizes.count}};
    fw_arena_defer(arena, free_program, harness);
    FW_TRY(fw_harness_load(harness, plan));
    for (size_t i = 0; i < count; i++) {
        harness->tensors[i].struct_size = sizeof(fw_tensor_info);
        FW_TRY(fw_plan_tensor(plan, i, sizes, &harness->tensors[i]));
        FW_TRY(bind_tensor(harness, i, fw_plan_contents(plan)->tensors.items[i].overwrites));
    }
    *out = harness;
    return FW_OK;
}

fw_stored fw_harness_new_image(fw_arena *arena, const fw_harness *harness, size_t position) {
    fw_stored image = fw_plan_layout(&harness->tensors[position]);
    image.data = FW_NEW(arena, char, harness->tensors[position].bytes);
    return image;
}

static fw_status write_tensor(const fw_harness *harness, size_t position, fw_bytes block) {
    const fw_tensor_info *tensor = &harness->tensors[position];
    void *address = harness->bindings[position].data;
    if (tensor->role != FW_ROLE_SCALAR) return write_repeatedly(harness->device, address, tensor->bytes, block);
    memcpy(address, block.data, tensor->bytes);
    return FW_OK;
}

fw_status fw_harness_write(const fw_harness *harness, size_t position, const fw_stored *image) {
    return write_tensor(harness, position, (fw_bytes){image->data, harness->tensors[position].bytes});
}

fw_status fw_harness_read(const fw_harness *harness, size_t position, const fw_stored *image) {
    return fw_device_read(harness->device, image->data, harness->bindings[position].data,
                          harness->tensors[position].bytes);
}

fw_status fw_harness_run(const fw_harness *harness) {
    FW_TRY(fw_execute(harness->program, &harness->execution));
    return fw_device_synchronize(harness->device, harness->execution.stream);
}

fw_status fw_harness_check_guards(const fw_harness *harness) {
    FW_EACH (zone, harness->guard_zones) {
        uint8_t *bytes = FW_NEW(harness->arena, uint8_t, zone->size);
        FW_TRY(fw_device_read(harness->device, bytes, zone->address, zone->size));
        for (size_t i = 0; i < zone->size; i++)
            if (bytes[i] != GUARD_VALUE)
                return FW_FAIL(FW_MISMATCH, "the plan wrote to byte %zu %s of %s",
                               zone->is_before ? zone->size - i : i + 1,
                               zone->is_before ? "before the start" : "past the end", zone->owner);
    }
    return FW_OK;
}

static fw_status seed_inputs(fw_arena *scratch, const fw_harness *harness, const fw_plan *plan,
                             const fw_harness_options *options) {
    fw_input_use *uses = FW_NEW(scratch, fw_input_use, harness->tensor_count);
    if (options->graph) {
        fw_schedule *schedule = NULL;
        FW_TRY(fw_schedule_for_plan(scratch, options->graph, plan, harness->execution.sizes, &schedule));
        uses = fw_find_input_uses(scratch, schedule);
    }
    fw_seeder seeder = {.random = {options->seed}};
    for (size_t i = 0; i < harness->tensor_count && harness->tensors[i].role != FW_ROLE_OUTPUT; i++) {
        fw_stored layout = fw_plan_layout(&harness->tensors[i]);
        FW_TRY(write_tensor(harness, i, fw_seed_block(scratch, &seeder, &layout, uses[i])));
    }
    return FW_OK;
}

fw_status fw_harness_new(fw_arena *arena, const fw_plan *plan, fw_device *device, const fw_harness_options *options,
                         fw_harness **out) {
    fw_size_values sizes = {0};
    FW_TRY(fw_choose_sizes(arena, fw_plan_contents(plan)->sizes, options->sizes, &sizes));
    FW_TRY(fw_harness_open(arena, plan, device, sizes, false, out));
    fw_arena *scratch = fw_arena_new(arena);
    fw_status status = seed_inputs(scratch, *out, plan, options);
    fw_arena_free(scratch);
    return status;
}
