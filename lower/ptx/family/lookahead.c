#include "lower/ptx/family/lookahead.h"

#include <assert.h>

typedef struct {
    const fw_global *array;
    fw_chunk chunk;
} piece;

typedef FW_VEC(piece) pieces;

/* Every trip's batch has the same form, so it gives the same list with other offsets. */
static pieces list_pieces(const fw_lookahead *lookahead, fw_batch *batch) {
    fw_kernel *kernel = batch->kernel;
    pieces list = {0};
    FW_EACH (source, batch->set->sources) {
        FW_VEC(fw_place) places = {0};
        for (size_t i = 0; i < lookahead->load_count; i++) {
            const fw_place *own =
                lookahead->loads[i]->source == *source ? fw_batch_load_places(batch, lookahead->loads[i]) : NULL;
            for (int p = 0; own && p < batch->count; p++) FW_PUSH(kernel->arena, places, own[p]);
        }
        const fw_global *array = &(*source)->array;
        fw_chunks chunks = fw_plan_loads(kernel, array, places.items, (int)places.count);
        FW_EACH (chunk, chunks)
            if (fw_chunk_bytes(array, *chunk) >= 4) FW_PUSH(kernel->arena, list, (piece){array, *chunk});
    }
    return list;
}

static int row_bytes(const fw_kernel *kernel, piece part) {
    return kernel->launch.threads * fw_chunk_bytes(part.array, part.chunk);
}

static ptx_address slot_of(fw_kernel *kernel, const fw_lookahead *lookahead, kb_value stage, piece part, int row) {
    assert(row + row_bytes(kernel, part) <= lookahead->stage_bytes);
    kb_value base = kb_mul_add(kernel->k, stage, kb_i32(kernel->k, lookahead->stage_bytes), lookahead->slots);
    return fw_shared_address(
        kernel, base, fw_size_mul_add(kernel->sizes, kernel->thread, fw_chunk_bytes(part.array, part.chunk), row));
}

void fw_fetch_ahead(fw_lookahead *lookahead, fw_batch *batch, kb_value stage) {
    fw_kernel *kernel = batch->kernel;
    kb *k = kernel->k;
    pieces list = list_pieces(lookahead, batch);
    if (!lookahead->slots.ref) {
        FW_EACH (part, list) lookahead->stage_bytes += row_bytes(kernel, *part);
        lookahead->slots = kb_shared(k, lookahead->stages * lookahead->stage_bytes, FW_VECTOR_BYTES);
    }
    int row = 0;
    FW_EACH (part, list) {
        int bytes = fw_chunk_bytes(part->array, part->chunk);
        ptx_address slot = slot_of(kernel, lookahead, stage, *part, row);
        ptx_address source = fw_element_address(kernel, part->array, part->chunk.first.offset);
        ptx_copy_async(k, slot, source, bytes,
                       fw_index(kernel, fw_size_mul(kernel->sizes, part->chunk.first.guard, bytes), KB_I32));
        row += row_bytes(kernel, *part);
    }
}

void fw_take_fetched(fw_lookahead *lookahead, fw_batch *batch, kb_value stage) {
    fw_kernel *kernel = batch->kernel;
    pieces list = list_pieces(lookahead, batch);
    ptx_copy_wait(kernel->k, lookahead->stages - 1);
    int row = 0;
    FW_EACH (part, list) {
        fw_load_chunk(kernel, part->array, part->chunk, slot_of(kernel, lookahead, stage, *part, row), 1);
        row += row_bytes(kernel, *part);
    }
    assert(row == lookahead->stage_bytes);
}
