#include "lower/ptx/attention/pages.h"

#include "base/integer.h"

/* Pages that do not exist, or hold no live key, get a number outside the map: they cost no traffic and read as zeros.
 */
fw_paged_boxes fw_find_pages(const fw_flash_kernel *m, const fw_feed_loader *loader, int source,
                             const fw_flash_work *work, fw_dim first_key) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_attention_source *s = &m->f->a->sources[source];
    if (!s->page_size) return (fw_paged_boxes){0};
    int slice = loader->tile.rows / loader->sharers;
    int height = (int)fw_gcd(slice, s->page_size);
    fw_paged_boxes boxes = {slice / height, FW_NEW(kernel->arena, fw_dim, slice), FW_NEW(kernel->arena, fw_dim, slice)};
    fw_point *points = FW_NEW(kernel->arena, fw_point, boxes.count);
    for (int i = 0; i < boxes.count; i++) {
        boxes.rows[i] = fw_size_mul_add(sizes, loader->slice, slice, (int64_t)i * height);
        points[i] =
            (fw_point){{[FW_BATCH_AXIS] = work->batch, [FW_KEY_AXIS] = fw_size_add(sizes, first_key, boxes.rows[i])}};
    }
    fw_batch *batch = fw_batch_new(kernel, m->f->a->lookups, points, boxes.count);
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

void fw_load_boxes(const fw_flash_kernel *m, const fw_feed_loader *loader, int source, fw_site site,
                   const fw_paged_boxes *boxes, kb_value buffer, kb_value barrier) {
    fw_sizes *sizes = m->kernel->sizes;
    const fw_attention_source *s = &m->f->a->sources[source];
    fw_dim first_key = site.origin.at[s->row_axis];
    if (!boxes->count) fw_load_feed(loader, &site, buffer, barrier);
    for (int i = 0; i < boxes->count; i++) {
        site.origin.at[s->row_axis] = fw_size_mod(sizes, fw_size_add(sizes, first_key, boxes->rows[i]), s->page_size);
        site.origin.at[FW_SOURCE_BATCH] = boxes->pages[i];
        fw_load_box_rows(loader, &site, boxes->rows[i], buffer, barrier);
    }
}
