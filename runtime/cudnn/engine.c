#include "runtime/cudnn/engine.h"

static bool is_knob_type(int type) { return type >= 0 && type < FW_CUDNN_KNOB_TYPES; }

static fw_status get_integer(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                             cudnnBackendAttributeName_t name, int64_t *value) {
    return fw_cudnn_get(builder, descriptor, name, CUDNN_TYPE_INT64, value);
}

static fw_status add_notes(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t engine,
                           cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int first_bit,
                           fw_cudnn_notes *notes) {
    enum { ROOM = FW_CUDNN_FIRST_BEHAVIOR };
    unsigned numbers[ROOM];
    int64_t count = 0;
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, engine, name, type, ROOM, &count, numbers));
    for (int64_t i = 0; i < count && i < ROOM; i++)
        if (numbers[i] < ROOM) *notes |= (fw_cudnn_notes)1 << numbers[i] << first_bit;
    return FW_OK;
}

static fw_status get_notes(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t engine, fw_cudnn_notes *notes) {
    *notes = 0;
    FW_TRY(add_notes(builder, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, 0, notes));
    return add_notes(builder, engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                     FW_CUDNN_FIRST_BEHAVIOR, notes);
}

static fw_status make_engine(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t graph, int64_t number,
                             cudnnBackendDescriptor_t *out) {
    FW_TRY(fw_cudnn_create(builder, CUDNN_BACKEND_ENGINE_DESCRIPTOR, out));
    FW_TRY(fw_cudnn_put_descriptor(builder, *out, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph));
    FW_TRY(fw_cudnn_put_descriptor(builder, *out, CUDNN_ATTR_ENGINE_DEVICEPROP, builder->device_properties));
    FW_TRY(fw_cudnn_put(builder, *out, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, &number));
    return fw_cudnn_finalize(builder, *out);
}

/* Listing */

static fw_status read_engine(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t engine, fw_cudnn_engine *out) {
    FW_TRY(get_notes(builder, engine, &out->notes));
    fw_cudnn_descriptors knobs = {0};
    FW_TRY(fw_cudnn_get_descriptors(builder, engine, CUDNN_ATTR_ENGINE_KNOB_INFO, CUDNN_BACKEND_KNOB_INFO_DESCRIPTOR,
                                    FW_CUDNN_KNOB_TYPES, &knobs));
    FW_EACH (knob, knobs) {
        fw_cudnn_knob_range range = {0};
        FW_TRY(fw_cudnn_get(builder, *knob, CUDNN_ATTR_KNOB_INFO_TYPE, CUDNN_TYPE_KNOB_TYPE, &range.type));
        FW_TRY(get_integer(builder, *knob, CUDNN_ATTR_KNOB_INFO_MINIMUM_VALUE, &range.least));
        FW_TRY(get_integer(builder, *knob, CUDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE, &range.most));
        FW_TRY(get_integer(builder, *knob, CUDNN_ATTR_KNOB_INFO_STRIDE, &range.step));
        if (is_knob_type(range.type)) FW_PUSH(builder->arena, out->knobs, range);
    }
    return FW_OK;
}

fw_status fw_cudnn_list_engines(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t graph,
                                fw_cudnn_engines *out) {
    *out = (fw_cudnn_engines){0};
    int64_t count = 0;
    FW_TRY(get_integer(builder, graph, CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, &count));
    for (int64_t number = 0; number < count; number++) {
        cudnnBackendDescriptor_t engine = NULL;
        fw_status absence = make_engine(builder, graph, number, &engine);
        if (fw_cudnn_is_lasting(absence)) {
            fw_status_free(absence);
            continue;
        }
        FW_TRY(absence);
        FW_PUSH(builder->arena, *out, (fw_cudnn_engine){number});
        FW_TRY(read_engine(builder, engine, &FW_LAST(*out)));
    }
    return FW_OK;
}

/* Configurations */

static fw_status make_knob(const fw_cudnn_builder *builder, int type, int64_t value, cudnnBackendDescriptor_t *out) {
    FW_TRY(fw_cudnn_create(builder, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, out));
    FW_TRY(fw_cudnn_put(builder, *out, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, &type));
    FW_TRY(fw_cudnn_put(builder, *out, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, &value));
    return fw_cudnn_finalize(builder, *out);
}

fw_status fw_cudnn_configure(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t graph,
                             const fw_cudnn_configuration *configuration, cudnnBackendDescriptor_t *out) {
    cudnnBackendDescriptor_t engine = NULL, knobs[FW_CUDNN_KNOB_TYPES];
    int64_t count = 0;
    FW_TRY(make_engine(builder, graph, configuration->engine, &engine));
    for (int type = 0; type < FW_CUDNN_KNOB_TYPES; type++)
        if (fw_cudnn_has_bit(configuration->knobs, type))
            FW_TRY(make_knob(builder, type, configuration->values[type], &knobs[count++]));
    FW_TRY(fw_cudnn_create(builder, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, out));
    FW_TRY(fw_cudnn_put_descriptor(builder, *out, CUDNN_ATTR_ENGINECFG_ENGINE, engine));
    if (count)
        FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendSetAttribute, *out, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                             CUDNN_TYPE_BACKEND_DESCRIPTOR, count, (const void *)knobs));
    return fw_cudnn_finalize(builder, *out);
}

static fw_status read_knobs(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t configuration,
                            fw_cudnn_configuration *out) {
    fw_cudnn_descriptors knobs = {0};
    FW_TRY(fw_cudnn_get_descriptors(builder, configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                    CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, FW_CUDNN_KNOB_TYPES, &knobs));
    FW_EACH (knob, knobs) {
        int type = 0;
        int64_t value = 0;
        FW_TRY(fw_cudnn_get(builder, *knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, &type));
        FW_TRY(get_integer(builder, *knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, &value));
        if (is_knob_type(type)) fw_cudnn_set_knob(out, type, value);
    }
    return FW_OK;
}

static fw_status read_traits(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t configuration,
                             fw_cudnn_traits *out) {
    fw_cudnn_descriptors engine = {0};
    FW_TRY(fw_cudnn_get_descriptors(builder, configuration, CUDNN_ATTR_ENGINECFG_ENGINE,
                                    CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1, &engine));
    FW_TRY(get_integer(builder, engine.items[0], CUDNN_ATTR_ENGINE_GLOBAL_INDEX, &out->configuration.engine));
    FW_TRY(get_notes(builder, engine.items[0], &out->notes));
    FW_TRY(read_knobs(builder, configuration, &out->configuration));
    FW_TRY(get_integer(builder, configuration, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, &out->workspace));
    int32_t shared = 0;
    fw_status silence =
        fw_cudnn_get(builder, configuration, CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, CUDNN_TYPE_INT32, &shared);
    out->shared = silence ? FW_CUDNN_NOT_STATED : shared;
    fw_status_free(silence);
    return FW_OK;
}

/* Reading takes dozens of descriptors, which a cached plan should not keep. */
fw_status fw_cudnn_read_traits(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t configuration,
                               fw_cudnn_traits *out) {
    *out = (fw_cudnn_traits){0};
    fw_cudnn_builder brief = *builder;
    brief.arena = fw_arena_new(builder->arena);
    fw_status status = read_traits(&brief, configuration, out);
    fw_arena_free(brief.arena);
    return status;
}
