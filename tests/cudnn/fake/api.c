#include "tests/cudnn/fake/descriptor.h"
#include "tests/cudnn/fake/fake.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINOGRAD = 1, NONDETERMINISTIC, BROKEN, DYNAMIC, STATIC, FALLBACK, ENGINE_COUNT };
enum { LEAST_KERNEL_CFG = -1, MOST_KERNEL_CFG = 9, OVERCOUNT = 8 };

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)
#define COMPILES (1U << CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION)

static const struct {
    int workspace, shared;
    unsigned numerical_notes, behavior_notes;
} engines[ENGINE_COUNT] = {
    [WINOGRAD] = {FAKE_WINOGRAD, 0, NOTE(WINOGRAD)},
    [NONDETERMINISTIC] = {FAKE_NONDETERMINISTIC, 64 << 10, NOTE(TENSOR_CORE) | NOTE(NONDETERMINISTIC)},
    [BROKEN] = {FAKE_BROKEN},
    [DYNAMIC] = {FAKE_DYNAMIC, 32 << 10, NOTE(TENSOR_CORE), COMPILES},
    [STATIC] = {FAKE_STATIC, 0, 0, COMPILES},
    [FALLBACK] = {FAKE_FALLBACK},
};

struct cudnnContext {
    atomic_flag is_in_use;
};

fake_cudnn_state fake_cudnn = {.version = 91903};

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuDNN's names clash with ours
size_t cudnnGetVersion(void) { return (size_t)fake_cudnn.version; }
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

/* A configuration keeps its one knob's value as an attribute of its own. */
static void set_kernel_cfg(descriptor *d, int64_t value) {
    cudnnBackendSetAttribute(d, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1, &value);
}

static int64_t kernel_cfg_of(const descriptor *d) { return GET(d, KNOB_CHOICE_KNOB_VALUE)->integer; }

static bool is_dynamic(const descriptor *graph) { return GET(graph, OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED)->integer; }

static cudnnStatus_t finalize_engine(descriptor *d) {
    d->graph = GET(d, ENGINE_OPERATION_GRAPH)->other;
    d->number = (int)GET(d, ENGINE_GLOBAL_INDEX)->integer;
    return d->number >= WINOGRAD && d->number < ENGINE_COUNT ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

static cudnnStatus_t finalize_configuration(descriptor *d) {
    const descriptor *engine = GET(d, ENGINECFG_ENGINE)->other, *knob = GET(d, ENGINECFG_KNOB_CHOICES)->other;
    d->graph = engine->graph;
    d->number = engine->number;
    if (d->number != DYNAMIC) return knob || is_dynamic(d->graph) ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
    if (COUNT(d, ENGINECFG_KNOB_CHOICES) != 1 ||
        GET(knob, KNOB_CHOICE_KNOB_TYPE)->integer != CUDNN_KNOB_TYPE_KERNEL_CFG ||
        kernel_cfg_of(knob) < LEAST_KERNEL_CFG || kernel_cfg_of(knob) > MOST_KERNEL_CFG)
        return CUDNN_STATUS_NOT_SUPPORTED;
    set_kernel_cfg(d, kernel_cfg_of(knob));
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t finalize_plan(const descriptor *d) {
    const descriptor *configuration = configuration_of(d), *cache = GET(d, EXECUTION_PLAN_KERNEL_CACHE)->other;
    if (cache && !(cache->is_final && is_dynamic(configuration->graph) &&
                   is_dynamic(GET(cache, KERNEL_CACHE_OPERATION_GRAPH)->other)))
        return CUDNN_STATUS_BAD_PARAM;
    if (fake_cudnn.builds_nothing || configuration->number == BROKEN)
        return CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
    fake_cudnn.plans++;
    fake_cudnn.plans_built++;
    fake_cudnn.plans_with_kernel_cache += cache != NULL;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque) {
    descriptor *d = opaque;
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    if ((int)d->type == fake_cudnn.runs_out_of_memory_in && atomic_exchange(&fake_cudnn.runs_out_of_memory_in, 0))
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    switch (d->type) {
    case CUDNN_BACKEND_ENGINE_DESCRIPTOR: status = finalize_engine(d); break;
    case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR: status = finalize_configuration(d); break;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: status = finalize_plan(d); break;
    case CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR: fake_cudnn.kernel_caches_made++; break;
    default: break;
    }
    d->is_final = status == CUDNN_STATUS_SUCCESS;
    return status;
}

static int64_t offer(const descriptor *heuristic, descriptor **configurations) {
    static const struct {
        int engine, kernel_cfg;
    } offers[CUDNN_HEUR_MODES_COUNT][OVERCOUNT] = {
        [CUDNN_HEUR_MODE_A] = {{WINOGRAD}, {NONDETERMINISTIC}, {BROKEN}, {DYNAMIC, 4}, {DYNAMIC, 5}},
        [CUDNN_HEUR_MODE_B] = {{STATIC}, {DYNAMIC, 4}},
        [CUDNN_HEUR_MODE_FALLBACK] = {{FALLBACK}},
    };
    int64_t mode = GET(heuristic, ENGINEHEUR_MODE)->integer, count = 0;
    for (; offers[mode][count].engine && !fake_cudnn.offers_nothing; count++) {
        configurations[count]->graph = GET(heuristic, ENGINEHEUR_OPERATION_GRAPH)->other;
        configurations[count]->number = offers[mode][count].engine;
        set_kernel_cfg(configurations[count], offers[mode][count].kernel_cfg);
    }
    return count;
}

static int64_t list_notes(unsigned notes, int *elements) {
    int64_t count = 0;
    for (int note = 0; notes >> note; note++)
        if (notes >> note & 1) elements[count++] = note;
    return count;
}

static int64_t describe_gpu(int64_t room, char *elements) {
    static const char json[] = "{\"deviceVer\":900}";
    if (room) memcpy(elements, json, (size_t)room);
    return sizeof json - 1;
}

static int64_t workspace_of(const descriptor *configuration) {
    return engines[configuration->number].workspace + kernel_cfg_of(configuration);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t opaque, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *elements) {
    (void)type;
    const descriptor *d = opaque;
    descriptor **others = (descriptor **)elements;
    int64_t *integer = elements;
    *count = 1;
    switch (name) {
    case CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT: *integer = ENGINE_COUNT; break;
    case CUDNN_ATTR_ENGINEHEUR_RESULTS: *count = room ? offer(d, others) : OVERCOUNT; break;
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX: *integer = d->number; break;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE: *count = list_notes(engines[d->number].numerical_notes, elements); break;
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE: *count = list_notes(engines[d->number].behavior_notes, elements); break;
    case CUDNN_ATTR_ENGINE_KNOB_INFO:
    case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES:
        *count = d->number == DYNAMIC;
        set_kernel_cfg(others[0], kernel_cfg_of(d));
        break;
    case CUDNN_ATTR_KNOB_INFO_TYPE:
    case CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE: *(int *)elements = CUDNN_KNOB_TYPE_KERNEL_CFG; break;
    case CUDNN_ATTR_KNOB_INFO_MINIMUM_VALUE: *integer = LEAST_KERNEL_CFG; break;
    case CUDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE: *integer = MOST_KERNEL_CFG; break;
    case CUDNN_ATTR_KNOB_INFO_STRIDE: *integer = 1; break;
    case CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE: *integer = kernel_cfg_of(d); break;
    case CUDNN_ATTR_ENGINECFG_ENGINE: others[0]->number = d->number; break;
    case CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE: *integer = workspace_of(d); break;
    case CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED:
        *(int32_t *)elements = engines[d->number].shared;
        return engines[d->number].shared ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE: *integer = workspace_of(configuration_of(d)); break;
    case CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION: *count = describe_gpu(room, elements); break;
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
    bool runs = configuration_of(plan)->number != fake_cudnn.engine_that_fails_to_run;
    if (runs) evaluate_graph(configuration_of(plan)->graph, pack);
    atomic_flag_clear(&plan->is_in_use);
    atomic_flag_clear(&handle->is_in_use);
    return runs ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
