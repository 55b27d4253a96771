#include "lower/ptx/expression/pairs.h"

static bool is_op(const fw_expressions *set, const fw_expr *expr, fw_op op) {
    return expr->kind == FW_EXPR_POINTWISE && expr->type == FW_F32 && fw_node_op(set->body, expr->node) == op;
}

static const fw_expr *before_widening(const fw_expr *expr) {
    return expr->kind == FW_EXPR_CAST && expr->type == FW_F32 ? expr->operands[0] : expr;
}

/* A weight less its zero point. */
static bool is_small_difference(const fw_expressions *set, const fw_expr *expr) {
    return is_op(set, expr, FW_OP_SUB) && before_widening(expr->operands[0])->type == FW_I4 &&
           before_widening(expr->operands[1])->type == FW_I4;
}

static bool is_held_exactly(const fw_expressions *set, const fw_expr *expr, fw_dtype half) {
    fw_dtype type = before_widening(expr)->type;
    return type == half || fw_fits_halves(type) || is_small_difference(set, expr);
}

bool fw_is_packed_product(const fw_expressions *set, const fw_expr *value) {
    if (value->kind != FW_EXPR_CAST || (value->type != FW_F16 && value->type != FW_BF16)) return false;
    const fw_expr *product = value->operands[0];
    return is_op(set, product, FW_OP_MUL) && is_held_exactly(set, product->operands[0], value->type) &&
           is_held_exactly(set, product->operands[1], value->type);
}

static kb_value exact_pair(fw_batch *batch, const fw_expr *expr, fw_dtype half, int point) {
    fw_kernel *kernel = batch->kernel;
    if (is_small_difference(batch->set, expr)) {
        kb_value weights = exact_pair(batch, expr->operands[0], half, point);
        return fw_subtract_pairs(kernel, half, weights, exact_pair(batch, expr->operands[1], half, point));
    }
    const fw_expr *narrow = before_widening(expr);
    kb_value word = fw_pair_of_integers(kernel, narrow->type, half, &fw_batch_values(batch, narrow)[point]);
    if (!word.ref) fw_pack(kernel, half, &fw_batch_values(batch, expr)[point], 2, false, &word);
    return word;
}

void fw_multiply_in_pairs(fw_batch *batch, const fw_expr *value, kb_value *words) {
    const fw_expr *product = value->operands[0];
    for (int p = 0; p < batch->count; p += 2) {
        kb_value left = exact_pair(batch, product->operands[0], value->type, p);
        words[p / 2] = fw_multiply_pairs(batch->kernel, value->type, left,
                                         exact_pair(batch, product->operands[1], value->type, p));
    }
}
