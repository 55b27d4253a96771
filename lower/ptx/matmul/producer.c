#include "lower/ptx/matmul/roles.h"

/* One step of one walk. */
typedef struct {
    const fw_matmul_kernel *m;
    const fw_cursor *cursor;
    const fw_term *term;
    bool only_a;
    fw_site sites[2];
} filling;

bool fw_produces_alone(const fw_product *product) { return fw_loaders_of(product) == FW_BY_TMA; }

static const fw_feed_loader *loader_of(const fw_matmul_kernel *m, const fw_term *term, const fw_feed *feed) {
    return &m->loaders[term - m->product->terms][feed - term->feeds.items];
}

static bool takes(const filling *f, const fw_feed *feed, unsigned kind) {
    return kind >> feed->loader & 1 && (!f->only_a || feed->operand == f->term->a);
}

static void load_feeds(const void *context, unsigned kind) {
    const filling *f = context;
    fw_kernel *kernel = f->m->kernel;
    FW_EACH (feed, f->term->feeds) {
        if (!takes(f, feed, kind)) continue;
        kb_value buffer =
            kb_with(kernel->k, kb_add, fw_stage_buffer(kernel, f->cursor), fw_feed_offset(f->m->shape, f->term, feed));
        fw_load_feed(loader_of(f->m, f->term, feed), &f->sites[feed->operand->side], buffer,
                     fw_full_barrier(kernel, f->cursor));
    }
}

static void fill_stage(const filling *f, kb_value is_leader) {
    fw_stage_fill fill = {fw_loaders_of(f->m->product),
                          .is_read_by_wgmma = f->m->product->engine == FW_MMA_WARPGROUP,
                          fw_full_barrier(f->m->kernel, f->cursor),
                          is_leader,
                          load_feeds,
                          f};
    FW_EACH (feed, f->term->feeds) fill.tma_bytes += takes(f, feed, FW_BY_TMA) ? fw_feed_bytes(f->m->shape, feed) : 0;
    fw_fill_stage(f->m->kernel, &fill);
}

static void find_sites(filling *f, const fw_work *work, fw_dim step) {
    for (int side = 0; side < 2; side++) f->sites[side] = fw_site_of(&f->m->schedule, work, f->term, side, step);
}

/* Neighbouring steps go together, since they lie side by side in memory. */
static void look_ahead(filling f, const fw_work *work, fw_dim step, fw_dim steps, kb_value is_leader) {
    fw_kernel *kernel = f.m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    int count = f.m->shape->lookahead;
    fw_dim end = fw_size_min(sizes, fw_size_add(sizes, step, (int64_t)2 * count), steps);
    KB_IF (k,
           kb_and(k, is_leader, fw_index(kernel, fw_size_less(sizes, fw_size_mod(sizes, step, count), 1), KB_PRED))) {
        KB_FOR (k, later, fw_index(kernel, fw_size_add(sizes, step, count), KB_I32), fw_index(kernel, end, KB_I32),
                kb_i32(k, 1)) {
            find_sites(&f, work, fw_bind_below(kernel, later, steps));
            FW_EACH (feed, f.term->feeds)
                if (takes(&f, feed, FW_BY_TMA) && !feed->windowed)
                    fw_prefetch_feed(loader_of(f.m, f.term, feed), &f.sites[feed->operand->side]);
        }
    }
}

static void walk(filling f, const fw_work *work, kb_value is_leader) {
    fw_kernel *kernel = f.m->kernel;
    kb *k = kernel->k;
    fw_dim steps = fw_count_steps(&f.m->schedule, work, f.term);
    find_sites(&f, work, 0);
    FW_EACH (feed, f.term->feeds) fw_prepare_loads(loader_of(f.m, f.term, feed), &f.sites[feed->operand->side]);
    KB_FOR (k, step, kb_i32(k, 0), fw_index(kernel, steps, KB_I32), kb_i32(k, 1)) {
        fw_dim number = fw_bind_below(kernel, step, steps);
        find_sites(&f, work, number);
        fw_wait_empty(kernel, f.cursor);
        fill_stage(&f, is_leader);
        if (f.m->shape->lookahead) look_ahead(f, work, number, steps, is_leader);
        fw_advance(kernel, f.cursor);
    }
}

static void produce_work(const fw_matmul_kernel *m, const fw_cursor *cursor, kb_value number, kb_value is_leader) {
    const fw_product *product = m->product;
    const fw_work work = fw_locate_work(&m->schedule, number);
    for (const fw_term *term = product->terms; term < product->terms + product->term_count; term++)
        for (int only_a = fw_gathers_statistics(term); only_a >= 0; only_a--)
            walk((filling){m, cursor, term, only_a}, &work, is_leader);
}

static void produce_all(const fw_matmul_kernel *m, kb_value is_leader) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    const fw_schedule *schedule = &m->schedule;
    const fw_cursor cursor = fw_cursor_new(kernel, &m->ring);
    const fw_cursor queued = fw_cursor_new(kernel, &m->queue.ring);
    bool has_queue = m->queue.ring.stages;
    kb_value is_dealer =
        kb_and(k, is_leader, fw_index(kernel, fw_size_less(kernel->sizes, fw_whole_block(kernel).block, 1), KB_PRED));
    KB_FOR (k, number, schedule->first, schedule->limit, schedule->stride) {
        kb_value drawn = has_queue ? fw_draw_number(kernel, &m->queue, is_dealer) : (kb_value){0};
        produce_work(m, &cursor, number, is_leader);
        if (!has_queue) continue;
        KB_IF (k, is_leader) {
            fw_deal_number(kernel, &queued, is_dealer, drawn);
        }
        kb_continue_at(k, kb_add(k, schedule->stride, fw_take_number(kernel, &queued, !fw_produces_alone(m->product))));
    }
    /* Nor may a thread exit before its asynchronous copies arrive. */
    if (fw_multicasts(m->shape) || fw_loaders_of(m->product) & FW_BY_COPIES) fw_drain(kernel, &cursor);
    if (!has_queue || !fw_multicasts(m->shape)) return;
    KB_IF (k, is_dealer) {
        fw_drain(kernel, &queued);
    }
}

void fw_run_producers(const fw_matmul_kernel *m) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    kb_value is_leader = fw_index(kernel, fw_size_less(kernel->sizes, kernel->thread, 1), KB_PRED);
    if (fw_loaders_of(m->product) & FW_BY_TMA) {
        kb_value is_elected = ptx_elect(k);
        is_leader = kb_and(k, is_elected, fw_index(kernel, fw_size_less(kernel->sizes, m->warp, 1), KB_PRED));
    }
    bool works_alone = fw_produces_alone(m->product);
    KB_IF (k, works_alone ? is_leader : kb_true(k)) {
        produce_all(m, works_alone ? kb_true(k) : is_leader);
    }
}

/* Weights that only this block reads would otherwise start their way from memory only once the inputs are ready. L2 is
 * coherent, so fetching early is safe whoever writes them. */
static bool is_worth_prefetching(const fw_matmul_kernel *m, const fw_feed *feed) {
    return feed->strided.source && feed->strided.source->array.buffer.kind == FW_BUFFER_TENSOR &&
           fw_planned(m->task, m->schedule.counts[1 - feed->operand->side]) == 1;
}

void fw_prefetch_inputs(const fw_matmul_kernel *m) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    const fw_term *term = m->product->terms;
    KB_IF (k, fw_index(kernel, fw_size_less(kernel->sizes, kernel->thread, 1), KB_PRED)) {
        for (int i = 0; i < m->product->term_count; i++)
            for (size_t j = 0; j < term[i].feeds.count; j++)
                if (m->loaders[i][j].map.ref) ptx_prefetch_map(k, m->loaders[i][j].map);
        FW_EACH (feed, term->feeds) {
            if (!m->task->unit->first_step || m->product->grouping || !is_worth_prefetching(m, feed)) continue;
            const fw_work work = fw_locate_work(&m->schedule, m->schedule.first);
            fw_dim steps = fw_size_min(kernel->sizes, fw_count_steps(&m->schedule, &work, term), m->shape->stages);
            KB_FOR (k, step, kb_i32(k, 0), fw_index(kernel, steps, KB_I32), kb_i32(k, 1)) {
                const fw_site site =
                    fw_site_of(&m->schedule, &work, term, feed->operand->side, fw_bind_below(kernel, step, steps));
                fw_prefetch_feed(loader_of(m, term, feed), &site);
            }
        }
    }
}
