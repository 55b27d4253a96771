/* Running a plan from and to host memory. */
#include "lower/harness.h"
#include "runtime/plan.h"

#include "base/integer.h"

#include <limits.h>
#include <string.h>

enum { DATA_ALIGNMENT = 16 };

static const fw_host_tensor *find_input(const fw_run_options *options, const char *name) {
    for (size_t i = 0; i < options->input_count; i++)
        if (options->inputs[i].name && !strcmp(options->inputs[i].name, name)) return &options->inputs[i];
    return NULL;
}

static fw_status infer_sizes(fw_arena *arena, const fw_plan *plan, const fw_run_options *options, fw_size_values *out) {
    FW_VEC(fw_tensor_shape) shapes = {0};
    FW_EACH (tensor, fw_plan_contents(plan)->tensors) {
        if (tensor->role == FW_ROLE_OUTPUT) continue;
        const fw_host_tensor *input = find_input(options, tensor->name);
        if (!input) return FW_FAIL(FW_INVALID, "%s needs the input %s", fw_plan_name(plan), tensor->name);
        if (input->type != tensor->type)
            return FW_FAIL(FW_INVALID, "%s is %s, and the plan needs %s", input->name,
                           fw_is_dtype(input->type) ? fw_dtype_name(input->type) : "of no type",
                           fw_dtype_name(tensor->type));
        FW_PUSH(arena, shapes, (fw_tensor_shape){input->name, input->rank, input->dims});
    }
    fw_size_value *values = FW_NEW(arena, fw_size_value, fw_plan_size_count(plan));
    *out = (fw_size_values){values, fw_plan_size_count(plan)};
    return fw_plan_infer_sizes(plan, shapes.items, shapes.count, options->sizes, values);
}

static size_t dense_bytes(const fw_stored *layout) {
    return (size_t)fw_packed_bytes(layout->type, fw_array_shape(layout->type, layout->rank, layout->dims).count);
}

static fw_stored dense_like(const fw_stored *layout, void *data) {
    return fw_stored_densely(layout->type, layout->rank, layout->dims, data);
}

/* Whether strides that put several elements in one place have lost any of the input's values. */
static bool loses_values(fw_arena *scratch, const fw_stored *image, const fw_stored *input) {
    size_t size = dense_bytes(input);
    fw_stored read_back = dense_like(input, FW_COPY(scratch, char, input->data, size));
    fw_copy_stored(&read_back, image);
    return memcmp(read_back.data, input->data, size) != 0;
}

static fw_status write_input(fw_arena *scratch, const fw_harness *harness, size_t position,
                             const fw_host_tensor *input) {
    fw_stored image = fw_harness_new_image(scratch, harness, position);
    fw_stored dense = dense_like(&image, (void *)input->data);
    size_t size = dense_bytes(&dense);
    if (input->bytes != size || (size && !input->data))
        return FW_FAIL(FW_INVALID, "%s has %zu bytes of data, and its dims need %zu", input->name,
                       input->data ? input->bytes : 0, size);
    if (!size || fw_same_layout(&image, &dense)) return fw_harness_write(harness, position, &dense);
    fw_copy_stored(&image, &dense);
    if (loses_values(scratch, &image, &dense))
        return FW_FAIL(FW_INVALID,
                       "the strides of %s put several of its elements in one place, but their values differ",
                       input->name);
    return fw_harness_write(harness, position, &image);
}

static fw_status read_output(fw_arena *scratch, const fw_harness *harness, size_t position, void *data) {
    fw_stored image = fw_harness_new_image(scratch, harness, position);
    fw_stored dense = dense_like(&image, data);
    if (dense_bytes(&dense) == harness->tensors[position].bytes && fw_same_layout(&image, &dense) &&
        fw_dtype_bits(dense.type) >= CHAR_BIT) /* the spare half of a last byte stays 0 */
        return fw_harness_read(harness, position, &dense);
    FW_TRY(fw_harness_read(harness, position, &image));
    fw_copy_stored(&dense, &image);
    return FW_OK;
}

static size_t padded(size_t size) { return (size_t)fw_round_up((int64_t)size, DATA_ALIGNMENT); }

/* The block holds the descriptions, then each output's data and name. */
static fw_status read_outputs(fw_arena *arena, const fw_harness *harness, size_t first, fw_host_tensor **out) {
    size_t count = harness->tensor_count - first;
    const fw_tensor_info *tensors = harness->tensors + first;
    fw_host_tensor *outputs = FW_NEW(arena, fw_host_tensor, count);
    size_t *offsets = FW_NEW(arena, size_t, count + 1);
    offsets[0] = padded(count * sizeof *outputs);
    for (size_t i = 0; i < count; i++) {
        fw_stored dense = fw_stored_densely(tensors[i].type, (int)tensors[i].rank, tensors[i].dims, NULL);
        outputs[i] = (fw_host_tensor){.type = dense.type, .rank = tensors[i].rank, .bytes = dense_bytes(&dense)};
        memcpy(outputs[i].dims, dense.dims, sizeof dense.dims);
        offsets[i + 1] = offsets[i] + padded(outputs[i].bytes + strlen(tensors[i].name) + 1);
    }
    char *block = FW_NEW(arena, char, offsets[count]);
    memcpy(block, outputs, count * sizeof *outputs);
    for (size_t i = 0; i < count; i++) {
        fw_arena *scratch = fw_arena_new(arena);
        FW_TRY(read_output(scratch, harness, first + i, block + offsets[i]));
        fw_arena_free(scratch);
        memcpy(block + offsets[i] + outputs[i].bytes, tensors[i].name, strlen(tensors[i].name) + 1);
    }
    outputs = *out = fw_hand_over(block, offsets[count]);
    for (size_t i = 0; i < count; i++) {
        outputs[i].data = (char *)outputs + offsets[i];
        outputs[i].name = (char *)outputs + offsets[i] + outputs[i].bytes;
    }
    return FW_OK;
}

static fw_status run(fw_arena *arena, const fw_plan *plan, fw_device *device, const fw_run_options *given,
                     fw_host_tensor **outputs, size_t *output_count) {
    fw_run_options options;
    fw_size_values sizes = {0};
    fw_harness *harness = NULL;
    FW_TRY(fw_copy_sized(&options, sizeof options, given, "fw_run_options"));
    if (options.input_count && !options.inputs) return FW_FAIL(FW_INVALID, "fw_run: the inputs are NULL");
    FW_TRY(infer_sizes(arena, plan, &options, &sizes));
    FW_TRY(fw_harness_open(arena, plan, device, sizes, true, &harness));
    size_t position = 0;
    for (; position < harness->tensor_count && harness->tensors[position].role != FW_ROLE_OUTPUT; position++) {
        fw_arena *scratch = fw_arena_new(arena);
        FW_TRY(write_input(scratch, harness, position, find_input(&options, harness->tensors[position].name)));
        fw_arena_free(scratch);
    }
    FW_TRY(fw_harness_run(harness));
    FW_TRY(fw_harness_check_guards(harness));
    FW_TRY(read_outputs(arena, harness, position, outputs));
    *output_count = harness->tensor_count - position;
    return FW_OK;
}

fw_status fw_run(const fw_plan *plan, fw_device *device, const fw_run_options *options, fw_host_tensor **outputs,
                 size_t *output_count) {
    if (outputs) *outputs = NULL;
    if (output_count) *output_count = 0;
    if (!plan || !device || !outputs || !output_count) return FW_FAIL(FW_INVALID, "fw_run: an argument is NULL");
    FW_RETURN_GUARDED(scratch, run(scratch, plan, device, options, outputs, output_count));
}
