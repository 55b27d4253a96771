#include "lower/verify/shared.h"

#include "base/map.h"
#include "ir/mutate.h"

#include <fusewright/compile.h>
#include <fusewright/pass.h>
#include <string.h>

static fw_map names_of(fw_arena *arena, const fw_graph *graph, fw_tensors tensors) {
    fw_map names = {0};
    FW_EACH (tensor, tensors) {
        const char *name = fw_tensor_name(graph, *tensor);
        fw_map_insert(arena, &names, name, strlen(name), 1);
    }
    return names;
}

static bool is_among(const fw_map *names, const fw_tensor_data *tensor) {
    return fw_map_find(names, tensor->name, strlen(tensor->name));
}

fw_status fw_keep_shared_outputs(fw_arena *arena, const fw_graph *graph, const fw_graph *other, const fw_graph **out) {
    const fw_map outputs = names_of(arena, other, fw_graph_outputs(other));
    const fw_map inputs = names_of(arena, other, fw_graph_inputs(other));
    fw_graph *copy = NULL;
    FW_TRY(fw_graph_clone(arena, graph, (fw_size_values){0}, &copy));
    *out = copy;
    for (size_t i = copy->outputs.count; i--;)
        if (!is_among(&outputs, fw_tensor_at(copy, copy->outputs.items[i]))) fw_drop_output(copy, i);
    if (!copy->outputs.count) return FW_OK;
    FW_TRY(fw_run_passes(copy, &(fw_compile_options){sizeof(fw_compile_options), "reference", .passes = "dce"}));
    size_t kept = 0;
    FW_EACH (input, copy->inputs) {
        fw_tensor_data *data = fw_tensor_at(copy, *input);
        if (is_among(&inputs, data) || data->users.count)
            copy->inputs.items[kept++] = *input;
        else
            copy->tensors.items[input->id] = NULL;
    }
    copy->inputs.count = kept;
    return FW_OK;
}
