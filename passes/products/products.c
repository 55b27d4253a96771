/* Gets quantized operands onto tensor cores, which take none wider than 16 bits. */
#include "passes/products/rules.h"
#include "passes/runner.h"

fw_status fw_pass_products(fw_pass_context *context, fw_graph *graph) {
    /* Scales go first: that may leave FP8 where narrowing would have settled for bf16. */
    static const fw_rule rules[] = {
        {"hoist-scale", FW_NO_OP, fw_hoist_scales},
        {"block-scale", FW_NO_OP, fw_scale_blocks},
        {"narrow-operand", FW_NO_OP, fw_narrow_operands},
        {"spread-group-scales", FW_OP_SEGMENT_BROADCAST, fw_decompose_node},
    };
    return fw_rewrite(context, graph, rules, FW_COUNT(rules));
}
