#include "base/integer.h"
#include "lower/ptx/attention/roles.h"

/* With TMA, one thread streams Q and K and another V, so that neither ring waits for the other. Two more warps may
 * transpose V. Otherwise the whole warpgroup does it all. */
enum { KEY_WARP, VALUE_WARP, FIRST_TURNING_WARP };

typedef struct {
    const fw_flash_kernel *m;
    bool takes[FW_SOURCES];
    kb_value is_leader;
    fw_cursor cursors[FW_SOURCES];
} producer;

int fw_count_flash_producers(const fw_attention *a) {
    return fw_streams_by_tma(a) ? FIRST_TURNING_WARP + a->sources[FW_VALUES].is_turned_over * FW_TURNING_WARPS
                                : FW_WARPGROUP_WARPS;
}

/* A box for each page, or each part of one, in this block's slice of a tile. */
typedef struct {
    int count;
    fw_dim *rows; /* within the tile */
    fw_dim *pages;
} paged_boxes;

/* Pages that do not exist, or hold no live key, get a number outside the map: they cost no traffic and read as zeros.
 */
static paged_boxes find_pages(const producer *p, const fw_flash_work *work, int source, fw_dim first_key) {
    fw_kernel *kernel = p->m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_attention_source *s = &p->m->f->a->sources[source];
    const fw_feed_loader *loader = &p->m->loaders[source];
    int slice = loader->tile.rows / loader->sharers;
    int height = (int)fw_gcd(slice, s->page_size);
    paged_boxes boxes = {slice / height, FW_NEW(kernel->arena, fw_dim, slice), FW_NEW(kernel->arena, fw_dim, slice)};
    fw_point *points = FW_NEW(kernel->arena, fw_point, boxes.count);
    for (int i = 0; i < boxes.count; i++) {
        boxes.rows[i] = fw_size_mul_add(sizes, loader->slice, slice, (int64_t)i * height);
        points[i] =
            (fw_point){{[FW_BATCH_AXIS] = work->batch, [FW_KEY_AXIS] = fw_size_add(sizes, first_key, boxes.rows[i])}};
    }
    fw_batch *batch = fw_batch_new(kernel, p->m->f->a->lookups, points, boxes.count);
    const kb_value *pages = fw_batch_values(batch, s->page);
    fw_dim pool = s->operand.set->extents[FW_SOURCE_BATCH];
    for (int i = 0; i < boxes.count; i++) {
        kb_value exists = kb_lt_unsigned(k, pages[i], fw_index(kernel, pool, KB_I64));
        exists =
            kb_and(k, exists,
                   fw_index(kernel, fw_size_less(sizes, points[i].at[FW_KEY_AXIS], work->lengths[FW_KEYS]), KB_PRED));
        kb_value page = kb_convert(k, pages[i], KB_I32);
        boxes.pages[i] = fw_bind_index(kernel, kb_select(k, exists, page, fw_index(kernel, pool, KB_I32)),
                                       fw_size_most(sizes, pool));
    }
    return boxes;
}

static void load_pages(const producer *p, int source, fw_site site, const paged_boxes *boxes) {
    fw_kernel *kernel = p->m->kernel;
    const fw_attention_source *s = &p->m->f->a->sources[source];
    fw_dim first_key = site.origin.at[s->row_axis];
    for (int i = 0; i < boxes->count; i++) {
        site.origin.at[s->row_axis] =
            fw_size_mod(kernel->sizes, fw_size_add(kernel->sizes, first_key, boxes->rows[i]), s->page_size);
        site.origin.at[FW_SOURCE_BATCH] = boxes->pages[i];
        kb_value buffer = fw_stage_buffer(kernel, &p->cursors[source]);
        fw_load_box_rows(&p->m->loaders[source], &site, boxes->rows[i], buffer,
                         fw_full_barrier(kernel, &p->cursors[source]));
    }
}

static void load_step(const producer *p, const fw_flash_work *work, int source, fw_dim tile) {
    fw_kernel *kernel = p->m->kernel;
    kb *k = kernel->k;
    const fw_attention *a = p->m->f->a;
    const fw_cursor *cursor = &p->cursors[source];
    const fw_feed_loader *loader = &p->m->loaders[source];
    fw_dim first_key = fw_size_mul(kernel->sizes, tile, p->m->f->shape->tile_n);
    const fw_site site = fw_source_site(p->m, work, source, first_key);
    const paged_boxes boxes = a->sources[source].page_size ? find_pages(p, work, source, first_key) : (paged_boxes){0};
    kb_value full = fw_full_barrier(kernel, cursor);
    KB_IF (k, fw_is_loaded_by_tma(a, source) ? p->is_leader : kb_true(k)) {
        fw_wait_empty(kernel, cursor);
        if (fw_is_loaded_by_tma(a, source)) ptx_mbarrier_arrive_expecting(k, full, cursor->ring->stage_bytes);
        if (boxes.count)
            load_pages(p, source, site, &boxes);
        else
            fw_load_feed(loader, &site, fw_stage_buffer(kernel, cursor), full);
    }
    if (loader->feed->loader == FW_LOAD_BY_COPY) ptx_copy_arrive(k, full);
    if (loader->feed->loader == FW_LOAD_BY_COMPUTING) {
        if (a->engine == FW_MMA_WARPGROUP) ptx_fence_proxy(k);
        ptx_mbarrier_arrive(k, ptx_shared(full, 0), kb_true(k));
    }
    fw_advance(kernel, cursor);
}

static void load_queries(const producer *p, const fw_flash_work *work) {
    fw_kernel *kernel = p->m->kernel;
    kb *k = kernel->k;
    const fw_cursor *cursor = &p->cursors[FW_QUERIES];
    const fw_feed_loader *loader = &p->m->loaders[FW_QUERIES];
    fw_wait_empty(kernel, cursor);
    kb_value full = fw_full_barrier(kernel, cursor);
    ptx_mbarrier_arrive_expecting(k, full, cursor->ring->stage_bytes);
    for (int i = 0; i < p->m->f->shape->consumers; i++) {
        const fw_site site = fw_query_site(p->m, work, i);
        kb_value buffer =
            kb_with(k, kb_add, fw_stage_buffer(kernel, cursor), (int64_t)i * fw_shared_tile_bytes(&loader->tile));
        fw_load_feed(loader, &site, buffer, full);
    }
    fw_advance(kernel, cursor);
}

/* The first tile of K goes before Q, whose stage may still be in use. */
static void produce(void *context, const fw_flash_work *work) {
    const producer *p = context;
    fw_kernel *kernel = p->m->kernel;
    kb *k = kernel->k;
    FW_EACH_STEP(number, kernel, 0, work) {
        fw_dim tile = fw_step_of(kernel, p->m->f, work, fw_bind_below(kernel, number, work->steps)).tile;
        if (p->takes[FW_KEYS]) load_step(p, work, FW_KEYS, tile);
        if (p->takes[FW_QUERIES]) {
            KB_IF (k, kb_and(k, p->is_leader, kb_with(k, kb_eq, number, 0))) {
                load_queries(p, work);
            }
        }
        if (p->takes[FW_VALUES]) load_step(p, work, FW_VALUES, tile);
    }
}

static void run_loader(const fw_flash_kernel *m, bool takes_keys, bool takes_values, kb_value is_leader) {
    const fw_attention *a = m->f->a;
    producer p = {m, {takes_keys && fw_is_loaded_by_tma(a, FW_QUERIES), takes_keys, takes_values}, is_leader};
    for (int source = 0; source < FW_SOURCES; source++) p.cursors[source] = fw_cursor_new(m->kernel, &m->rings[source]);
    fw_walk_work(m, &(fw_walker){!fw_streams_by_tma(a), takes_keys ? is_leader : (kb_value){0}, produce, &p});
    /* A block must outlive its peers' arrivals, and a thread its own copies. */
    for (int source = FW_KEYS; source <= FW_VALUES; source++)
        if (p.takes[source] && (m->f->shape->cluster > 1 || a->sources[source].feed.loader == FW_LOAD_BY_COPY))
            fw_drain(m->kernel, &p.cursors[source]);
}

typedef struct {
    const fw_flash_kernel *m;
    fw_cursor landed, turned;
} turner;

static void turn_over(void *context, const fw_flash_work *work) {
    const turner *t = context;
    fw_kernel *kernel = t->m->kernel;
    kb *k = kernel->k;
    FW_EACH_STEP(number, kernel, 0, work) {
        fw_wait_full(kernel, &t->landed);
        fw_wait_empty(kernel, &t->turned);
        kb_value from = fw_stage_buffer(kernel, &t->landed);
        fw_turn_values_over(t->m, fw_size_mod(kernel->sizes, t->m->warp, FW_TURNING_WARPS), from,
                            fw_stage_buffer(kernel, &t->turned));
        ptx_fence_proxy(k);
        ptx_mbarrier_arrive(k, ptx_shared(fw_full_barrier(kernel, &t->turned), 0), kb_true(k));
        fw_advance(kernel, &t->turned);
        fw_release_stage(t->m, &t->landed, t->m->f->shape->cluster, true);
    }
}

static kb_value is_warp(const fw_flash_kernel *m, int warp) {
    return kb_with(m->kernel->k, kb_eq, fw_index(m->kernel, m->warp, KB_I32), warp);
}

void fw_run_flash_producers(const fw_flash_kernel *m) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    const fw_attention *a = m->f->a;
    if (!fw_streams_by_tma(a)) {
        run_loader(m, true, true, fw_index(kernel, fw_size_less(kernel->sizes, kernel->thread, 1), KB_PRED));
        return;
    }
    kb_value is_elected = ptx_elect(k);
    for (int warp = KEY_WARP; warp <= VALUE_WARP; warp++) {
        KB_IF (k, kb_and(k, is_elected, is_warp(m, warp))) {
            run_loader(m, warp == KEY_WARP, warp == VALUE_WARP, kb_true(k));
        }
    }
    if (!a->sources[FW_VALUES].is_turned_over) return;
    KB_IF (k, fw_index(kernel, fw_size_at_least(kernel->sizes, m->warp, FIRST_TURNING_WARP), KB_PRED)) {
        turner t = {m, fw_cursor_new(kernel, &m->rings[FW_VALUES])};
        t.turned = fw_cursor_new(kernel, &m->turned);
        fw_walk_work(m, &(fw_walker){true, .visit = turn_over, &t});
    }
}
