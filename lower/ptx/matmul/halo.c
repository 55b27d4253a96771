/* Neighbouring taps of a convolution read the same pixels, one place apart. If M counts each row of the image with its
 * padding, one tile of A with a few more rows serves a whole row of taps, each starting at its own row of the tile. The
 * results that fall on the padding are dropped. */
#include "lower/ptx/matmul/product.h"

static const fw_slide *last_slide(const fw_windowed *windowed) {
    return &windowed->sliding.along[windowed->sliding.axes - 1];
}

static int64_t count_shifts(const fw_term *term) {
    const fw_convolution c = fw_convolution_of(term->sum.body, term->sum.node);
    return c.windows[c.axes - 1].size;
}

bool fw_can_share_halo(const fw_product *product) {
    const fw_term *term = product->terms;
    if (product->engine != FW_MMA_WARPGROUP) return false; /* no other starts at a later row of a tile */
    if (product->term_count != 1 || product->count != 1 || term->feeds.count != 2 || term->a->is_evaluated ||
        term->sum.is_phased || term->sum.slabs == 1 || product->is_swapped)
        return false;
    const fw_feed *a = &term->feeds.items[0];
    const fw_feed *b = &term->feeds.items[1];
    if (!a->windowed || a->is_transposed || !b->strided.source) return false;
    const fw_slide *slide = last_slide(a->windowed);
    int64_t limit = INT64_C(1) << (fw_im2col_bits(a->windowed->image.rank) - 1);
    return slide->step == 1 && slide->reach > 0 && slide->reach <= FW_HALO_ROWS && slide->last + slide->reach < limit &&
           product->epilogue->extents[product->axes.axes[FW_M].members[0]] == slide->places;
}

fw_product fw_share_halo(const fw_task *task, const fw_product *product) {
    fw_sizes *sizes = task->sizes;
    fw_product shared = *product;
    fw_term *term = shared.terms;
    term->feeds.items = FW_COPY(task->arena, fw_feed, term->feeds.items, term->feeds.count);
    fw_feed *a = &term->feeds.items[0];
    fw_windowed *windowed = a->windowed = FW_COPY(task->arena, fw_windowed, a->windowed, 1);
    fw_slide *slide = &windowed->sliding.along[windowed->sliding.axes - 1];
    term->sum.shifts = term->feeds.items[1].copies = (int)count_shifts(term);
    for (int i = 0; i < term->sum.shifts; i++)
        term->first_rows[i] =
            (int)fw_index_at(windowed->set, windowed->taps[0], &(fw_point){{[FW_SLAB] = i}}, NULL, NULL);
    a->has_halo = true;
    windowed->taps[0] = 0;

    fw_tile_axis *m = &shared.axes.axes[FW_M];
    m->padding = slide->reach;
    slide->places = m->extent = fw_size_add(sizes, slide->places, slide->reach);
    slide->last += slide->reach;
    for (int i = 1; i < m->member_count; i++)
        m->extent = fw_size_mul(sizes, m->extent, shared.epilogue->extents[m->members[i]]);
    fw_find_outputs(task, &shared);
    return shared;
}
