#include "runtime/cudnn/build.h"

#include "base/table.h"

typedef struct {
    const fw_cudnn_builder *builder;
    const fw_cudnn_script *script;
    const int64_t *sizes;
    fw_cudnn_kernel_cache *kernels;
} site;

fw_status fw_cudnn_make_plan(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t configuration,
                             cudnnBackendDescriptor_t kernel_cache, fw_cudnn_plan *out) {
    cudnnBackendDescriptor_t plan = NULL;
    int64_t bytes = 0;
    FW_TRY(fw_cudnn_create(builder, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, &plan));
    FW_TRY(fw_cudnn_put_descriptor(builder, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration));
    FW_TRY(fw_cudnn_put_descriptor(builder, plan, CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, kernel_cache));
    FW_TRY(fw_cudnn_put_descriptor(builder, plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, builder->device_properties));
    FW_TRY(fw_cudnn_put_handle(builder, plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
    FW_TRY(fw_cudnn_finalize(builder, plan));
    FW_TRY(fw_cudnn_get(builder, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &bytes));
    *out = (fw_cudnn_plan){plan, (size_t)bytes};
    return FW_OK;
}

/* The cache gets a graph of its own, since it outlives the plan that is being built. */
static fw_status start_kernel_cache(const site *s) {
    fw_cudnn_builder own = *s->builder;
    own.arena = fw_arena_new(s->builder->arena);
    cudnnBackendDescriptor_t graph = NULL, cache = NULL;
    FW_TRY(fw_cudnn_replay(&own, s->script, s->sizes, FW_CUDNN_DYNAMIC_SHAPES, &graph));
    FW_TRY(fw_cudnn_create(&own, CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR, &cache));
    FW_TRY(fw_cudnn_put_descriptor(&own, cache, CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, graph));
    FW_TRY(fw_cudnn_finalize(&own, cache));
    fw_arena_detach(own.arena);
    *s->kernels = (fw_cudnn_kernel_cache){own.arena, cache};
    return FW_OK;
}

/* The heuristics were asked about fixed shapes, because for dynamic ones they leave out most engines, the fastest among
 * them. So the configuration is made again, which fails at once if its engine takes no dynamic shapes. */
static fw_status build_with_kernel_cache(const site *s, const fw_cudnn_offer *offer, fw_cudnn_plan *out) {
    cudnnBackendDescriptor_t graph = NULL, configuration = NULL;
    FW_TRY(fw_cudnn_replay(s->builder, s->script, s->sizes, FW_CUDNN_DYNAMIC_SHAPES, &graph));
    FW_TRY(fw_cudnn_configure(s->builder, graph, &offer->traits.configuration, &configuration));
    if (!s->kernels->descriptor) FW_TRY(start_kernel_cache(s));
    FW_TRY(fw_cudnn_make_plan(s->builder, configuration, s->kernels->descriptor, out));
    if (out->workspace_size <= (size_t)offer->traits.workspace) return FW_OK;
    return FW_FAIL(FW_UNSUPPORTED, "dynamic shapes need more workspace than was admitted");
}

static fw_status build_offer(const site *s, const fw_cudnn_offer *offer, fw_cudnn_plan *out) {
    if (s->script->choice.caches_kernels && offer->traits.notes & FW_CUDNN_BEHAVIOR(RUNTIME_COMPILATION)) {
        fw_status status = build_with_kernel_cache(s, offer, out);
        if (!fw_cudnn_is_lasting(status)) return status;
        fw_status_free(status);
    }
    return fw_cudnn_make_plan(s->builder, offer->descriptor, NULL, out);
}

fw_status fw_cudnn_build(const fw_cudnn_builder *builder, const fw_cudnn_script *script, const int64_t *sizes,
                         fw_cudnn_kernel_cache *kernels, fw_cudnn_plan *out) {
    cudnnBackendDescriptor_t graph = NULL;
    fw_cudnn_offers offers;
    FW_TRY(fw_cudnn_replay(builder, script, sizes, FW_CUDNN_FIXED_SHAPES, &graph));
    FW_TRY(fw_cudnn_find_offers(builder, graph, &script->choice, &offers));

    size_t tried = 0;
    fw_code code = FW_SUCCESS;
    const char *reason = NULL;
    FW_EACH (offer, offers) {
        if (offer->exclusion) continue;
        fw_status status = build_offer(&(site){builder, script, sizes, kernels}, offer, out);
        if (!fw_cudnn_is_lasting(status)) return status;
        code = fw_status_code(status);
        reason = fw_keep_message(builder->arena, status);
        tried++;
    }
    if (script->choice.pinned.engine != FW_CUDNN_ANY_ENGINE)
        return FW_FAIL(FW_INVALID, "%s is pinned, but does not build: %s",
                       fw_cudnn_configuration_text(builder->arena, &script->choice.pinned, ""), reason);
    return FW_FAIL(code, "cuDNN offers %s, and none builds: %s", fw_counted(builder->arena, tried, "configuration"),
                   reason);
}
