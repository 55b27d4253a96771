/* Retypes the f32 operands whose values a 16-bit type holds. */
#include "ir/infer.h"
#include "passes/products/moves.h"
#include "passes/products/precision.h"
#include "passes/products/rules.h"

/* How well an operand suits a product in `half`. */
static fw_fit fit_of(const fw_graph *graph, fw_tensor x, fw_dtype half) {
    fw_dtype type = fw_tensor_type(graph, x);
    if (type == FW_F32) return fw_fit_in(fw_precision_of(graph, x), half);
    bool suits = fw_is_half(type) ? type == half : fw_is_tensor_core_type(type);
    return suits ? FW_FITS_EXACTLY : FW_FITS_NOT;
}

static fw_dtype source_type(const fw_graph *graph, fw_tensor x) {
    return fw_tensor_type(graph, fw_moved_source(graph, x));
}

static void narrow(fw_graph *graph, fw_node node, size_t side, fw_dtype half) {
    fw_tensor x = fw_node_input(graph, node, side);
    if (fw_tensor_type(graph, x) != FW_F32) return;
    /* Beside a half, narrower values need no conversion of their own. */
    fw_dtype stored = source_type(graph, x);
    bool stays_stored = fw_is_tensor_core_type(stored) && !fw_is_half(stored) &&
                        (source_type(graph, fw_node_input(graph, node, 1 - side)) == half ||
                         fw_tensor_type(graph, fw_node_input(graph, node, 1 - side)) == half);
    fw_set_input(graph, node, side, fw_moved_as(graph, x, stays_stored ? stored : half));
}

bool fw_narrow_operands(fw_pass_context *context, fw_graph *graph, fw_node node) {
    if (!fw_op_has(fw_node_op(graph, node), FW_PRODUCT) || fw_compute_type(graph, node) != FW_F32) return false;
    fw_tensor a = fw_node_input(graph, node, 0);
    fw_tensor b = fw_node_input(graph, node, 1);
    if (fw_tensor_type(graph, a) != FW_F32 && fw_tensor_type(graph, b) != FW_F32) return false;

    static const fw_dtype halves[] = {FW_F16, FW_BF16};
    for (size_t i = 0; i < FW_COUNT(halves); i++) {
        fw_fit a_fit = fit_of(graph, a, halves[i]);
        fw_fit b_fit = fit_of(graph, b, halves[i]);
        if (!a_fit || !b_fit) continue;
        if ((a_fit != FW_FITS_EXACTLY || b_fit != FW_FITS_EXACTLY) && fw_pass_is_strict(context)) {
            fw_remark(context, graph, node, "stays in f32 under strict, because bf16 would round subnormal operands");
            return false;
        }
        narrow(graph, node, 0, halves[i]);
        narrow(graph, node, 1, halves[i]);
        return true;
    }
    return false;
}
