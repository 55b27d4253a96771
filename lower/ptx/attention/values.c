/* What is done to a tile between its landing in shared memory and its product. */
#include "base/integer.h"
#include "lower/ptx/attention/consumer.h"

enum { BLOCK_KEYS = 32, BLOCK_FEATURES = 16, BLOCKS_IN_FLIGHT = 2 };

/* Transposing pairs of bytes leaves each lane two features of two keys from each matrix. Sorting the bytes of two such
 * words by feature gives keys 2q, 2q + 1, 2q + 8 and 2q + 9, which is the order of fw_column_in_slot. */
static void store_turned(const fw_flash_kernel *m, const fw_shared_tile *to, fw_dim key, fw_dim feature,
                         const kb_value loaded[4]) {
    enum { EVEN_BYTES = 0x6420, ODD_BYTES = 0x7531 };
    fw_kernel *kernel = m->kernel;
    fw_sizes *sizes = kernel->sizes;
    kb_value words[4];
    for (int i = 0; i < 4; i++)
        words[i] = ptx_permute_bytes(kernel->k, loaded[i & 2], loaded[i | 1], i % 2 ? ODD_BYTES : EVEN_BYTES);
    fw_dim parity = fw_size_mod(sizes, fw_size_div(sizes, m->lane, 8), 2);
    fw_dim row = fw_size_mul_add(sizes, fw_size_mod(sizes, m->lane, 8), 2, fw_size_add(sizes, feature, parity));
    fw_dim column = fw_size_mul_add(sizes, fw_size_div(sizes, m->lane, 16), BLOCK_KEYS / 2, key);
    ptx_store_matrices(kernel->k, fw_shared_element(kernel, to, row, column), false, words);
}

void fw_turn_values_over(const fw_flash_kernel *m, kb_value from, kb_value to) {
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    fw_shared_tile landed = m->loaders[FW_VALUES].tile;
    fw_shared_tile turned = fw_summed_tile(m->f->a, m->f->shape, FW_VALUES).tile;
    landed.base = from;
    turned.base = to;
    int across = landed.columns / BLOCK_FEATURES;
    int down = landed.rows / BLOCK_KEYS;
    KB_FOR (k, counter, fw_index(kernel, fw_size_mod(sizes, m->warp, FW_HELPING_WARPS), KB_I32), kb_i32(k, down),
            kb_i32(k, FW_HELPING_WARPS)) {
        fw_dim key = fw_size_mul(sizes, fw_bind_below(kernel, counter, down), BLOCK_KEYS);
        for (int64_t first = 0; first < across; first += BLOCKS_IN_FLIGHT) {
            kb_value words[BLOCKS_IN_FLIGHT][4];
            int64_t count = fw_lesser(BLOCKS_IN_FLIGHT, across - first);
            for (int64_t i = 0; i < count; i++)
                ptx_load_matrices(
                    k,
                    fw_shared_element(kernel, &landed, fw_size_add(sizes, key, m->lane), (first + i) * BLOCK_FEATURES),
                    true, words[i]);
            for (int64_t i = 0; i < count; i++) store_turned(m, &turned, key, (first + i) * BLOCK_FEATURES, words[i]);
        }
    }
}

/* Only the features tell the points apart, since no factor depends on the row. */
static fw_batch *batch_of_features(const fw_flash_kernel *m, const fw_flash_work *work, int source, fw_dim first,
                                   int count) {
    fw_point *points = FW_NEW(m->kernel->arena, fw_point, count);
    for (int i = 0; i < count; i++)
        points[i] = fw_source_site(m, work, source, 0, fw_size_add(m->kernel->sizes, first, i)).origin;
    fw_batch *batch = fw_batch_new(m->kernel, m->f->a->sources[source].operand.set, points, count);
    batch->known_inside = ~0U << FW_SLAB;
    return batch;
}

void fw_convert_tile(const fw_flash_kernel *m, const fw_flash_work *work, int source, kb_value from, kb_value to) {
    enum { THREADS = FW_HELPING_WARPS * PTX_WARP, STORED_RUN = 8 };
    fw_kernel *kernel = m->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    const fw_attention_source *s = &m->f->a->sources[source];
    fw_shared_tile landed = m->loaders[source].tile;
    fw_shared_tile converted = fw_scoring_tile(m->f->a, m->f->shape, source).tile;
    landed.base = from;
    converted.base = to;
    int run = FW_VECTOR_BYTES * 8 / fw_dtype_bits(landed.type);
    int across = landed.columns / run;
    fw_issue_loads(batch_of_features(m, work, source, 0, 1), 1U << FW_DEPTH | 1U << FW_OUTER);
    KB_FOR (k, counter, fw_index(kernel, fw_size_mod(sizes, kernel->thread, THREADS), KB_I32),
            kb_i32(k, (int64_t)landed.rows * across), kb_i32(k, THREADS)) {
        fw_dim vector = fw_bind_below(kernel, counter, (int64_t)landed.rows * across);
        fw_dim row = fw_size_div(sizes, vector, across);
        fw_dim feature = fw_size_mul(sizes, fw_size_mod(sizes, vector, across), run);
        kb_value words[4];
        kb_value elements[FW_VECTOR_BYTES];
        ptx_load(k, fw_shared_element(kernel, &landed, row, feature), FW_VECTOR_BYTES, kb_true(k), words);
        for (int i = 0; i < run; i++) elements[i] = fw_unpack(kernel, landed.type, words, i);
        fw_batch *batch = batch_of_features(m, work, source, feature, run);
        fw_batch_bind(batch, s->feed.value, elements);
        bool rounds = false;
        const kb_value *values = fw_batch_stored_values(batch, s->operand.value, &rounds);
        for (int i = 0; i < run; i += STORED_RUN)
            fw_store_shared_run(kernel, &converted, row, fw_size_add(sizes, feature, i), &values[i], STORED_RUN,
                                rounds);
    }
}

void fw_clear_row(fw_kernel *kernel, const fw_mma_operand *summed, fw_dim slot) {
    kb *k = kernel->k;
    const fw_shared_tile *tile = &summed->tile;
    int bytes = summed->is_transposed ? FW_VECTOR_BYTES : fw_dtype_bits(tile->type) / 8;
    int run = bytes * 8 / fw_dtype_bits(tile->type);
    int runs = fw_tile_features(summed) / run;
    const kb_value zeros[] = {kb_i32(k, 0), kb_i32(k, 0), kb_i32(k, 0), kb_i32(k, 0)};
    KB_FOR (k, counter, kb_i32(k, 0), kb_i32(k, runs), kb_i32(k, 1)) {
        fw_dim feature = fw_size_mul(kernel->sizes, fw_bind_below(kernel, counter, runs), run);
        ptx_address place = summed->is_transposed ? fw_shared_element(kernel, tile, slot, feature)
                                                  : fw_shared_element(kernel, tile, feature, slot);
        ptx_store(k, place, bytes, kb_true(k), zeros);
    }
}

void fw_clear_dead_keys(const fw_consumer *c, const fw_flash_work *work, fw_dim tile, int first, int source,
                        const fw_mma_operand *summed) {
    fw_kernel *kernel = c->kernel;
    kb *k = kernel->k;
    int keys = fw_tile_rows(summed);
    KB_FOR (k, counter, fw_index(kernel, c->everyone.thread, KB_I32), kb_i32(k, keys), kb_i32(k, c->everyone.threads)) {
        fw_dim slot = fw_bind_below(kernel, counter, keys);
        fw_dim key =
            fw_is_turned_over(c->a, source) ? fw_settle_index(kernel, fw_column_in_slot(kernel->sizes, slot)) : slot;
        KB_IF (k, fw_is_dead_key(kernel, c->m->f, work, tile, fw_size_add(kernel->sizes, key, first))) {
            fw_clear_row(kernel, summed, slot);
        }
    }
    if (fw_uses_wgmma(c)) ptx_fence_proxy(k);
    fw_sync_team(kernel, &c->everyone);
}
