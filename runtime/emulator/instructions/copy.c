/* Asynchronous copies. The bytes move when a copy is issued. From then until it is seen to complete, the shadow of
 * shared memory refuses every access that could tell the difference. */
#include "base/integer.h"
#include "runtime/emulator/instructions/set.h"
#include "runtime/emulator/memory.h"
#include "runtime/emulator/tensor_map.h"

#include <assert.h>
#include <inttypes.h>

enum { MOST_TARGETS = 16, TENSOR_BOX_ALIGNMENT = 128, IM2COL_OFFSETS_OPERAND = 4 };

/* cp.async */

static uint32_t source_size(const emu_warp *warp, unsigned lane, uint32_t size) {
    const emu_instruction *instruction = warp->instruction;
    const emu_operand *operand = &instruction->operands[3];
    if (instruction->operand_count - !!(instruction->form.flags & EMU_CACHE_HINT) < 4) return size;
    uint32_t value = (uint32_t)emu_value(warp, 3, lane);
    if (operand->is_predicate) return (value & 1) != operand->negated ? 0 : size;
    if (value > size) emu_fault(warp, lane, "the source size %u is more than the copy's %u bytes", value, size);
    return value;
}

static void copy_to_shared(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    uint32_t size = (uint32_t)emu_value(warp, 2, 0);
    emu_access read = emu_thread_access(warp, EMU_READ);
    emu_access write = emu_access_by(warp, EMU_WRITE, warp->copies.agent, emu_queue_issue(&warp->copies, lanes));
    EMU_EACH_LANE (lane, lanes) {
        read.lane = write.lane = lane;
        uint8_t bytes[EMU_CHUNK] = {0};
        uint32_t present = source_size(warp, lane, size);
        if (present) {
            emu_expect_aligned(warp, lane, "source", emu_value(warp, 1, lane), size);
            memcpy(bytes, emu_touch_global(&read, emu_value(warp, 1, lane), present), present);
        }
        write.incoming = bytes;
        memcpy(emu_touch(&write, EMU_SHARED, emu_value(warp, 0, lane), size), bytes, size);
    }
}

static const char *check_copy(const emu_instruction *instruction) {
    uint64_t size = *instruction->operands[2].constant;
    if (size == 16) return NULL;
    return (size == 4 || size == 8) && !strstr(instruction->mnemonic, ".cg") ? NULL : "no copy has this size";
}

static void await(emu_warp *warp, const emu_queue *queue, emu_mask lanes) {
    emu_learn(warp->clock, queue->agent, emu_queue_awaited(queue, lanes, *warp->instruction->operands[0].constant));
}

static void commit_copies(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    emu_queue_commit(&warp->copies, lanes);
}

static void await_copies(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    await(warp, &warp->copies, lanes);
}

static void await_all_copies(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    commit_copies(warp, instruction, lanes);
    await_copies(warp, instruction, lanes);
}

static void commit_bulk_stores(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    emu_queue_commit(&warp->bulk_stores, lanes);
}

static void await_bulk_stores(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    await(warp, &warp->bulk_stores, lanes);
}

/* Copies that signal an mbarrier, and bulk stores */

/* One thread's copy, which passes through shared memory in order, a chunk at a time. */
typedef struct {
    emu_warp *warp;
    unsigned lane;
    uint32_t start, size, swizzle_width; /* `size` is what has been moved so far */
    emu_type type;
    uint8_t fill_byte;
    emu_access global;
    unsigned block_count;
    struct {
        emu_block *block;
        emu_mbarrier *mbarrier;
        emu_access access;
    } shared[MOST_TARGETS];
} transfer;

static emu_shared_place begin(transfer *copy, emu_warp *warp, unsigned lane, unsigned shared_operand, emu_space space) {
    emu_shared_place place = emu_find_shared(warp, lane, space, emu_value(warp, shared_operand, lane));
    *copy = (transfer){warp, lane, place.offset, 0, EMU_CHUNK, warp->instruction->form.types[0]};
    copy->global = emu_thread_access(warp, EMU_READ);
    copy->global.lane = lane;
    return place;
}

static uint32_t target_ranks(const transfer *copy, const emu_block *named, unsigned mask_operand) {
    if (!(copy->warp->instruction->form.flags & EMU_MULTICAST)) return 1U << named->rank;
    uint32_t ranks = (uint16_t)emu_value(copy->warp, mask_operand, copy->lane);
    if (!ranks || ranks >> named->cluster->launch->cluster_blocks)
        emu_fault(copy->warp, copy->lane, "the multicast mask %#x does not fit the cluster", ranks);
    return ranks;
}

static void begin_load(transfer *copy, emu_warp *warp, unsigned lane, unsigned mbarrier_operand) {
    emu_space space = warp->instruction->form.spaces[0];
    emu_shared_place place = begin(copy, warp, lane, 0, space);
    emu_shared_place signal = emu_find_shared(warp, lane, space, emu_value(warp, mbarrier_operand, lane));
    if (signal.block != place.block) emu_fault(warp, lane, "the mbarrier is not in the block that receives the data");
    unsigned mask_operand =
        1 + (warp->instruction->form.flags & EMU_IM2COL ? IM2COL_OFFSETS_OPERAND : mbarrier_operand);
    EMU_EACH_LANE (rank, target_ranks(copy, place.block, mask_operand)) {
        unsigned i = copy->block_count++;
        copy->shared[i].block = signal.block = &warp->cluster->blocks[rank];
        copy->shared[i].mbarrier = emu_find_mbarrier(warp, lane, signal);
        copy->shared[i].access = emu_access_by(warp, EMU_WRITE, copy->shared[i].mbarrier->agent, EMU_IN_FLIGHT);
        copy->shared[i].access.lane = lane;
    }
}

static void deliver(transfer *copy, const uint8_t *bytes, uint32_t size) {
    uint32_t offset = emu_swizzle(copy->start + copy->size, copy->swizzle_width);
    for (unsigned i = 0; i < copy->block_count; i++)
        memcpy(emu_touch_shared(&copy->shared[i].access, (emu_shared_place){copy->shared[i].block, offset}, size),
               bytes, size);
    copy->size += size;
}

static void finish_load(const transfer *copy) {
    for (unsigned i = 0; i < copy->block_count; i++)
        emu_schedule(copy->warp, copy->lane,
                     (emu_event){.block = copy->shared[i].block,
                                 .mbarrier = copy->shared[i].mbarrier,
                                 .offset = copy->start,
                                 .size = copy->size,
                                 .swizzle_width = copy->swizzle_width});
}

static void begin_store(transfer *copy, emu_warp *warp, unsigned lane, unsigned shared_operand) {
    begin(copy, warp, lane, shared_operand, EMU_SHARED);
    copy->global.kind = warp->instruction->form.operation ? EMU_UPDATE : EMU_WRITE;
    uint32_t time = emu_queue_issue(&warp->bulk_stores, 1U << lane);
    copy->shared[0].access = emu_access_by(warp, EMU_PROXY_READ, warp->bulk_stores.agent, time);
    copy->shared[0].access.lane = lane;
    emu_visit(&copy->shared[0].access, warp->block);
    warp->cluster->launch->progress++;
}

/* Moves the next chunk, of which only the first `inside` bytes lie in the tensor. */
typedef void chunk_mover(transfer *copy, uint64_t address, uint32_t inside);

static void load_chunk(transfer *copy, uint64_t address, uint32_t inside) {
    uint8_t bytes[EMU_CHUNK];
    memset(bytes, copy->fill_byte, sizeof bytes);
    if (inside) memcpy(bytes, emu_touch_global(&copy->global, address, inside), inside);
    for (uint32_t i = 0; copy->type == EMU_TF32 && i < inside; i += 4)
        emu_write_bytes(bytes + i, emu_round(emu_f32(emu_read_bytes(bytes + i, 4)), EMU_TF32, EMU_NEAREST_EVEN, false),
                        4);
    deliver(copy, bytes, EMU_CHUNK);
}

static void store_chunk(transfer *copy, uint64_t address, uint32_t inside) {
    emu_operation operation = copy->warp->instruction->form.operation;
    emu_type type = copy->type == EMU_TF32 ? EMU_F32 : copy->type;
    uint32_t offset = emu_swizzle(copy->start + copy->size, copy->swizzle_width);
    uint32_t piece = inside == EMU_CHUNK && !operation ? EMU_CHUNK : emu_types[type].bits / 8;
    for (uint32_t done = 0; done < inside; done += piece) {
        const uint8_t *from =
            emu_touch_shared(&copy->shared[0].access, (emu_shared_place){copy->warp->block, offset + done}, piece);
        uint8_t *to = emu_touch_global(&copy->global, address + done, piece);
        if (operation)
            emu_write_bytes(to, emu_combine(operation, type, emu_read_bytes(to, piece), emu_read_bytes(from, piece)),
                            piece);
        else
            memcpy(to, from, piece);
    }
    copy->size += EMU_CHUNK;
}

/* Its `address` is a shared one, of the issuing block. */
static void forward_chunk(transfer *copy, uint64_t address, uint32_t inside) {
    const emu_mbarrier *mbarrier = copy->shared[0].mbarrier;
    emu_access read = emu_access_by(copy->warp, EMU_PROXY_READ, mbarrier->agent, mbarrier->finished + 1);
    read.lane = copy->lane;
    emu_visit(&read, copy->warp->block);
    deliver(copy, emu_touch(&read, EMU_SHARED, address, inside), inside);
}

static void move_range(transfer *copy, unsigned address_operand, chunk_mover *move) {
    const emu_warp *warp = copy->warp;
    uint64_t address = emu_value(warp, address_operand, copy->lane);
    uint32_t size = (uint32_t)emu_value(warp, 2, copy->lane);
    emu_expect_aligned(warp, copy->lane, "address", address, EMU_CHUNK);
    emu_expect_aligned(warp, copy->lane, "shared address", copy->start, EMU_CHUNK);
    emu_expect_aligned(warp, copy->lane, "size", size, EMU_CHUNK);
    for (uint32_t done = 0; done < size; done += EMU_CHUNK) move(copy, address + done, EMU_CHUNK);
}

static emu_tensor_map read_tensor_map(const transfer *copy, unsigned operand) {
    emu_warp *warp = copy->warp;
    uint64_t address = emu_value(warp, operand, copy->lane);
    emu_expect_aligned(warp, copy->lane, "tensor map", address, EMU_TENSOR_MAP_ALIGNMENT);
    if (emu_space_of(EMU_GENERIC, address) == EMU_LOCAL)
        emu_fault(warp, copy->lane, "the tensor map is in local memory; its parameter must be a grid constant");
    emu_access read = copy->global;
    read.kind = EMU_READ;
    emu_tensor_map map;
    for (size_t done = 0; done < sizeof map; done += sizeof(uint64_t))
        memcpy((char *)&map + done, emu_touch(&read, EMU_GENERIC, address + done, sizeof(uint64_t)), sizeof(uint64_t));
    if (!emu_tensor_map_is_intact(&map)) emu_fault(warp, copy->lane, "the driver did not make this tensor map");
    if (map.rank != warp->instruction->form.count) emu_fault(warp, copy->lane, "the tensor map has rank %u", map.rank);
    if (map.is_im2col != !!(warp->instruction->form.flags & EMU_IM2COL))
        emu_fault(warp, copy->lane, "the tensor map is for %s mode", map.is_im2col ? "im2col" : "tiled");
    /* A card needs memory under a load's base even if no coordinate reaches it. A store's base may lie anywhere. */
    if (copy->global.kind == EMU_READ &&
        !emu_holds(emu_nearest_allocation(warp->cluster->launch->context, map.base), map.base, 1))
        emu_fault(warp, copy->lane, "the tensor map's base is outside every allocation");
    return map;
}

/* Moves box[0] elements, from the one at `start` on. */
static void move_row(transfer *copy, const emu_tensor_map *map, const int64_t *start, chunk_mover *move) {
    uint64_t address = map->base;
    int64_t element_size = (int64_t)map->strides[0], row_size = (map->last_index[0] + INT64_C(1)) * element_size;
    for (unsigned axis = 1; axis < map->rank; axis++) {
        if (start[axis] < 0 || start[axis] > map->last_index[axis]) row_size = 0;
        address += (uint64_t)start[axis] * map->strides[axis];
    }
    for (int64_t byte = start[0] * element_size; byte < (start[0] + map->box[0]) * element_size; byte += EMU_CHUNK) {
        uint32_t size = byte < 0 ? 0 : (uint32_t)fw_greater(fw_lesser(row_size - byte, EMU_CHUNK), 0);
        /* An H100 was seen to write past the row's end there. */
        if (move == store_chunk && size % EMU_CHUNK)
            emu_fault(copy->warp, copy->lane,
                      "a store's box crosses the end of a row that is not a multiple of 16 bytes");
        move(copy, address + (uint64_t)byte, size);
    }
}

static void move_tile(transfer *copy, const emu_tensor_map *map, const int64_t *corner, chunk_mover *move) {
    uint64_t rows = 1;
    for (unsigned axis = 1; axis < map->rank; axis++) rows *= map->box[axis];
    for (uint64_t row = 0; row < rows; row++) {
        int64_t start[EMU_MOST_RANK] = {corner[0]};
        uint64_t rest = row;
        for (unsigned axis = 1; axis < map->rank; rest /= map->box[axis++])
            start[axis] = corner[axis] + (int64_t)(rest % map->box[axis]) * map->steps[axis];
        move_row(copy, map, start, move);
    }
}

static int64_t im2col_offset(const transfer *copy, const emu_tensor_map *map, unsigned spatial_axis) {
    const emu_operand *offsets = &copy->warp->instruction->operands[IM2COL_OFFSETS_OPERAND];
    unsigned offset = (uint16_t)emu_source(copy->warp, emu_element(offsets, spatial_axis))[copy->lane];
    if (offset >> emu_im2col_bits(map))
        emu_fault(copy->warp, copy->lane, "the im2col offset %u does not fit %u bits", offset, emu_im2col_bits(map));
    return offset;
}

/* The manual does not say where a base that is off the steps from the lower corner goes on when it wraps. */
static void check_filter_base(const transfer *copy, const emu_tensor_map *map, unsigned spatial_axis, int64_t base) {
    int64_t first = map->lower_corner[spatial_axis], last = emu_last_base(map, spatial_axis);
    unsigned step = map->steps[spatial_axis + 1];
    if (base < first || base > last || (base - first) % step)
        emu_fault(copy->warp, copy->lane,
                  "coordinate %u is %" PRId64 ", and the bounding box has %" PRId64 " to %" PRId64 " in steps of %u",
                  spatial_axis + 1, base, first, last, step);
}

/* Along W through the bounding box, then H and D, and on into the next image whether or not the batch has one. */
static void advance_filter_base(const emu_tensor_map *map, int64_t *base) {
    for (unsigned axis = 1; axis < map->rank - 1U; axis++) {
        base[axis] += map->steps[axis];
        if (base[axis] <= emu_last_base(map, axis - 1)) return;
        base[axis] = map->lower_corner[axis - 1];
    }
    base[map->rank - 1]++;
}

static void move_pixels(transfer *copy, const emu_tensor_map *map, int64_t *base, chunk_mover *move) {
    assert(map->rank >= 3 && map->rank <= EMU_MOST_RANK);
    int64_t offsets[EMU_MOST_RANK] = {0};
    for (unsigned axis = 1; axis < map->rank - 1U; axis++) {
        check_filter_base(copy, map, axis - 1, base[axis]);
        offsets[axis] = im2col_offset(copy, map, axis - 1);
    }
    for (unsigned pixel = 0; pixel < map->box[1]; pixel++) {
        int64_t start[EMU_MOST_RANK];
        for (unsigned axis = 0; axis < EMU_MOST_RANK; axis++) start[axis] = base[axis] + offsets[axis];
        move_row(copy, map, start, move);
        advance_filter_base(map, base);
    }
}

static void move_box(transfer *copy, unsigned map_operand, chunk_mover *move) {
    const emu_warp *warp = copy->warp;
    emu_tensor_map map = read_tensor_map(copy, map_operand);
    copy->swizzle_width = map.swizzle_width;
    copy->type = (emu_type)map.type;
    copy->fill_byte = map.fill_byte;
    int64_t corner[EMU_MOST_RANK] = {0};
    for (unsigned axis = 0; axis < map.rank; axis++) {
        const emu_operand *coordinate = emu_element(&warp->instruction->operands[map_operand + 1], axis);
        corner[axis] = emu_signed(emu_source(warp, coordinate)[copy->lane], 32);
        if (corner[axis] < 0 && move == store_chunk) emu_fault(warp, copy->lane, "a store's coordinate is negative");
    }
    emu_expect_aligned(warp, copy->lane, "shared address", copy->start, TENSOR_BOX_ALIGNMENT);
    emu_expect_aligned(warp, copy->lane, "innermost coordinate, in bytes", (uint64_t)corner[0] * map.strides[0],
                       EMU_CHUNK);
    if (map.is_im2col)
        move_pixels(copy, &map, corner, move);
    else
        move_tile(copy, &map, corner, move);
}

static void move_all(transfer *copy, unsigned global_operand, chunk_mover *move) {
    (copy->warp->instruction->form.flags & EMU_TENSOR ? move_box : move_range)(copy, global_operand, move);
}

static void load_bulk(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    EMU_EACH_LANE (lane, lanes) {
        transfer copy;
        begin_load(&copy, warp, lane, 3);
        move_all(&copy, 1, instruction->form.spaces[1] == EMU_GLOBAL ? load_chunk : forward_chunk);
        finish_load(&copy);
    }
}

static void store_bulk(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    EMU_EACH_LANE (lane, lanes) {
        transfer copy;
        begin_store(&copy, warp, lane, instruction->form.flags & EMU_TENSOR ? 2 : 1);
        move_all(&copy, 0, store_chunk);
    }
}

/* The signal is a release, so whoever sees it knows all that the sender knew. */
static void store_and_signal(emu_warp *warp, const emu_instruction *instruction, emu_mask lanes) {
    (void)instruction;
    EMU_EACH_LANE (lane, lanes) {
        transfer copy;
        uint8_t bytes[2 * EMU_CHUNK];
        uint32_t size = emu_gather_stored_bytes(warp, lane, bytes);
        begin_load(&copy, warp, lane, 2);
        emu_expect_aligned(warp, lane, "address", copy.start, size);
        if (size > EMU_CHUNK) emu_fault(warp, lane, "shared memory takes at most 16 bytes at a time");
        deliver(&copy, bytes, size);
        for (unsigned i = 0; i < copy.block_count; i++) emu_release(warp, copy.shared[i].mbarrier->gathering);
        finish_load(&copy);
    }
}

static const char *check_bulk(const emu_instruction *instruction, unsigned plain_count) {
    unsigned flags = instruction->form.flags;
    if (instruction->form.space_count != 2) return "needs two state spaces";
    unsigned count = plain_count + !!(flags & EMU_MULTICAST) + !!(flags & EMU_CACHE_HINT);
    return instruction->operand_count == count ? NULL : "wrong number of operands";
}

static const char *check_corner(const emu_instruction *instruction, unsigned operand, const char *error) {
    if (error) return error;
    if (!(instruction->form.flags & EMU_TENSOR)) return "lacks .tensor";
    return emu_element_count(&instruction->operands[operand]) == instruction->form.count
               ? NULL
               : "wrong number of coordinates";
}

static const char *check_load(const emu_instruction *instruction) { return check_bulk(instruction, 4); }
static const char *check_store(const emu_instruction *instruction) { return check_bulk(instruction, 3); }
static const char *check_load_box(const emu_instruction *instruction) {
    return check_corner(instruction, 2, check_load(instruction));
}
static const char *check_load_pixels(const emu_instruction *instruction) {
    if (emu_element_count(&instruction->operands[IM2COL_OFFSETS_OPERAND]) + 2 != instruction->form.count)
        return "wrong number of im2col offsets";
    return check_corner(instruction, 2, check_bulk(instruction, 5));
}
static const char *check_store_box(const emu_instruction *instruction) {
    return check_corner(instruction, 1, check_store(instruction));
}

#define SIGNALS EMU_ANY_SHARED "mbarrier::complete_tx::bytes "
#define LOAD SIGNALS "global multicast::cluster L2::cache_hint "
#define STORE EMU_OWN_SHARED "global bulk_group L2::cache_hint "
#define BOX " tensor 1d 2d 3d 4d 5d tile "
#define PIXELS " tensor 3d 4d 5d im2col "
#define OPERATIONS " add min max and or xor inc dec "

const emu_definition emu_copy_instructions[] = {
    {"cp.async", "aac?ss", "ca cg global L2::*" EMU_OWN_SHARED, copy_to_shared, 0, 0, check_copy},
    {"cp.async.commit_group", "", "", commit_copies},
    {"cp.async.wait_group", "c", "", await_copies},
    {"cp.async.wait_all", "", "", await_all_copies},
    {"cp.async.bulk", "aasa?ss", LOAD, load_bulk, 90, 0, check_load},
    {"cp.async.bulk", "aas?s", STORE, store_bulk, 90, 0, check_store},
    {"cp.async.bulk", "aaSa?ss", LOAD BOX, load_bulk, 90, 0, check_load_box},
    {"cp.async.bulk", "aaSaS?ss", LOAD PIXELS, load_bulk, 90, 0, check_load_pixels},
    {"cp.async.bulk", "aSa?s", STORE BOX, store_bulk, 90, 0, check_store_box},
    {"cp.reduce.async.bulk", "aas?s", STORE OPERATIONS EMU_SCALARS "f16 bf16 noftz", store_bulk, 90, 0, check_store},
    {"cp.reduce.async.bulk", "aSa?s", STORE BOX OPERATIONS, store_bulk, 90, 0, check_store_box},
    {"cp.async.bulk.commit_group", "", "", commit_bulk_stores, 90},
    {"cp.async.bulk.wait_group", "c", "read", await_bulk_stores, 90},
    {"cp.async.bulk.prefetch", "as?s", "L2 global L2::cache_hint", emu_do_nothing, 90},
    {"cp.async.bulk.prefetch", "aS?s", BOX "L2 global L2::cache_hint", emu_do_nothing, 90},
    {"cp.async.bulk.prefetch", "aSS?s", PIXELS "L2 global L2::cache_hint", emu_do_nothing, 90},
    {"st.async", "aSa", SIGNALS "weak v2 v4 b32 u32 s32 f32 b64 u64 s64 f64", store_and_signal, 90, 0, emu_check_store},
    {0},
};
