#include "base/integer.h"
#include "lower/ptx/attention/gradients.h"

/* With TMA, one thread streams the own sources and the first walked one, and another the second, so that neither ring
 * waits for the other. Otherwise the whole warpgroup does it all. */
enum { STREAMING_WARPS = FW_WARPGROUP_WARPS - FW_HELPING_WARPS };

typedef struct {
    const fw_flash_kernel *m;
    bool takes[2]; /* of the walked sources */
    kb_value is_leader;
    fw_cursor cursors[FW_SOURCES], statistics;
} producer;

static bool has_helpers(const fw_attention *a) {
    return fw_streams_by_tma(a) && (a->sources[FW_VALUES].is_turned_over || fw_streams_statistics(a));
}

int fw_count_flash_producers(const fw_attention *a) {
    if (!fw_streams_by_tma(a)) return FW_WARPGROUP_WARPS;
    return (a->is_wide ? 1 : STREAMING_WARPS) + has_helpers(a) * FW_HELPING_WARPS;
}

int fw_count_statisticians(const fw_attention *a) {
    return has_helpers(a) ? FW_HELPING_WARPS * PTX_WARP : PTX_WARPGROUP;
}

/* The loads go before the wait, which then hides them. */
void fw_load_statistics(const fw_flash_kernel *m, const fw_cursor *cursor, const fw_flash_work *work, fw_dim tile) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    int threads = fw_count_statisticians(m->f->a);
    int width = m->f->shape->tile_n;
    int64_t count = fw_divide_up(width, threads);
    fw_dim first = fw_size_mod(sizes, kernel->thread, threads);
    kb_value *words = FW_NEW(kernel->arena, kb_value, 2 * count);
    for (int64_t i = 0; i < count; i++) {
        fw_dim query = fw_size_mul_add(sizes, tile, width, fw_size_add(sizes, first, i * threads));
        const fw_row_statistics row = fw_read_statistics(kernel, m->f->a, work, work->head, query);
        fw_pack(kernel, FW_F32, (kb_value[]){row.lse, row.delta}, 2, false, &words[2 * i]);
    }
    fw_wait_empty(kernel, cursor);
    for (int64_t i = 0; i < count; i++) {
        fw_dim column = fw_size_add(sizes, first, i * threads);
        ptx_address place =
            fw_shared_address(kernel, fw_stage_buffer(kernel, cursor), fw_size_mul(sizes, column, FW_STATISTICS_BYTES));
        ptx_store(k, place, FW_STATISTICS_BYTES, fw_index(kernel, fw_size_less(sizes, column, width), KB_PRED),
                  &words[2 * i]);
    }
    ptx_mbarrier_arrive(k, ptx_shared(fw_full_barrier(kernel, cursor), 0), kb_true(k));
    fw_advance(kernel, cursor);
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
                   fw_index(kernel, fw_size_less(sizes, points[i].at[FW_KEY_AXIS], work->lengths[FW_WALKED]), KB_PRED));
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

typedef struct {
    const producer *p;
    int source;
    fw_site site;
    paged_boxes boxes;
} filling;

static void load_tile(const void *context, unsigned kind) {
    (void)kind;
    const filling *f = context;
    fw_kernel *kernel = f->p->m->kernel;
    const fw_cursor *cursor = &f->p->cursors[f->source];
    kb_value buffer = fw_stage_buffer(kernel, cursor);
    if (f->boxes.count)
        load_pages(f->p, f->source, f->site, &f->boxes);
    else
        fw_load_feed(&f->p->m->loaders[f->source], &f->site, buffer, fw_full_barrier(kernel, cursor));
}

/* Only the threads that fill a stage wait for it: another could fall two phases behind. */
static void load_walked(const producer *p, const fw_flash_work *work, int source, fw_dim tile) {
    fw_kernel *kernel = p->m->kernel;
    kb *k = kernel->k;
    const fw_attention *a = p->m->f->a;
    const fw_cursor *cursor = &p->cursors[source];
    fw_dim first_key = fw_size_mul(kernel->sizes, tile, p->m->f->shape->tile_n);
    KB_IF (k, fw_is_loaded_by_tma(a, source) ? p->is_leader : kb_true(k)) {
        filling f = {p, source, fw_source_site(p->m, work, source, first_key, 0)};
        if (a->sources[source].page_size) f.boxes = find_pages(p, work, source, first_key);
        fw_wait_empty(kernel, cursor);
        fw_fill_stage(kernel, &(fw_stage_fill){1U << a->sources[source].feed.loader, cursor->ring->stage_bytes,
                                               a->engine == FW_MMA_WARPGROUP, fw_full_barrier(kernel, cursor),
                                               kb_true(k), load_tile, &f});
    }
    fw_advance(kernel, cursor);
}

static void load_own(const producer *p, const fw_flash_work *work, int source) {
    fw_kernel *kernel = p->m->kernel;
    kb *k = kernel->k;
    const fw_cursor *cursor = &p->cursors[source];
    const fw_feed_loader *loader = &p->m->loaders[source];
    fw_wait_empty(kernel, cursor);
    kb_value full = fw_full_barrier(kernel, cursor);
    ptx_mbarrier_arrive_expecting(k, full, cursor->ring->stage_bytes);
    for (int i = 0; i < p->m->f->shape->consumers; i++) {
        const fw_site site = fw_own_site(p->m, work, source, i, 0);
        kb_value buffer =
            kb_with(k, kb_add, fw_stage_buffer(kernel, cursor), (int64_t)i * fw_shared_tile_bytes(&loader->tile));
        fw_load_feed(loader, &site, buffer, full);
    }
    fw_advance(kernel, cursor);
}

/* The first walked tile goes before the own ones, whose stage may still be in use. */
static void load_step(void *context, const fw_flash_work *member, const fw_flash_step *step) {
    const producer *p = context;
    fw_kernel *kernel = p->m->kernel;
    kb *k = kernel->k;
    const fw_attention *a = p->m->f->a;
    if (p->takes[0]) {
        load_walked(p, member, a->walked[0], step->tile);
        KB_IF (k, kb_and(k, p->is_leader, fw_index(kernel, fw_size_less(kernel->sizes, step->number, 1), KB_PRED))) {
            for (int i = 0; i < a->product_count; i++)
                if (fw_is_loaded_by_tma(a, a->products[i][FW_OWN])) load_own(p, member, a->products[i][FW_OWN]);
        }
    }
    if (p->takes[1]) load_walked(p, member, a->walked[1], step->tile);
    if (fw_streams_statistics(a) && !has_helpers(a)) fw_load_statistics(p->m, &p->statistics, member, step->tile);
}

static void produce(void *context, const fw_flash_work *work) {
    fw_walk_steps(((const producer *)context)->m, work, load_step, context);
}

static void run_loader(const fw_flash_kernel *m, bool takes_first, bool takes_second, kb_value is_leader) {
    const fw_attention *a = m->f->a;
    if (a->is_wide) {
        fw_stream_chunks(m, is_leader);
        return;
    }
    producer p = {m, {takes_first, takes_second}, is_leader, .statistics = fw_cursor_new(m->kernel, &m->statistics)};
    for (int source = 0; source < FW_SOURCES; source++) p.cursors[source] = fw_cursor_new(m->kernel, &m->rings[source]);
    fw_walk_work(m, &(fw_walker){!fw_streams_by_tma(a), takes_first ? is_leader : (kb_value){0}, produce, &p});
    /* A block must outlive its peers' arrivals, and a thread its own copies. */
    for (int i = 0; i < 2; i++)
        if (p.takes[i] && (m->f->shape->cluster > 1 || a->sources[a->walked[i]].feed.loader == FW_LOAD_BY_COPY))
            fw_drain(m->kernel, &p.cursors[a->walked[i]]);
}

typedef struct {
    const fw_flash_kernel *m;
    fw_cursor landed, filled;
} helper;

static void help_with_step(void *context, const fw_flash_work *member, const fw_flash_step *step) {
    const helper *h = context;
    fw_kernel *kernel = h->m->kernel;
    kb *k = kernel->k;
    if (fw_streams_statistics(h->m->f->a)) {
        fw_load_statistics(h->m, &h->filled, member, step->tile);
        return;
    }
    fw_wait_full(kernel, &h->landed);
    fw_wait_empty(kernel, &h->filled);
    kb_value from = fw_stage_buffer(kernel, &h->landed);
    fw_turn_values_over(h->m, fw_size_mod(kernel->sizes, h->m->warp, FW_HELPING_WARPS), from,
                        fw_stage_buffer(kernel, &h->filled));
    ptx_fence_proxy(k);
    ptx_mbarrier_arrive(k, ptx_shared(fw_full_barrier(kernel, &h->filled), 0), kb_true(k));
    fw_advance(kernel, &h->filled);
    fw_release_stage(h->m, &h->landed, h->m->f->shape->cluster, true);
}

static void help(void *context, const fw_flash_work *work) {
    fw_walk_steps(((const helper *)context)->m, work, help_with_step, context);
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
    for (int warp = 0; warp < (a->is_wide ? 1 : STREAMING_WARPS); warp++) {
        KB_IF (k, kb_and(k, is_elected, kb_with(k, kb_eq, fw_index(kernel, m->warp, KB_I32), warp))) {
            run_loader(m, warp == 0, warp == 1, kb_true(k));
        }
    }
    if (!has_helpers(a)) return;
    KB_IF (k, fw_index(kernel, fw_size_at_least(kernel->sizes, m->warp, STREAMING_WARPS), KB_PRED)) {
        helper h = {m, fw_cursor_new(kernel, &m->rings[FW_VALUES])};
        h.filled = fw_cursor_new(kernel, fw_streams_statistics(a) ? &m->statistics : &m->turned);
        fw_walk_work(m, &(fw_walker){true, .visit = help, &h});
    }
}
