#include "runtime/cudnn/build.h"

#include <assert.h>

enum { MOST_NOTES = 32 };

typedef struct {
    const fw_cudnn_api *api;
    cudnnBackendDescriptor_t descriptor;
} owned_descriptor;

static void destroy(void *resource) {
    const owned_descriptor *owned = resource;
    owned->api->cudnnBackendDestroyDescriptor(owned->descriptor);
}

fw_status fw_cudnn_create(const fw_cudnn_builder *builder, cudnnBackendDescriptorType_t type,
                          cudnnBackendDescriptor_t *out) {
    owned_descriptor *owned = FW_NEW(builder->arena, owned_descriptor, 1);
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendCreateDescriptor, type, out));
    *owned = (owned_descriptor){builder->api, *out};
    fw_arena_defer(builder->arena, destroy, owned);
    return FW_OK;
}

static fw_status set_one(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                         cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const void *element) {
    return FW_CUDNN_CALL(builder->api, cudnnBackendSetAttribute, descriptor, name, type, 1, element);
}

/* Does nothing if `other` is NULL. */
static fw_status refer_to(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                          cudnnBackendAttributeName_t name, cudnnBackendDescriptor_t other) {
    return other ? set_one(builder, descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, (const void *)&other) : FW_OK;
}

static fw_status give_handle(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t descriptor,
                             cudnnBackendAttributeName_t name) {
    return builder->handle ? set_one(builder, descriptor, name, CUDNN_TYPE_HANDLE, (const void *)&builder->handle)
                           : FW_OK;
}

/* Replaying */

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

static fw_status finish_descriptor(const replay *r) {
    return r->made.count ? FW_CUDNN_CALL(r->builder->api, cudnnBackendFinalize, FW_LAST(r->made)) : FW_OK;
}

static fw_status replay_rows(replay *r, const fw_cudnn_script *script) {
    FW_EACH (row, script->rows) {
        if (row->kind == FW_CUDNN_ATTRIBUTE) FW_TRY(replay_attribute(r, row, script->rows.items + script->rows.count));
        if (row->kind != FW_CUDNN_DESCRIPTOR) continue;
        FW_TRY(finish_descriptor(r));
        FW_PUSH(r->builder->arena, r->made, NULL);
        FW_TRY(fw_cudnn_create(r->builder, (cudnnBackendDescriptorType_t)row->key, &FW_LAST(r->made)));
    }
    assert(r->made.items && "the script was checked");
    FW_TRY(give_handle(r->builder, FW_LAST(r->made), CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
    return finish_descriptor(r);
}

/* Choosing */

/* cuDNN fills descriptors that the caller has made, and may fill fewer than it first counted. */
static fw_status get_descriptors(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t owner,
                                 cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type, int64_t count,
                                 fw_cudnn_descriptors *out) {
    out->items = FW_NEW(builder->arena, cudnnBackendDescriptor_t, count);
    for (int64_t i = 0; i < count; i++) FW_TRY(fw_cudnn_create(builder, type, &out->items[i]));
    int64_t filled = 0;
    if (count)
        FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, owner, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, count,
                             &filled, (void *)out->items));
    out->count = (size_t)(filled < count ? filled : count);
    return FW_OK;
}

/* A bit for each numerical note of the configuration's engine. */
static fw_status get_notes(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t configuration, unsigned *mask) {
    fw_cudnn_descriptors engine = {0};
    FW_TRY(get_descriptors(builder, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1,
                           &engine));
    cudnnBackendNumericalNote_t notes[MOST_NOTES];
    int64_t count = 0;
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, engine.items[0], CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                         CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT, &count, notes));
    *mask = 0;
    for (int64_t i = 0; i < count && i < MOST_NOTES; i++)
        if ((unsigned)notes[i] < MOST_NOTES) *mask |= 1U << notes[i];
    return FW_OK;
}

static fw_status ask_heuristic(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t graph,
                               cudnnBackendHeurMode_t mode, fw_cudnn_descriptors *offered) {
    cudnnBackendDescriptor_t heuristic = NULL;
    FW_TRY(fw_cudnn_create(builder, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, &heuristic));
    FW_TRY(refer_to(builder, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph));
    FW_TRY(refer_to(builder, heuristic, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, builder->device_properties));
    FW_TRY(set_one(builder, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode));
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendFinalize, heuristic));
    int64_t count = 0;
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                         CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, NULL));
    return get_descriptors(builder, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count,
                           offered);
}

fw_status fw_cudnn_find_configurations(const fw_cudnn_builder *builder, const fw_cudnn_script *script,
                                       const int64_t *sizes, fw_cudnn_descriptors *out) {
    replay r = {builder, sizes};
    fw_status status = replay_rows(&r, script);
    FW_TRY(fw_status_within(status, (fw_location){0}, "descriptor %%%zu", r.made.count));

    static const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    *out = (fw_cudnn_descriptors){0};
    size_t offers = 0;
    for (size_t i = 0; i < FW_COUNT(modes); i++) {
        fw_cudnn_descriptors offered = {0};
        /* One heuristic may fail where the other has an answer. */
        fw_status_free(ask_heuristic(builder, FW_LAST(r.made), modes[i], &offered));
        offers += offered.count;
        FW_EACH (configuration, offered) {
            unsigned notes = 0;
            FW_TRY(get_notes(builder, *configuration, &notes));
            if (!(notes & script->avoided_notes)) FW_PUSH(builder->arena, *out, *configuration);
        }
    }
    if (!offers) return fw_cudnn_error(builder->api, CUDNN_STATUS_NOT_SUPPORTED, "cuDNN has no engine at these sizes");
    if (!out->count) return FW_FAIL(FW_DEVICE_ERROR, "every engine that cuDNN has at these sizes would lose precision");
    return FW_OK;
}

/* Building */

fw_status fw_cudnn_try_configuration(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t configuration,
                                     fw_cudnn_plan *out) {
    cudnnBackendDescriptor_t plan = NULL;
    FW_TRY(fw_cudnn_create(builder, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &plan));
    FW_TRY(refer_to(builder, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration));
    FW_TRY(refer_to(builder, plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, builder->device_properties));
    FW_TRY(give_handle(builder, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendFinalize, plan));
    int64_t bytes = 0, count = 0;
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                         CUDNN_TYPE_INT64, 1, &count, &bytes));
    *out = (fw_cudnn_plan){plan, (size_t)bytes};
    return FW_OK;
}

fw_status fw_cudnn_build(const fw_cudnn_builder *builder, const fw_cudnn_script *script, const int64_t *sizes,
                         fw_cudnn_plan *out) {
    fw_cudnn_descriptors configurations;
    FW_TRY(fw_cudnn_find_configurations(builder, script, sizes, &configurations));
    for (size_t tried = 1;; tried++) {
        size_t position = (script->first_configuration + tried - 1) % configurations.count;
        fw_status status = fw_cudnn_try_configuration(builder, configurations.items[position], out);
        if (!status || tried == configurations.count)
            return fw_status_within(status, (fw_location){0}, "none of cuDNN's %zu configurations builds", tried);
        fw_status_free(status);
    }
}
