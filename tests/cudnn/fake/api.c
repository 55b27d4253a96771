#include "tests/cudnn/fake/descriptor.h"
#include "tests/cudnn/fake/fake.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NONDETERMINISTIC_CONFIGURATION = 0, BROKEN_CONFIGURATION = 1, FALLBACK_CONFIGURATION = 3, OVERCOUNT = 5 };

struct cudnnContext {
    atomic_flag is_in_use;
};

fake_cudnn_state fake_cudnn;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuDNN's names clash with ours
size_t cudnnGetVersion(void) { return 91203; }
const char *cudnnGetErrorString(cudnnStatus_t status) { return status ? "FAKE_FAILURE" : "FAKE_SUCCESS"; }

void cudnnGetLastErrorString(char *message, size_t max_size) {
    (void)snprintf(message, max_size, "a header\nReason: the first; Reason: the second");
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    *handle = calloc(1, sizeof **handle);
    fake_cudnn.handles++;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    free(handle);
    fake_cudnn.handles--;
    return CUDNN_STATUS_SUCCESS;
}

/* The handle is then in use until the execution that follows has ended. */
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    (void)streamId;
    return atomic_flag_test_and_set(&handle->is_in_use) ? CUDNN_STATUS_BAD_PARAM : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *out) {
    descriptor *d = *out = calloc(1, sizeof *d);
    assert(d);
    d->type = type;
    fake_cudnn.descriptors++;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t opaque) {
    descriptor *d = opaque;
    fake_cudnn.descriptors--;
    fake_cudnn.plans -= d->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR && d->is_final;
    for (int i = 0; i < MOST_ATTRIBUTES; i++) free(d->attributes[i]);
    free(d);
    return CUDNN_STATUS_SUCCESS;
}

const attribute *find_attribute(const descriptor *d, cudnnBackendAttributeName_t name) {
    static attribute_element zero;
    static const attribute unset = {.elements = &zero};
    for (int i = 0; i < MOST_ATTRIBUTES && d->attributes[i]; i++)
        if (d->attributes[i]->name == name) return d->attributes[i];
    return &unset;
}

static size_t size_of(cudnnBackendAttributeType_t type) {
    switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return sizeof(int64_t);
    case CUDNN_TYPE_FRACTION: return sizeof(cudnnFraction_t);
    default: return sizeof(int32_t); /* FLOAT, INT32 and the enums */
    }
}

static attribute_element read_element(cudnnBackendAttributeType_t type, const void *bytes) {
    attribute_element element = {.fraction = {0, 0}};
    memcpy(&element, bytes, size_of(type));
    if (type == CUDNN_TYPE_FLOAT) element.real = *(const float *)bytes;
    if (type == CUDNN_TYPE_INT32) element.integer = *(const int32_t *)bytes;
    return element;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t opaque, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void *elements) {
    descriptor *d = opaque;
    int slot = 0;
    while (slot < MOST_ATTRIBUTES && d->attributes[slot] && d->attributes[slot]->name != name) slot++;
    if (d->is_final || slot == MOST_ATTRIBUTES || count < 0) return CUDNN_STATUS_BAD_PARAM;
    free(d->attributes[slot]);
    attribute *set = d->attributes[slot] = calloc(1, sizeof *set + (size_t)(count + 1) * sizeof *set->elements);
    assert(set);
    *set = (attribute){name, type, count, (attribute_element *)(set + 1)};
    for (int64_t i = 0; i < count; i++)
        set->elements[i] = read_element(type, (const char *)elements + (size_t)i * size_of(type));
    return CUDNN_STATUS_SUCCESS;
}

static const descriptor *configuration_of(const descriptor *plan) {
    return GET(plan, EXECUTION_PLAN_ENGINE_CONFIG)->other;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque) {
    descriptor *d = opaque;
    if (d->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        if (fake_cudnn.builds_nothing || configuration_of(d)->number == BROKEN_CONFIGURATION)
            return CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
        fake_cudnn.plans++;
        fake_cudnn.plans_built++;
    }
    d->is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

static int64_t offer(const descriptor *heuristic, descriptor **configurations) {
    bool is_fallback = GET(heuristic, ENGINEHEUR_MODE)->integer == CUDNN_HEUR_MODE_FALLBACK;
    int count = is_fallback ? 1 : FALLBACK_CONFIGURATION;
    for (int i = 0; i < count; i++) {
        configurations[i]->graph = GET(heuristic, ENGINEHEUR_OPERATION_GRAPH)->other;
        configurations[i]->number = is_fallback ? FALLBACK_CONFIGURATION : i;
    }
    return count;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t opaque, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *elements) {
    (void)type;
    const descriptor *d = opaque;
    *count = 1;
    switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS: *count = room ? offer(d, (descriptor **)elements) : OVERCOUNT; break;
    case CUDNN_ATTR_ENGINECFG_ENGINE: (*(descriptor **)elements)->number = d->number; break;
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE: *(int64_t *)elements = configuration_of(d)->number; break;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
        *(cudnnBackendNumericalNote_t *)elements = d->number == NONDETERMINISTIC_CONFIGURATION
                                                       ? CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
                                                       : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
        break;
    default: return CUDNN_STATUS_BAD_PARAM;
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    descriptor *plan = executionPlan;
    const descriptor *pack = variantPack;
    if (!plan->is_final || !pack->is_final || !GET(pack, VARIANT_PACK_WORKSPACE)->pointer ||
        atomic_flag_test_and_set(&plan->is_in_use))
        return CUDNN_STATUS_BAD_PARAM;
    evaluate_graph(configuration_of(plan)->graph, pack);
    atomic_flag_clear(&plan->is_in_use);
    atomic_flag_clear(&handle->is_in_use);
    return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
