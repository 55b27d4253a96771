/* Elements in registers and in memory. A register holds a narrow float as f32, and a narrow integer or bool as i32. */
#ifndef FW_LOWER_PTX_TILE_ELEMENT_H
#define FW_LOWER_PTX_TILE_ELEMENT_H

#include "base/dtype.h"
#include "lower/ptx/tile/kernel.h"

kb_type fw_register_type(fw_dtype type);
/* The element type that is held as it is. */
fw_dtype fw_type_of_register(kb_type type);
kb_value fw_element_constant(fw_kernel *kernel, fw_dtype type, fw_scalar value);

/* Of the byte that holds the start of an element. */
fw_dim fw_byte_offset(fw_sizes *sizes, fw_dtype type, fw_dim element);

/* Element `position` of an array packed in 32-bit words. */
kb_value fw_unpack(fw_kernel *kernel, fw_dtype type, const kb_value *words, int position);
/* Packs values of the type's register type. If `rounds`, narrow floats are rounded as a cast does; otherwise the type
 * must hold them exactly. The bits after the last value are not defined. */
void fw_pack(fw_kernel *kernel, fw_dtype type, const kb_value *values, int count, bool rounds, kb_value *words);
/* Casts in place, as docs/numerics.md defines. Neighbours share instructions. */
void fw_cast_values(fw_kernel *kernel, fw_dtype from, fw_dtype type, kb_value *values, int count);
/* Whether f16 and bf16 both hold every value of the type. */
static inline bool fw_fits_halves(fw_dtype type) { return fw_dtype_bits(type) <= 8 && type != FW_F8E8M0; }

/* Words that each hold two values of f16 or bf16. */
kb_value fw_multiply_pairs(fw_kernel *kernel, fw_dtype half, kb_value a, kb_value b);
kb_value fw_subtract_pairs(fw_kernel *kernel, fw_dtype half, kb_value a, kb_value b);
/* Two short integers as such a word, if there is a faster way to it than through f32. Else it is empty. */
kb_value fw_pair_of_integers(fw_kernel *kernel, fw_dtype type, fw_dtype half, const kb_value values[2]);

#endif
