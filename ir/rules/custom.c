#include "ir/custom.h"
#include "ir/infer.h"

#include <string.h>

#define SEPARATORS ", "

/* Of a name in C++, which may have namespaces in front. */
static size_t name_length(const char *text) {
    bool begins_well = *text < '0' || *text > '9';
    return begins_well ? strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_:") : 0;
}

/* Where the name at that position begins, or else where the names end. */
static const char *find_name(const char *list, size_t position) {
    for (list += strspn(list, SEPARATORS); position-- && name_length(list); list += strspn(list, SEPARATORS))
        list += name_length(list);
    return list;
}

const char *fw_custom_gradient(fw_arena *arena, const fw_graph *graph, fw_node node, size_t position) {
    const char *list = fw_node_attr(graph, node, "gradients").as.text;
    const char *start = list ? find_name(list, position) : "";
    const char *name = fw_copy_chars(arena, start, name_length(start));
    return *name && strcmp(name, "_") != 0 ? name : NULL;
}

fw_status fw_infer_custom(fw_inference *inference) {
    size_t count = inference->node->operand_count;
    const char *function = fw_inferred_attr(inference, "function")->as.text;
    const char *gradients = fw_inferred_attr(inference, "gradients")->as.text;
    if (count < 1 || count > FW_MAX_CUSTOM_OPERANDS)
        return FW_REJECT("it takes 1 to %d operands, not %zu", FW_MAX_CUSTOM_OPERANDS, count);
    if (!*function || function[name_length(function)]) return FW_REJECT("`function` must be the name of a function");
    if (strlen(fw_inferred_attr(inference, "code")->as.text) > FW_MAX_CUSTOM_CODE_BYTES)
        return FW_REJECT("its code is longer than the limit of %d bytes", FW_MAX_CUSTOM_CODE_BYTES);
    if (gradients && (!name_length(find_name(gradients, count - 1)) || *find_name(gradients, count)))
        return FW_REJECT("`gradients` must name a function, or _, for each of its %zu operands", count);
    if (gradients && count == FW_MAX_CUSTOM_OPERANDS)
        return FW_REJECT("with `gradients` it takes at most %d operands", FW_MAX_CUSTOM_OPERANDS - 1);
    return fw_infer_arithmetic(inference);
}
