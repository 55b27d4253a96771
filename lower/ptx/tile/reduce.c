#include "lower/ptx/tile/reduce.h"

#include "base/integer.h"

#include <assert.h>

int fw_partial_count(const fw_layout *layout, fw_axes reduced) {
    return fw_layout_extent(layout, FW_REGISTERS, ~reduced);
}

int fw_partial_of(fw_sizes *sizes, const fw_layout *layout, fw_axes reduced, int r) {
    return (int)fw_layout_part(sizes, layout, FW_REGISTERS, ~reduced, r);
}

/* Pairwise, which keeps both the error and the chains of dependent instructions short. */
static fw_state combine_all(fw_kernel *kernel, const fw_reducer *reducer, const fw_state *states, int count) {
    if (count == 1) return states[0];
    fw_state left = combine_all(kernel, reducer, states, count / 2);
    return fw_combine_states(kernel, reducer, left,
                             combine_all(kernel, reducer, states + count / 2, count - count / 2));
}

fw_partial fw_fold_registers(fw_kernel *kernel, const fw_layout *layout, fw_axes reduced, const fw_reducer *reducer,
                             const fw_state *states) {
    int count = fw_partial_count(layout, reduced);
    int members = fw_layout_extent(layout, FW_REGISTERS, reduced);
    fw_state *grouped = FW_NEW(kernel->arena, fw_state, count * members);
    for (int r = 0; r < count * members; r++)
        grouped[fw_partial_of(kernel->sizes, layout, reduced, r) * members +
                fw_partial_of(kernel->sizes, layout, ~reduced, r)] = states[r];
    fw_partial partial = {*reducer, FW_NEW(kernel->arena, fw_state, count)};
    for (int i = 0; i < count; i++)
        partial.states[i] = combine_all(kernel, reducer, grouped + (ptrdiff_t)i * members, members);
    return partial;
}

fw_state fw_shuffle_state(fw_kernel *kernel, const char *mode, fw_state state, int lanes) {
    FW_EACH_FIELD (field, state) state.fields[field] = ptx_shuffle(kernel->k, mode, state.fields[field], lanes);
    return state;
}

/* The bits of the lane number that lie along the reduced axes. */
static unsigned reduced_lane_bits(const fw_layout *layout, fw_axes reduced) {
    unsigned bits = 0;
    for (const fw_digit *digit = layout->digits; digit < layout->digits + layout->digit_count; digit++) {
        if (digit->holder != FW_THREADS || !fw_has_axis(reduced, digit->axis)) continue;
        if (digit->stride >= PTX_WARP) continue;
        assert(fw_is_power_of_two(digit->extent) || digit->extent * digit->stride % PTX_WARP == 0);
        bits |= (unsigned)((fw_power_of_two_above(digit->extent) - 1) * digit->stride);
    }
    return bits % PTX_WARP;
}

/* A butterfly over the lowest of the lane bits, until `lanes` have met. */
static fw_state combine_lanes(fw_kernel *kernel, const fw_reducer *reducer, fw_state state, unsigned lane_bits,
                              int lanes) {
    for (; lanes > 1; lanes /= 2, lane_bits &= lane_bits - 1)
        state = fw_combine_states(kernel, reducer, state,
                                  fw_shuffle_state(kernel, "bfly", state, (int)(lane_bits & -lane_bits)));
    return state;
}

/* Each warp along the reduced axes contributes one part, in each block of the cluster. */
typedef struct {
    unsigned lane_bits;
    int lanes, parts, blocks, groups;
    fw_dim lane, part, group;
    kb_value visit, barrier;
    int bytes; /* that this block receives */
} exchange;

static ptx_address part_address(fw_kernel *kernel, const exchange *x, kb_value buffer, kb_type type, fw_dim part) {
    fw_dim position = fw_size_mul_add(kernel->sizes, part, x->groups, x->group);
    return fw_shared_address(kernel, buffer, fw_size_mul(kernel->sizes, position, fw_register_bytes(type)));
}

/* Gives the buffer of each field. The lanes, which all hold the part, share the work of writing it to every block. */
static fw_state publish(fw_kernel *kernel, const fw_team *team, exchange *x, fw_state state) {
    kb *k = kernel->k;
    fw_state buffers = {0};
    FW_EACH_FIELD (field, state) {
        kb_value value = state.fields[field];
        int bytes = x->parts * x->groups * fw_register_bytes(value.type);
        x->bytes += bytes;
        buffers.fields[field] = fw_exchange_buffer(kernel, team, bytes, x->visit);
        ptx_address own = part_address(kernel, x, buffers.fields[field], value.type, x->part);
        for (int first = 0; first < x->blocks; first += x->lanes) {
            fw_dim block = fw_size_add(kernel->sizes, x->lane, first);
            kb_value is_writer = fw_index(kernel, fw_size_less(kernel->sizes, block, x->blocks), KB_PRED);
            if (x->blocks == 1) {
                fw_store_register(kernel, own, is_writer, value);
                continue;
            }
            kb_value rank = fw_index(kernel, fw_size_mod(kernel->sizes, block, x->blocks), KB_I32);
            ptx_address to = ptx_in_block(k, own, rank);
            ptx_store_async(k, to, ptx_in_block(k, ptx_shared(x->barrier, 0), rank), is_writer, value);
        }
    }
    return buffers;
}

/* The cluster's own barrier would wait for all earlier stores to global memory; these wait only for the parts. Each
 * exchange has a pair, which alternate as its buffers do. */
void fw_prepare_cluster(fw_kernel *kernel, int exchanges) {
    kernel->cluster_barriers = fw_make_barriers(kernel, 2 * exchanges, 1);
    ptx_sync_cluster(kernel->k);
}

static kb_value take_barrier(fw_kernel *kernel, kb_value visit) {
    kb *k = kernel->k;
    kb_value number = kb_with(k, kb_add, kb_with(k, kb_and, visit, 1), 2 * (int64_t)kernel->cluster_exchanges++);
    return kb_mul_add(k, number, kb_i32(k, PTX_MBARRIER_BYTES), kernel->cluster_barriers);
}

static void await_parts(fw_kernel *kernel, const fw_team *team, const exchange *x) {
    kb *k = kernel->k;
    if (x->blocks == 1)
        fw_sync_team(kernel, team);
    else
        fw_await_bytes(kernel, team, x->barrier, x->bytes,
                       kb_with(k, kb_and, kb_with(k, kb_shift_right, x->visit, 1), 1));
}

static fw_state collect(fw_kernel *kernel, const exchange *x, const fw_reducer *reducer, fw_state like,
                        fw_state buffers) {
    int lanes = (int)fw_gcd(x->lanes, x->parts);
    int each = x->parts / lanes;
    fw_state *parts = FW_NEW(kernel->arena, fw_state, each);
    for (int i = 0; i < each; i++) {
        fw_dim part = fw_size_add(kernel->sizes, fw_size_mod(kernel->sizes, x->lane, lanes), (int64_t)i * lanes);
        FW_EACH_FIELD (field, like) {
            kb_type type = like.fields[field].type;
            parts[i].fields[field] =
                fw_load_register(kernel, part_address(kernel, x, buffers.fields[field], type, part), type);
        }
    }
    return combine_lanes(kernel, reducer, combine_all(kernel, reducer, parts, each), x->lane_bits, lanes);
}

int fw_exchanged_values(const fw_layout *layout, fw_axes reduced) {
    int warps = fw_layout_extent(layout, FW_THREADS, reduced) >> __builtin_popcount(reduced_lane_bits(layout, reduced));
    int parts = warps * fw_layout_extent(layout, FW_BLOCKS, reduced);
    return parts == 1 ? 0 : parts * fw_layout_extent(layout, FW_THREADS, ~reduced) * fw_partial_count(layout, reduced);
}

void fw_exchange_partials(fw_kernel *kernel, const fw_team *team, const fw_layout *layout, fw_axes reduced,
                          fw_partial *partials, int count) {
    fw_sizes *sizes = kernel->sizes;
    exchange x = {reduced_lane_bits(layout, reduced), .blocks = fw_layout_extent(layout, FW_BLOCKS, reduced)};
    x.lanes = 1 << __builtin_popcount(x.lane_bits);
    int warps = fw_layout_extent(layout, FW_THREADS, reduced) / x.lanes;
    int states = fw_partial_count(layout, reduced);
    for (fw_partial *partial = partials; partial < partials + count; partial++)
        for (int i = 0; i < states; i++)
            partial->states[i] = combine_lanes(kernel, &partial->reducer, partial->states[i], x.lane_bits, x.lanes);
    x.parts = warps * x.blocks;
    if (x.parts == 1) return;

    assert(x.blocks == 1 || x.blocks == layout->count[FW_BLOCKS]);
    fw_dim along = fw_layout_part(sizes, layout, FW_THREADS, reduced, team->thread);
    x.lane = fw_size_mod(sizes, along, x.lanes);
    x.part = fw_size_mul_add(sizes, x.blocks > 1 ? team->block : 0, warps, fw_size_div(sizes, along, x.lanes));
    x.groups = fw_layout_extent(layout, FW_THREADS, ~reduced);
    x.group = fw_layout_part(sizes, layout, FW_THREADS, ~reduced, team->thread);
    x.visit = kb_count_visits(kernel->k);
    if (x.blocks > 1) x.barrier = take_barrier(kernel, x.visit);
    fw_state *buffers = FW_NEW(kernel->arena, fw_state, count * states);
    for (int i = 0; i < count * states; i++)
        buffers[i] = publish(kernel, team, &x, partials[i / states].states[i % states]);
    await_parts(kernel, team, &x);
    for (int i = 0; i < count * states; i++) {
        fw_state *state = &partials[i / states].states[i % states];
        *state = collect(kernel, &x, &partials[i / states].reducer, *state, buffers[i]);
    }
}
