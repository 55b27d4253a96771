/* The producer of a wide kernel, which sends everything through one ring in the order that wide.c takes it. */
#include "lower/ptx/attention/pages.h"

enum { MOST_PARTS = 4 }; /* of a stage: one for each consumer, and the walked side's */

typedef struct {
    const fw_flash_kernel *m;
    kb_value is_leader;
    fw_cursor cursor, statistics;
    int result;     /* in a walk for a slice */
    fw_dim feature; /* the slice's first */
} producer;

typedef struct {
    const producer *p;
    int count;
    struct {
        const fw_feed_loader *loader;
        int source;
        fw_site site;
        fw_paged_boxes boxes;
    } parts[MOST_PARTS];
} filling;

static int chunk_features(const fw_flash *f, int source) {
    const fw_mma_operand chunk = fw_scoring_tile(f->a, f->shape, source);
    return chunk.is_transposed ? chunk.tile.rows : chunk.tile.columns;
}

static int slice_features(const fw_flash *f, int source) {
    const fw_mma_operand slice = fw_summed_tile(f->a, f->shape, source);
    return fw_tile_features(&slice);
}

fw_dim fw_count_chunks(const fw_flash *f, int source) {
    return fw_size_ceil_div(f->task->sizes, f->a->sources[source].features, chunk_features(f, source));
}

fw_dim fw_count_slices(const fw_flash *f, const fw_attention_result *result) {
    return fw_size_ceil_div(f->task->sizes, f->a->sources[result->source].features, slice_features(f, result->source));
}

static void load_parts(const void *context, unsigned kind) {
    const filling *stage = context;
    fw_kernel *kernel = stage->p->m->kernel;
    int offset = 0;
    for (int i = 0; i < stage->count; i++) {
        const fw_feed_loader *loader = stage->parts[i].loader;
        kb_value buffer = kb_with(kernel->k, kb_add, fw_stage_buffer(kernel, &stage->p->cursor), offset);
        if (kind >> loader->feed->loader & 1)
            fw_load_boxes(stage->p->m, loader, stage->parts[i].source, stage->parts[i].site, &stage->parts[i].boxes,
                          buffer, fw_full_barrier(kernel, &stage->p->cursor));
        offset += fw_shared_tile_bytes(&loader->tile);
    }
}

static void add_part(filling *stage, const fw_feed_loader *loader, int source, fw_site site, fw_paged_boxes boxes) {
    stage->parts[stage->count].loader = loader;
    stage->parts[stage->count].source = source;
    stage->parts[stage->count].site = site;
    stage->parts[stage->count++].boxes = boxes;
}

static void fill(const filling *stage) {
    const producer *p = stage->p;
    fw_kernel *kernel = p->m->kernel;
    const fw_attention *a = p->m->f->a;
    fw_wait_empty(kernel, &p->cursor);
    fw_stage_fill how = {fw_producer_loaders(a),
                         .is_read_by_wgmma = a->engine == FW_MMA_WARPGROUP,
                         fw_full_barrier(kernel, &p->cursor),
                         p->is_leader,
                         load_parts,
                         stage};
    for (int i = 0; i < stage->count; i++)
        if (stage->parts[i].loader->map.ref) how.tma_bytes += fw_shared_tile_bytes(&stage->parts[i].loader->tile);
    fw_fill_stage(kernel, &how);
    fw_advance(kernel, &p->cursor);
}

static void load_chunks(void *context, const fw_flash_work *member, const fw_flash_step *step) {
    const producer *p = context;
    const fw_flash_kernel *m = p->m;
    fw_kernel *kernel = m->kernel;
    const fw_attention *a = m->f->a;
    fw_dim first_key = fw_size_mul(kernel->sizes, step->tile, m->f->shape->tile_n);
    if (fw_streams_statistics(a) && !fw_streams_by_tma(a)) fw_load_statistics(m, &p->statistics, member, step->tile);
    for (int i = 0; i < a->product_count; i++) {
        int own = a->products[i][FW_OWN];
        int walked = a->products[i][FW_WALKED];
        fw_dim chunks = fw_count_chunks(m->f, own);
        const fw_paged_boxes boxes = fw_find_pages(m, &m->loaders[walked], walked, member, first_key);
        FW_COUNT_TO(chunk, kernel, 0, chunks) {
            fw_dim feature =
                fw_size_mul(kernel->sizes, fw_bind_below(kernel, chunk, chunks), chunk_features(m->f, own));
            filling stage = {p};
            for (int consumer = 0; consumer < m->f->shape->consumers; consumer++)
                add_part(&stage, &m->loaders[own], own, fw_own_site(m, member, own, consumer, feature),
                         (fw_paged_boxes){0});
            add_part(&stage, &m->loaders[walked], walked, fw_source_site(m, member, walked, first_key, feature), boxes);
            fill(&stage);
        }
    }
}

static void load_slice(void *context, const fw_flash_work *member, const fw_flash_step *step) {
    const producer *p = context;
    const fw_flash *f = p->m->f;
    fw_kernel *kernel = p->m->kernel;
    int source = f->a->results[p->result].source;
    const fw_mma_operand summed = fw_summed_tile(f->a, f->shape, source);
    int parts = f->shape->tile_n / fw_tile_rows(&summed);
    FW_COUNT_TO(part, kernel, 0, parts) {
        fw_dim within = fw_size_mul(kernel->sizes, fw_bind_below(kernel, part, parts), fw_tile_rows(&summed));
        filling stage = {p};
        const fw_feed_loader *loader = &p->m->slice_loaders[p->result];
        fw_dim first_key = fw_size_mul_add(kernel->sizes, step->tile, f->shape->tile_n, within);
        const fw_paged_boxes boxes = fw_find_pages(p->m, loader, source, member, first_key);
        add_part(&stage, loader, source, fw_source_site(p->m, member, source, first_key, p->feature), boxes);
        fill(&stage);
    }
}

static void produce(void *context, const fw_flash_work *work) {
    producer *p = context;
    const fw_flash *f = p->m->f;
    fw_kernel *kernel = p->m->kernel;
    fw_walk_steps(p->m, work, load_chunks, p);
    for (p->result = 0; p->result < f->a->result_count; p->result++) {
        const fw_attention_result *result = &f->a->results[p->result];
        fw_dim slices = fw_count_slices(f, result);
        FW_COUNT_TO(slice, kernel, 0, slices) {
            p->feature =
                fw_size_mul(kernel->sizes, fw_bind_below(kernel, slice, slices), slice_features(f, result->source));
            fw_walk_steps(p->m, work, load_slice, p);
        }
    }
}

void fw_stream_chunks(const fw_flash_kernel *m, kb_value is_leader) {
    const fw_attention *a = m->f->a;
    producer p = {m, is_leader, fw_cursor_new(m->kernel, &m->chunks)};
    p.statistics = fw_cursor_new(m->kernel, &m->statistics);
    fw_walk_work(m, &(fw_walker){!fw_streams_by_tma(a), is_leader, produce, &p});
    if (m->f->shape->cluster > 1 || fw_producer_loaders(a) & FW_BY_COPIES) fw_drain(m->kernel, &p.cursor);
}
