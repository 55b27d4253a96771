/* Dequantizing in packed 16-bit arithmetic, which takes two elements for each instruction. */
#ifndef FW_LOWER_PTX_EXPRESSION_PAIRS_H
#define FW_LOWER_PTX_EXPRESSION_PAIRS_H

#include "lower/ptx/expression/batch.h"

/* Whether `value` is a product, rounded to f16 or bf16, of factors that this type holds exactly. One packed
 * multiplication then rounds as the graph does. */
bool fw_is_packed_product(const fw_expressions *set, const fw_expr *value);
/* A word for each two points of the batch. */
void fw_multiply_in_pairs(fw_batch *batch, const fw_expr *value, kb_value *words);

#endif
