#include "lower/ptx/tile/shared.h"

#include "base/integer.h"

int fw_box_columns(const fw_shared_tile *tile) { return tile->swizzle * 8 / fw_dtype_bits(tile->type); }
int fw_box_count(const fw_shared_tile *tile) { return (int)fw_divide_up(tile->columns, fw_box_columns(tile)); }
int fw_shared_tile_bytes(const fw_shared_tile *tile) { return fw_box_count(tile) * tile->rows * tile->swizzle; }

fw_dim fw_shared_offset(fw_sizes *sizes, const fw_shared_tile *tile, fw_dim row, fw_dim column) {
    fw_dim bytes = fw_size_mul(sizes, column, fw_dtype_bits(tile->type) / 8);
    fw_dim line = fw_size_mul_add(sizes, fw_size_div(sizes, bytes, tile->swizzle), tile->rows, row);
    return fw_size_mul_add(sizes, line, tile->swizzle, fw_size_mod(sizes, bytes, tile->swizzle));
}

/* The pattern repeats every eight rows, so whole periods of the offset's constant stay in the instruction. */
ptx_address fw_shared_element(fw_kernel *kernel, const fw_shared_tile *tile, fw_dim row, fw_dim column) {
    kb *k = kernel->k;
    int64_t constant = 0;
    fw_dim rest = fw_size_split(kernel->sizes, fw_shared_offset(kernel->sizes, tile, row, column), &constant);
    int64_t within_period = fw_modulo(constant, 8 * (int64_t)tile->swizzle);
    kb_value offset = fw_index(kernel, fw_size_add(kernel->sizes, rest, within_period), KB_I32);
    kb_value pattern = kb_with(k, kb_and, kb_with(k, kb_shift_right_unsigned, offset, 3), tile->swizzle - 16);
    return ptx_shared(kb_add(k, tile->base, kb_xor(k, offset, pattern)), constant - within_period);
}

void fw_store_shared_run(fw_kernel *kernel, const fw_shared_tile *tile, fw_dim row, fw_dim column,
                         const kb_value *values, int count, bool rounds) {
    kb_value words[4];
    fw_pack(kernel, tile->type, values, count, rounds, words);
    ptx_store(kernel->k, fw_shared_element(kernel, tile, row, column), (int)fw_packed_bytes(tile->type, count),
              kb_true(kernel->k), words);
}
