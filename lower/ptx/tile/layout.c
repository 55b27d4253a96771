#include "lower/ptx/tile/layout.h"

#include "lower/ptx/tile/element.h"

#include <assert.h>

fw_layout fw_layout_new(int rank) {
    fw_layout layout = {rank, .count = {1, 1, 1}};
    for (int axis = 0; axis < rank; axis++) layout.shape[axis] = 1;
    return layout;
}

void fw_layout_append(fw_layout *layout, fw_holder holder, int axis, int extent) {
    if (extent == 1) return;
    assert(layout->digit_count < FW_MAX_DIGITS && axis >= 0 && axis < layout->rank);
    layout->digits[layout->digit_count++] =
        (fw_digit){holder, axis, extent, layout->count[holder], layout->shape[axis]};
    layout->count[holder] *= extent;
    layout->shape[axis] *= extent;
}

bool fw_layout_split(fw_layout *layout, int axis, int inner) {
    assert(axis >= 0 && layout->rank > axis && layout->rank < FW_MAX_AXES);
    fw_layout split = fw_layout_new(layout->rank + 1);
    for (const fw_digit *digit = layout->digits; digit < layout->digits + layout->digit_count; digit++) {
        int left = digit->axis == axis ? inner / split.shape[axis] : digit->extent;
        int below = left < digit->extent ? left : digit->extent;
        if (digit->extent % below || left % below) return false;
        fw_layout_append(&split, digit->holder, digit->axis, below);
        fw_layout_append(&split, digit->holder, layout->rank, digit->extent / below);
    }
    *layout = split;
    return split.shape[axis] == inner;
}

static fw_dim digit_value(fw_sizes *sizes, const fw_digit *digit, fw_dim number) {
    return fw_size_mod(sizes, fw_size_div(sizes, number, digit->stride), digit->extent);
}

fw_point *fw_layout_points(fw_arena *arena, fw_sizes *sizes, const fw_layout *layout, const fw_team *team,
                           const fw_point *origin) {
    const fw_digit *end = layout->digits + layout->digit_count;
    fw_point first = origin ? *origin : (fw_point){{0}};
    for (const fw_digit *digit = layout->digits; digit < end; digit++) {
        if (digit->holder == FW_REGISTERS) continue;
        fw_dim value = digit_value(sizes, digit, digit->holder == FW_THREADS ? team->thread : team->block);
        first.at[digit->axis] = fw_size_mul_add(sizes, value, digit->step, first.at[digit->axis]);
    }
    fw_point *points = FW_NEW(arena, fw_point, layout->count[FW_REGISTERS]);
    for (int r = 0; r < layout->count[FW_REGISTERS]; r++) {
        int offsets[FW_MAX_AXES] = {0};
        for (const fw_digit *digit = layout->digits; digit < end; digit++)
            if (digit->holder == FW_REGISTERS) offsets[digit->axis] += r / digit->stride % digit->extent * digit->step;
        for (int axis = 0; axis < layout->rank; axis++)
            points[r].at[axis] = fw_size_add(sizes, offsets[axis], first.at[axis]);
    }
    return points;
}

int fw_layout_extent(const fw_layout *layout, fw_holder holder, fw_axes axes) {
    int extent = 1;
    for (const fw_digit *digit = layout->digits; digit < layout->digits + layout->digit_count; digit++)
        if (digit->holder == holder && fw_has_axis(axes, digit->axis)) extent *= digit->extent;
    return extent;
}

fw_dim fw_layout_part(fw_sizes *sizes, const fw_layout *layout, fw_holder holder, fw_axes axes, fw_dim number) {
    fw_dim part = 0;
    int weight = 1;
    for (const fw_digit *digit = layout->digits; digit < layout->digits + layout->digit_count; digit++) {
        if (digit->holder != holder || !fw_has_axis(axes, digit->axis)) continue;
        part = fw_size_mul_add(sizes, digit_value(sizes, digit, number), weight, part);
        weight *= digit->extent;
    }
    return part;
}

int fw_register_bytes(kb_type type) { return fw_dtype_bits(fw_type_of_register(type)) / 8; }

void fw_store_register(fw_kernel *kernel, ptx_address to, kb_value guard, kb_value value) {
    kb_value words[2];
    fw_pack(kernel, fw_type_of_register(value.type), &value, 1, false, words);
    ptx_store(kernel->k, to, fw_register_bytes(value.type), guard, words);
}

kb_value fw_load_register(fw_kernel *kernel, ptx_address from, kb_type type) {
    kb_value words[2];
    ptx_load(kernel->k, from, fw_register_bytes(type), kb_true(kernel->k), words);
    return fw_unpack(kernel, fw_type_of_register(type), words, 0);
}

/* Rows are an odd number of words long, so that a warp spreads over the banks whichever axis it runs along. */
static fw_dim padded_position(fw_sizes *sizes, const fw_layout *layout, const fw_point *point) {
    assert(layout->rank >= 0 && layout->rank <= FW_MAX_AXES);
    fw_dim position = 0;
    for (int axis = layout->rank - 1; axis >= 0; axis--)
        position = fw_size_mul_add(sizes, position, layout->shape[axis] | (axis == 0), point->at[axis]);
    return position;
}

void fw_convert_layout(fw_kernel *kernel, const fw_team *team, const fw_layout *from, const kb_value *values,
                       const fw_layout *to, kb_value *converted) {
    fw_sizes *sizes = kernel->sizes;
    kb_type type = values->type;
    int bytes = fw_register_bytes(type);
    fw_point last = {{0}};
    for (int axis = 0; axis < from->rank; axis++) last.at[axis] = from->shape[axis] - 1;
    kb_value buffer = fw_exchange_buffer(kernel, team, bytes * ((int)padded_position(sizes, from, &last) + 1),
                                         kb_count_visits(kernel->k));

    const fw_point *points = fw_layout_points(kernel->arena, sizes, from, team, NULL);
    for (int r = 0; r < from->count[FW_REGISTERS]; r++) {
        ptx_address address =
            fw_shared_address(kernel, buffer, fw_size_mul(sizes, bytes, padded_position(sizes, from, &points[r])));
        fw_store_register(kernel, address, kb_true(kernel->k), values[r]);
    }
    fw_sync_team(kernel, team);
    points = fw_layout_points(kernel->arena, sizes, to, team, NULL);
    for (int r = 0; r < to->count[FW_REGISTERS]; r++)
        converted[r] = fw_load_register(
            kernel,
            fw_shared_address(kernel, buffer, fw_size_mul(sizes, bytes, padded_position(sizes, from, &points[r]))),
            type);
}

void fw_transpose_in_quads(fw_kernel *kernel, kb_value words[4]) {
    kb *k = kernel->k;
    for (int bit = 1; bit < 4; bit *= 2) {
        kb_value is_upper =
            fw_index(kernel, fw_size_mod(kernel->sizes, fw_size_div(kernel->sizes, kernel->thread, bit), 2), KB_PRED);
        for (int low = 0; low < 4; low++) {
            if (low & bit) continue;
            kb_value received = ptx_shuffle(k, "bfly", kb_select(k, is_upper, words[low], words[low + bit]), bit);
            words[low] = kb_select(k, is_upper, received, words[low]);
            words[low + bit] = kb_select(k, is_upper, words[low + bit], received);
        }
    }
}
