#include "lower/ptx/custom/function.h"

#include "base/table.h"
#include "base/text.h"
#include "ir/infer.h"
#include "lower/ptx/custom/nvrtc.h"

#include <string.h>

fw_status fw_compile_custom(fw_arena *arena, const fw_graph *graph, fw_node node, fw_custom_caller caller,
                            const fw_target *target, const char **ptx) {
    const fw_dtype type = fw_compute_type(graph, node);
    const char *type_name = type == FW_F32 ? "float" : type == FW_F64 ? "double" : "long long";
    const size_t count = fw_node_inputs(graph, node).count;
    const char *function = fw_node_attr(graph, node, "function").as.text;
    fw_text source = {.arena = arena};
    /* The empty lines end a comment, or a macro, that the user's last line leaves open with a backslash. */
    fw_text_printf(&source, "%s\n\n", fw_node_attr(graph, node, "code").as.text);
    fw_text_printf(&source, "typedef %s fw_value;\nextern \"C\" __global__ void " FW_CUSTOM_ENTRY "(%s) {\n", type_name,
                   caller.parameters);
    fw_text_printf(&source, "fw_value fw_x[%zu]; %s\n#line 1 \"the call of %s with %s \"\nconst fw_value fw_y = %s(",
                   count, caller.before, function, fw_counted(arena, count, fw_format(arena, "%s operand", type_name)),
                   function);
    for (size_t i = 0; i < count; i++) fw_text_printf(&source, "%s+fw_x[%zu]", i ? ", " : "", i);
    fw_text_printf(&source, ");\n%s }\n", caller.after);
    return fw_compile_cuda(arena, fw_text_string(&source), target, ptx);
}

fw_status fw_within_custom(fw_status status, fw_arena *scratch, const fw_graph *graph, fw_node node) {
    if (!status) return FW_OK;
    fw_code code = fw_status_code(status);
    const char *message = fw_keep_message(scratch, status);
    return FW_FAIL_AT(code, fw_node_at(graph, node)->location, "%s: %s", fw_node_label(scratch, graph, node), message);
}

fw_status fw_blame_inline_assembly(fw_status status, fw_arena *scratch, const fw_graph *graph) {
    if (fw_status_code(status) != FW_INTERNAL) return status;
    FW_EACH_NODE (node, graph) {
        const fw_node_data *data = fw_node_at(graph, node);
        FW_EACH (attr, data->attrs)
            if (attr->kind == FW_ATTR_REGION) status = fw_blame_inline_assembly(status, scratch, attr->as.region);
        if (fw_status_code(status) != FW_INTERNAL) break;
        if (data->op != FW_OP_CUSTOM || !strstr(fw_node_attr(graph, node, "code").as.text, "asm")) continue;
        return fw_within_custom(FW_FAIL(FW_INVALID, "its inline assembly is the likely cause of this: %s",
                                        fw_keep_message(scratch, status)),
                                scratch, graph, node);
    }
    return status;
}
