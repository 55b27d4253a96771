/* Running the calls of cuDNN plans. cuDNN promises nothing for two threads in one handle or one execution plan, so a
 * thread borrows a handle, and holds the call's lock while it builds or queues. */
#include "runtime/cudnn/executor.h"

#include "base/dtype.h"
#include "base/heap.h"
#include "runtime/cudnn/build.h"
#include "runtime/device.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct idle_handle {
    struct idle_handle *next;
    cudnnHandle_t handle;
} idle_handle;

/* One for a program. It grows to the most threads that have been in it at once. */
typedef struct {
    const fw_cudnn_api *api;
    pthread_mutex_t lock;
    idle_handle *idle;
} handle_pool;

typedef struct {
    fw_arena *arena;
    const int64_t *sizes;
    fw_cudnn_plan plan;
} cached_plan;

typedef struct {
    handle_pool *pool;
    fw_cudnn_script script;
    FW_VEC(fw_cudnn_row) bindings; /* the rows that a run reads */
    pthread_mutex_t lock;
    fw_cudnn_kernel_cache kernels;
    cached_plan *plans[FW_CUDNN_CACHED_PLANS]; /* the latest used first */
    size_t plan_count;
} loaded_call;

static fw_status borrow_handle(handle_pool *pool, idle_handle **out) {
    pthread_mutex_lock(&pool->lock);
    *out = pool->idle;
    if (*out) pool->idle = (*out)->next;
    pthread_mutex_unlock(&pool->lock);
    if (*out) return FW_OK;

    idle_handle *made = fw_heap_allocate(sizeof *made);
    if (!made) return fw_out_of_memory();
    fw_status status = FW_CUDNN_CALL(pool->api, cudnnCreate, &made->handle);
    if (status)
        free(made);
    else
        *out = made;
    return status;
}

static void return_handle(handle_pool *pool, idle_handle *borrowed) {
    pthread_mutex_lock(&pool->lock);
    borrowed->next = pool->idle;
    pool->idle = borrowed;
    pthread_mutex_unlock(&pool->lock);
}

static void destroy_handles(void *resource) {
    handle_pool *pool = resource;
    for (idle_handle *idle = pool->idle, *next; idle; idle = next) {
        next = idle->next;
        pool->api->cudnnDestroy(idle->handle);
        free(idle);
    }
}

static fw_status make_pool(fw_arena *arena, const fw_cudnn_api *api, handle_pool **out) {
    handle_pool *pool = *out = FW_NEW(arena, handle_pool, 1);
    *pool = (handle_pool){api, PTHREAD_MUTEX_INITIALIZER};
    fw_arena_defer(arena, destroy_handles, pool);
    return borrow_handle(pool, &pool->idle);
}

static fw_status build_in(fw_arena *arena, loaded_call *call, cudnnHandle_t handle, const int64_t *sizes,
                          cached_plan **out) {
    cached_plan *cached = FW_NEW(arena, cached_plan, 1);
    *cached = (cached_plan){arena, FW_COPY(arena, int64_t, sizes, call->script.size_count)};
    FW_TRY(fw_cudnn_build(&(fw_cudnn_builder){arena, call->pool->api, handle}, &call->script, sizes, &call->kernels,
                          &cached->plan));
    fw_arena_detach(arena);
    *out = cached;
    return FW_OK;
}

static fw_status build_guarded(loaded_call *call, cudnnHandle_t handle, const int64_t *sizes, cached_plan **out) {
    FW_RETURN_GUARDED(scratch, build_in(fw_arena_new(scratch), call, handle, sizes, out));
}

static fw_status build(loaded_call *call, const int64_t *sizes, cached_plan **out) {
    idle_handle *borrowed = NULL;
    FW_TRY(borrow_handle(call->pool, &borrowed));
    fw_status status = build_guarded(call, borrowed->handle, sizes, out);
    return_handle(call->pool, borrowed);
    return status;
}

/* Puts the plan for these sizes first in the cache. */
static fw_status bring_to_front(loaded_call *call, const int64_t *sizes) {
    size_t position = 0, key_size = call->script.size_count * sizeof *sizes;
    while (position < call->plan_count && memcmp(call->plans[position]->sizes, sizes, key_size) != 0) position++;
    cached_plan *wanted = position < call->plan_count ? call->plans[position] : NULL;
    if (!wanted) {
        FW_TRY(build(call, sizes, &wanted));
        if (call->plan_count == FW_CUDNN_CACHED_PLANS)
            fw_arena_free(call->plans[--position]->arena);
        else
            call->plan_count++;
    }
    for (; position > 0; position--) call->plans[position] = call->plans[position - 1];
    assert(wanted);
    call->plans[0] = wanted;
    return FW_OK;
}

static void free_plans(void *resource) {
    const loaded_call *call = resource;
    for (size_t i = 0; i < call->plan_count; i++) fw_arena_free(call->plans[i]->arena);
    fw_arena_free(call->kernels.arena);
}

typedef struct {
    int64_t uids[FW_CUDNN_MAX_BINDINGS];
    void *pointers[FW_CUDNN_MAX_BINDINGS];
    uint64_t values[FW_CUDNN_MAX_BINDINGS];
    int64_t count;
    void *workspace;
    CUstream stream;
} operands;

static uint64_t bits_of(const fw_cudnn_row *row, const int64_t *sizes, void *const *buffers) {
    fw_dtype type = (fw_dtype)row->type;
    if (row->kind == FW_CUDNN_BIND_LITERAL) return (uint64_t)row->value;
    if (row->kind == FW_CUDNN_BIND_SIZE)
        return fw_encode(type, fw_convert((fw_scalar){.integer = sizes[row->value]}, FW_I64, type));
    fw_dtype passed = row->kind == FW_CUDNN_BIND_REAL ? FW_F32 : FW_I64;
    return fw_encode(passed, fw_convert(fw_load_element(type, buffers[row->value], 0), type, passed));
}

static void bind(const loaded_call *call, const int64_t *sizes, void *const *buffers, operands *bound) {
    bound->count = 0;
    FW_EACH (row, call->bindings) {
        bool is_by_value = row->kind != FW_CUDNN_BIND_BUFFER;
        if (is_by_value) bound->values[bound->count] = bits_of(row, sizes, buffers);
        bound->pointers[bound->count] = is_by_value ? &bound->values[bound->count] : buffers[row->value];
        bound->uids[bound->count++] = row->key;
    }
}

static fw_status fill_pack(const fw_cudnn_api *api, cudnnBackendDescriptor_t pack, const operands *bound) {
    FW_TRY(FW_CUDNN_CALL(api, cudnnBackendSetAttribute, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                         CUDNN_TYPE_VOID_PTR, bound->count, (const void *)bound->pointers));
    FW_TRY(FW_CUDNN_CALL(api, cudnnBackendSetAttribute, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64,
                         bound->count, bound->uids));
    FW_TRY(FW_CUDNN_CALL(api, cudnnBackendSetAttribute, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                         (const void *)&bound->workspace));
    return FW_CUDNN_CALL(api, cudnnBackendFinalize, pack);
}

static fw_status queue_on(const fw_cudnn_api *api, cudnnHandle_t handle, const fw_cudnn_plan *plan,
                          const operands *bound) {
    cudnnBackendDescriptor_t pack = NULL;
    FW_TRY(FW_CUDNN_CALL(api, cudnnSetStream, handle, bound->stream));
    FW_TRY(FW_CUDNN_CALL(api, cudnnBackendCreateDescriptor, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack));
    fw_status status = fill_pack(api, pack, bound);
    if (!status) status = FW_CUDNN_CALL(api, cudnnBackendExecute, handle, plan->descriptor, pack);
    api->cudnnBackendDestroyDescriptor(pack);
    return status;
}

static fw_status queue(handle_pool *pool, const fw_cudnn_plan *plan, const operands *bound) {
    idle_handle *borrowed = NULL;
    FW_TRY(borrow_handle(pool, &borrowed));
    fw_status status = queue_on(pool->api, borrowed->handle, plan, bound);
    return_handle(pool, borrowed);
    return status;
}

static fw_status workspace_size(void *state, const int64_t *sizes, size_t *bytes) {
    loaded_call *call = state;
    pthread_mutex_lock(&call->lock);
    fw_status status = bring_to_front(call, sizes);
    if (!status) *bytes = call->plans[0]->plan.workspace_size;
    pthread_mutex_unlock(&call->lock);
    return status;
}

static fw_status run(void *state, const int64_t *sizes, void *const *buffers, void *workspace, CUstream stream) {
    loaded_call *call = state;
    operands bound; /* too large to clear on every run */
    bound.workspace = workspace;
    bound.stream = stream;
    bind(call, sizes, buffers, &bound);
    pthread_mutex_lock(&call->lock);
    fw_status status = bring_to_front(call, sizes);
    if (!status) status = queue(call->pool, &call->plans[0]->plan, &bound);
    pthread_mutex_unlock(&call->lock);
    return status;
}

static fw_status load(fw_arena *arena, fw_device *device, const fw_library_call *call, void **state) {
    (void)device;
    const fw_cudnn_library *library = NULL;
    FW_TRY(fw_cudnn_open(&library));
    const loaded_call *previous = *state;
    loaded_call *loaded = FW_NEW(arena, loaded_call, 1);
    *loaded = (loaded_call){.pool = previous ? previous->pool : NULL, .lock = PTHREAD_MUTEX_INITIALIZER};
    FW_TRY(fw_cudnn_read_script(call, &loaded->script));
    FW_TRY(fw_cudnn_check_faults(library, loaded->script.choice.faults));
    FW_EACH (row, loaded->script.rows)
        if (fw_cudnn_binds(row)) FW_PUSH(arena, loaded->bindings, *row);
    if (!loaded->pool) FW_TRY(make_pool(arena, library->api, &loaded->pool));
    fw_arena_defer(arena, free_plans, loaded);
    *state = loaded;
    return FW_OK;
}

const fw_executor fw_cudnn_executor = {"cudnn", FW_DEVICE_CUDA, load, workspace_size, run};
