#include "lower/import.h"

#include "ir/graph.h"

#include <assert.h>
#include <string.h>

typedef struct {
    fw_arena *arena;
    fw_sizes *sizes;
    const fw_sizes *source;
    const int *constants; /* their new positions; NULL if they keep theirs */
    int first_module;
} importer;

fw_dim fw_size_import(fw_sizes *sizes, const fw_sizes *source, fw_dim dim) {
    fw_dim values[FW_MAX_NAMED_SIZES];
    for (size_t i = 0; i < fw_size_variable_count(sizes); i++) values[i] = fw_size_variable_at(sizes, i)->value;
    return fw_size_substitute(sizes, source, dim, values);
}

static void import_dim(const importer *im, fw_dim *dim) { *dim = fw_size_import(im->sizes, im->source, *dim); }

static void import_buffer(const importer *im, fw_buffer *buffer) {
    import_dim(im, &buffer->offset);
    if (im->constants && buffer->kind == FW_BUFFER_CONSTANT) buffer->position = im->constants[buffer->position];
}

/* Gives a list items of its own, to be changed. */
#define UNSHARE(im, list)                                                                                              \
    ((list).items = FW_COPY((im)->arena, __typeof__(*(list).items), (list).items, (list).count),                       \
     (list).capacity = (list).count)

static void import_launch(const importer *im, fw_launch *launch) {
    launch->module += im->first_module;
    import_dim(im, &launch->blocks);
    UNSHARE(im, launch->arguments);
    FW_EACH (argument, launch->arguments) {
        import_dim(im, &argument->size);
        import_buffer(im, &argument->buffer);
        for (int axis = 0; axis < argument->map.rank; axis++) {
            import_dim(im, &argument->map.dims[axis]);
            import_dim(im, &argument->map.strides[axis]);
        }
    }
}

fw_launch fw_import_launch(fw_arena *arena, fw_sizes *sizes, const fw_sizes *source, const fw_launch *launch) {
    fw_launch imported = *launch;
    import_launch(&(importer){arena, sizes, source}, &imported);
    return imported;
}

static void import_call(const importer *im, fw_library_call *call) {
    UNSHARE(im, call->buffers);
    UNSHARE(im, call->sizes);
    FW_EACH (buffer, call->buffers) import_buffer(im, buffer);
    FW_EACH (size, call->sizes) import_dim(im, size);
}

static void import_step(const importer *im, fw_step *step) {
    import_dim(im, &step->guard);
    import_dim(im, &step->flops);
    import_dim(im, &step->bytes);
    switch (step->kind) {
    case FW_STEP_LAUNCH: import_launch(im, &step->launch); break;
    case FW_STEP_CALL: import_call(im, &step->call); break;
    case FW_STEP_FILL:
        import_buffer(im, &step->fill.buffer);
        import_dim(im, &step->fill.bytes);
        break;
    }
}

static fw_variant import_variant(const importer *im, fw_variant variant) {
    import_dim(im, &variant.guard);
    UNSHARE(im, variant.slots);
    UNSHARE(im, variant.steps);
    FW_EACH (slot, variant.slots) import_dim(im, slot);
    FW_EACH (step, variant.steps) import_step(im, step);
    return variant;
}

static int import_constant(fw_arena *arena, fw_plan_data *plan, fw_bytes constant) {
    FW_EACH (present, plan->constants)
        if (present->size == constant.size && !memcmp(present->data, constant.data, constant.size))
            return (int)(present - plan->constants.items);
    FW_PUSH(arena, plan->constants, constant);
    return (int)plan->constants.count - 1;
}

static void import_note(fw_arena *arena, fw_plan_data *plan, const char *note) {
    FW_EACH (present, plan->notes)
        if (!strcmp(*present, note)) return;
    FW_PUSH(arena, plan->notes, note);
}

void fw_import_plan(fw_arena *arena, fw_plan_data *plan, const fw_plan_data *other) {
    assert(plan->tensors.count == other->tensors.count && !strcmp(plan->backend, other->backend));
    int *constants = FW_NEW(arena, int, other->constants.count);
    for (size_t i = 0; i < other->constants.count; i++)
        constants[i] = import_constant(arena, plan, other->constants.items[i]);
    importer im = {arena, plan->sizes, other->sizes, constants, (int)plan->modules.count};
    FW_EACH (module, other->modules) FW_PUSH(arena, plan->modules, *module);
    FW_EACH (variant, other->variants) FW_PUSH(arena, plan->variants, import_variant(&im, *variant));
    FW_EACH (note, other->notes) import_note(arena, plan, *note);
    plan->is_repeatable &= other->is_repeatable;
}
