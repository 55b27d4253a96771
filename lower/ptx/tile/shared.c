#include "lower/ptx/tile/shared.h"

#include "base/integer.h"

int fw_box_columns(const fw_shared_tile *tile) { return tile->swizzle * 8 / fw_dtype_bits(tile->type); }
int fw_box_count(const fw_shared_tile *tile) { return (int)fw_divide_up(tile->columns, fw_box_columns(tile)); }
int fw_shared_tile_bytes(const fw_shared_tile *tile) { return fw_box_count(tile) * tile->rows * tile->swizzle; }

fw_dim fw_shared_offset(fw_sizes *sizes, const fw_shared_tile *tile, fw_dim row, fw_dim column) {
    fw_dim bytes = fw_byte_offset(sizes, tile->type, column);
    fw_dim line = fw_size_mul_add(sizes, fw_size_div(sizes, bytes, tile->swizzle), tile->rows + tile->gap, row);
    return fw_size_mul_add(sizes, line, tile->swizzle, fw_size_mod(sizes, bytes, tile->swizzle));
}

/* The pattern repeats every eight rows and moves whole vectors. So whole periods of the offset's constant stay in the
 * instruction, as does a part that cannot leave its vector. */
ptx_address fw_shared_element(fw_kernel *kernel, const fw_shared_tile *tile, fw_dim row, fw_dim column) {
    enum { VECTOR = 16 };
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    int64_t constant = 0;
    fw_dim rest = fw_size_split(sizes, fw_shared_offset(sizes, tile, row, column), &constant);
    int64_t swizzled = fw_modulo(constant, 8 * (int64_t)tile->swizzle);
    if (fw_size_most(sizes, fw_size_mod(sizes, rest, VECTOR)) + swizzled % VECTOR < VECTOR)
        swizzled -= swizzled % VECTOR;
    kb_value offset = fw_index(kernel, fw_size_add(sizes, rest, swizzled), KB_I32);
    kb_value pattern = kb_with(k, kb_and, kb_with(k, kb_shift_right_unsigned, offset, 3), tile->swizzle - VECTOR);
    return ptx_shared(kb_add(k, tile->base, kb_xor(k, offset, pattern)), constant - swizzled);
}

void fw_store_shared_run(fw_kernel *kernel, const fw_shared_tile *tile, fw_dim row, fw_dim column,
                         const kb_value *values, int count, bool rounds) {
    kb_value words[4];
    fw_pack(kernel, tile->type, values, count, rounds, words);
    ptx_store(kernel->k, fw_shared_element(kernel, tile, row, column), (int)fw_packed_bytes(tile->type, count),
              kb_true(kernel->k), words);
}
