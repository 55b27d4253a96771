/* Loading a tile of a walked source, which TMA may have to fetch page by page. */
#ifndef FW_LOWER_PTX_ATTENTION_PAGES_H
#define FW_LOWER_PTX_ATTENTION_PAGES_H

#include "lower/ptx/attention/roles.h"

/* A box for each page, or each part of one, in this block's slice of a tile. There are none without pages. */
typedef struct {
    int count;
    fw_dim *rows; /* within the tile */
    fw_dim *pages;
} fw_paged_boxes;

/* Looks the pages up, so call it before waiting for the stage. */
fw_paged_boxes fw_find_pages(const fw_flash_kernel *m, const fw_feed_loader *loader, int source,
                             const fw_flash_work *work, fw_dim first_key);
/* fw_load_feed, by those boxes if there are any. */
void fw_load_boxes(const fw_flash_kernel *m, const fw_feed_loader *loader, int source, fw_site site,
                   const fw_paged_boxes *boxes, kb_value buffer, kb_value barrier);

#endif
