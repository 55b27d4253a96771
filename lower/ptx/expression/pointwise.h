/* The instructions for one element of each pointwise op and of the random stream. */
#ifndef FW_LOWER_PTX_EXPRESSION_POINTWISE_H
#define FW_LOWER_PTX_EXPRESSION_POINTWISE_H

#include "lower/ptx/expression/expression.h"

/* The operands are in the compute type; `b` is empty for a unary op. Truth values come back as predicates. */
kb_value fw_emit_pointwise(kb *k, const fw_graph *graph, const fw_expr *expr, kb_value a, kb_value b);
kb_value fw_emit_philox(fw_kernel *kernel, kb_value seed, kb_value offset, fw_dim element);

#endif
