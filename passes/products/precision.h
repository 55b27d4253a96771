/* What can be proved about the values that a tensor holds, beyond its type. */
#ifndef FW_PASSES_PRODUCTS_PRECISION_H
#define FW_PASSES_PRODUCTS_PRECISION_H

#include "ir/graph.h"

/* Every finite value lies in least..most, is a multiple of `quantum`, and has at most `bits` significant bits. */
typedef struct {
    double least, most, quantum;
    int bits;
} fw_precision;

typedef enum {
    FW_FITS_NOT,
    FW_FITS_IF_NORMAL, /* all but values in f32's subnormal range */
    FW_FITS_EXACTLY,
} fw_fit;

static inline bool fw_is_half(fw_dtype type) { return type == FW_F16 || type == FW_BF16; }
/* The halves, and the numbers that both of them hold. */
static inline bool fw_is_tensor_core_type(fw_dtype type) {
    return fw_is_half(type) || (fw_dtype_bits(type) <= 8 && type != FW_F8E8M0 && type != FW_BOOL);
}

fw_precision fw_precision_of(const fw_graph *graph, fw_tensor tensor);
/* Of the products of two values, once rounded to `type`. */
fw_precision fw_precision_of_product(fw_precision a, fw_precision b, fw_dtype type);
/* `half` is f16 or bf16. */
fw_fit fw_fit_in(fw_precision precision, fw_dtype half);

#endif
