/* Local rewrites that make a graph smaller or cheaper. */
#include "passes/runner.h"
#include "passes/simplify/rules.h"

bool fw_replace_by_fresh(fw_graph *graph, fw_node node, fw_tensor fresh) {
    fw_replace(graph, fw_result_of(graph, node), fw_as(graph, fresh, fw_result_type(graph, node)));
    return true;
}

bool fw_replace_by_value(fw_graph *graph, fw_node node, fw_tensor value) {
    if (fw_tensor_type(graph, value) != fw_result_type(graph, node))
        return fw_replace_by_fresh(graph, node, fw_cast(graph, value));
    fw_replace(graph, fw_result_of(graph, node), value);
    return true;
}

fw_status fw_pass_simplify(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule rules[] = {
        {"recognise-variance", FW_NO_OP, fw_recognise_variance},
        {"drop-neutral-operand", FW_NO_OP, fw_drop_neutral_operand},
        {"cancel-negations", FW_NO_OP, fw_cancel_negations},
        {"expand-power", FW_OP_POW, fw_expand_power},
        {"drop-unit-reduction", FW_NO_OP, fw_drop_unit_reduction},
        {"drop-copy", FW_OP_CAST, fw_drop_copy},
        {"merge-casts", FW_OP_CAST, fw_merge_casts},
        {"merge-cast-into-producer", FW_OP_CAST, fw_merge_cast_into_producer},
        {"drop-idle-view", FW_NO_OP, fw_drop_idle_view},
        {"merge-reshapes", FW_OP_RESHAPE, fw_merge_reshapings},
        {"merge-broadcasts", FW_OP_BROADCAST, fw_merge_reshapings},
        {"merge-transposes", FW_OP_TRANSPOSE, fw_merge_transposes},
        {"merge-reversals", FW_OP_REVERSE, fw_merge_reversals},
        {"merge-slices", FW_OP_SLICE, fw_merge_slices},
        {"merge-pads", FW_OP_PAD, fw_merge_pads},
        {"flatten-concat", FW_OP_CONCAT, fw_flatten_concat},
        {"slice-one-part", FW_OP_SLICE, fw_slice_one_part},
    };
    return fw_rewrite(context, graph, rules, FW_COUNT(rules));
}
