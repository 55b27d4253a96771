/* The frame of an attention kernel: its shared memory, its split into roles, and the walk over the work that they
 * share. */
#include "base/integer.h"
#include "lower/ptx/attention/dq.h"

enum { MOST_CLUSTERS = 4096 }; /* more than any card holds at once */

fw_site fw_source_site(const fw_flash_kernel *m, const fw_flash_work *work, int source, fw_dim row, fw_dim feature) {
    fw_sizes *sizes = m->kernel->sizes;
    const fw_attention *a = m->f->a;
    const fw_attention_source *s = &a->sources[source];
    fw_site site = {.end = s->operand.set->extents[FW_DEPTH]};
    site.origin.at[s->row_axis] = fw_size_add(sizes, work->starts[s->side], row);
    site.origin.at[FW_DEPTH + FW_OUTER - s->row_axis] = feature;
    site.origin.at[FW_SOURCE_HEAD] = fw_size_div(sizes, work->head, s->group);
    site.origin.at[FW_SOURCE_BATCH] = a->offsets[s->side].id ? 0 : work->batch;
    return site;
}

fw_site fw_own_site(const fw_flash_kernel *m, const fw_flash_work *work, int source, fw_dim consumer, fw_dim feature) {
    fw_sizes *sizes = m->kernel->sizes;
    fw_site site = fw_source_site(m, work, source, work->own_row, feature);
    fw_dim *row = &site.origin.at[FW_OUTER];
    *row = fw_size_mul_add(sizes, *row, m->f->a->pack, fw_size_mul(sizes, consumer, FW_WARPGROUP_ROWS));
    return site;
}

void fw_release_barrier(const fw_flash_kernel *m, const fw_ring *ring, kb_value empty_barrier, bool lanes_have_read) {
    fw_dim feeder = fw_size_mod(m->kernel->sizes, m->lane, ring->readers.feeders);
    fw_release(m->kernel, ring, empty_barrier, feeder, lanes_have_read);
}

void fw_release_stage(const fw_flash_kernel *m, const fw_cursor *cursor, bool lanes_have_read) {
    fw_release_barrier(m, cursor->ring, fw_empty_barrier(m->kernel, cursor), lanes_have_read);
    fw_advance(m->kernel, cursor);
}

static void walk_member(const fw_flash_kernel *m, const fw_flash_work *member, fw_step_visitor *visit, void *context) {
    FW_COUNT_TO(counter, m->kernel, 0, member->steps) {
        const fw_flash_step step =
            fw_step_of(m->kernel, m->f, member, fw_bind_below(m->kernel, counter, member->steps));
        visit(context, member, &step);
    }
}

void fw_walk_steps(const fw_flash_kernel *m, const fw_flash_work *work, fw_step_visitor *visit, void *context) {
    if (fw_members_together(m->f->a) == 1) {
        walk_member(m, work, visit, context);
        return;
    }
    FW_COUNT_TO(counter, m->kernel, 0, fw_members_together(m->f->a)) {
        const fw_flash_work member = fw_work_of_member(m->kernel, m->f, work, counter);
        walk_member(m, &member, visit, context);
    }
}

void fw_walk_work(const fw_flash_kernel *m, const fw_walker *walker) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    int cluster = kernel->launch.cluster;
    bool has_queue = m->queue.ring.stages;
    bool deals = has_queue && walker->deals.ref;
    kb_type type = fw_index_type(kernel, m->pieces);
    kb_value first = fw_index(kernel, fw_size_div(kernel->sizes, kernel->block, cluster), type);
    /* That tells ptxas that all the lanes agree, so that the work's coordinates can stay in uniform registers. */
    if (walker->is_whole_warp) first = ptx_shuffle(k, "idx", first, 0);
    kb_value stride = kb_convert(k, kb_with(k, kb_div_unsigned, ptx_special_register(k, "nctaid.x"), cluster), type);
    kb_value is_dealer = fw_index(kernel, fw_size_less(kernel->sizes, fw_whole_block(kernel).block, 1), KB_PRED);
    if (deals) is_dealer = kb_and(k, is_dealer, walker->deals);
    const fw_cursor queued = fw_cursor_new(kernel, &m->queue.ring);
    KB_FOR (k, number, first, fw_index(kernel, m->pieces, type), stride) {
        kb_value drawn = deals ? fw_draw_number(kernel, &m->queue, is_dealer) : (kb_value){0};
        const fw_flash_work work =
            fw_locate_flash_work(kernel, m->f, fw_bind_below(kernel, number, m->pieces), m->splits);
        walker->visit(walker->context, &work);
        if (!has_queue) continue;
        if (deals) {
            KB_IF (k, walker->deals) {
                fw_deal_number(kernel, &queued, is_dealer, drawn);
            }
        }
        kb_continue_at(k, kb_add(k, stride, fw_take_number(kernel, &queued, walker->is_whole_warp)));
    }
    if (!deals || cluster == 1) return;
    KB_IF (k, is_dealer) {
        fw_drain(kernel, &queued);
    }
}

/* Each block of a cluster loads a slice of the walked sources for all. */
static fw_feed_loader start_loader(fw_kernel *kernel, const fw_flash *f, int source, fw_mma_operand operand) {
    const fw_attention_source *s = &f->a->sources[source];
    fw_feed_loader loader = {
        kernel, .feed = &s->feed,
        .team = {fw_size_mod(kernel->sizes, kernel->thread, PTX_WARPGROUP), .threads = PTX_WARPGROUP},
        .tile = operand.tile, .sharers = s->side == FW_OWN ? 1 : f->shape->cluster};
    if (s->feed.loader != FW_LOAD_BY_TMA) return loader;
    loader.map = fw_strided_map(kernel, &s->feed.strided, &loader.tile,
                                (int)fw_gcd(loader.tile.rows / loader.sharers, s->page_size));
    KB_IF (kernel->k, fw_index(kernel, fw_size_less(kernel->sizes, kernel->thread, 1), KB_PRED)) {
        ptx_prefetch_map(kernel->k, loader.map);
    }
    if (loader.sharers == 1) return loader;
    loader.slice = fw_whole_block(kernel).block;
    loader.recipients = kb_number(kernel->k, KB_I16, (1 << loader.sharers) - 1);
    return loader;
}

static int count_consumer_warps(const fw_flash *f) { return f->shape->consumers * FW_WARPGROUP_WARPS; }

static void make_source_rings(fw_flash_kernel *m) {
    const fw_attention *a = m->f->a;
    const fw_flash_shape *shape = m->f->shape;
    for (int source = 0; source < FW_SOURCES; source++) {
        const fw_attention_source *s = &a->sources[source];
        if (!s->is_used) continue;
        const fw_feed_loader *loader = &m->loaders[source];
        m->loaders[source] = start_loader(m->kernel, m->f, source, fw_landing_tile(a, shape, source));
        m->rings[source] = fw_ring_new(m->kernel, s->side == FW_OWN ? shape->own_stages : shape->stages,
                                       fw_shared_tile_bytes(&loader->tile) * (s->side == FW_OWN ? shape->consumers : 1),
                                       fw_count_arrivals(1U << s->feed.loader),
                                       (fw_readers){s->preparation ? FW_HELPING_WARPS : count_consumer_warps(m->f),
                                                    loader->sharers, s->feed.loader != FW_LOAD_BY_TMA});
        if (s->preparation) /* only wgmma reads it, so no lane need speak for itself */
            m->prepared[source] = fw_ring_new(m->kernel, FW_PREPARED_STAGES, fw_prepared_bytes(a, shape, source),
                                              FW_HELPING_WARPS * PTX_WARP, (fw_readers){count_consumer_warps(m->f), 1});
    }
}

static void make_chunk_ring(fw_flash_kernel *m) {
    const fw_attention *a = m->f->a;
    const fw_flash_shape *shape = m->f->shape;
    for (int i = 0; i < 2 * a->product_count; i++) {
        int source = a->products[i / 2][i % 2];
        m->loaders[source] = start_loader(m->kernel, m->f, source, fw_scoring_tile(a, shape, source));
    }
    for (int i = 0; i < a->result_count; i++)
        m->slice_loaders[i] =
            start_loader(m->kernel, m->f, a->results[i].source, fw_summed_tile(a, shape, a->results[i].source));
    m->chunks = fw_ring_new(m->kernel, shape->stages, shape->stage_bytes, fw_count_arrivals(fw_producer_loaders(a)),
                            (fw_readers){count_consumer_warps(m->f), shape->cluster, !fw_streams_by_tma(a)});
}

static void set_up(fw_flash_kernel *m) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_flash *f = m->f;
    m->warp = fw_uniform_warp(kernel);
    m->lane = fw_size_mod(sizes, kernel->thread, PTX_WARP);
    m->splits = fw_settle_index(kernel, f->grid.splits);
    m->pieces = fw_size_mul(sizes, f->grid.items, m->splits);
    if (!fw_dim_is_number(m->pieces))
        m->pieces = fw_bind_index(kernel, fw_index(kernel, m->pieces, KB_I64), fw_most_pieces(f));
    (f->a->is_wide ? make_chunk_ring : make_source_rings)(m);
    if (fw_streams_statistics(f->a))
        m->statistics = fw_ring_new(kernel, FW_STATISTICS_STAGES, FW_STATISTICS_BYTES * f->shape->tile_n,
                                    fw_count_statisticians(f->a), (fw_readers){count_consumer_warps(f), 1, true});
    if (f->a->dq) fw_set_up_dq(m);
    if (f->has_queue)
        m->queue = fw_queue_new(kernel, f->counter, count_consumer_warps(f) + fw_count_flash_producers(f->a));
    const fw_team block = fw_whole_block(kernel);
    if (f->shape->cluster > 1)
        ptx_sync_cluster(k);
    else
        fw_sync_team(kernel, &block);
}

/* Each block of a wide kernel has its own part of the workspace. */
fw_dim fw_count_flash_blocks(const fw_flash *f) {
    fw_sizes *sizes = f->task->sizes;
    int most = f->a->is_wide ? f->task->target->multiprocessors / f->shape->cluster : MOST_CLUSTERS;
    return fw_size_mul(sizes, fw_size_min(sizes, fw_size_mul(sizes, f->grid.items, f->grid.splits), most),
                       f->shape->cluster);
}

fw_status fw_emit_flash_kernel(const fw_flash *f) {
    fw_task *task = f->task;
    fw_sizes *sizes = task->sizes;
    const fw_flash_shape *shape = f->shape;
    fw_kernel *kernel =
        fw_task_kernel(task, f->a->scoring, (1 + shape->consumers) * PTX_WARPGROUP, fw_count_flash_blocks(f));
    kb *k = kernel->k;
    kernel->launch.cluster = shape->cluster;
    kernel->launch.is_persistent = true;
    kernel->least_blocks = 1;
    fw_flash_kernel m = {f, kernel};
    set_up(&m);
    fw_prefetch_cache(&m);
    fw_await_inputs(kernel);
    KB_IF (k, fw_index(kernel, fw_size_less(sizes, m.warp, FW_WARPGROUP_WARPS), KB_PRED)) {
        if (shape->producer_registers) ptx_set_register_count(k, shape->producer_registers, false);
        fw_run_flash_producers(&m);
        kb_else(k);
        if (shape->producer_registers) ptx_set_register_count(k, shape->consumer_registers, true);
        (f->a->is_wide ? fw_consume_wide : f->a->gradients ? fw_consume_backward : fw_consume_forward)(&m);
    }
    return fw_task_launch(task, kernel, NULL);
}
