/* Turns a graph into its forward and backward pass: outputs get inputs for their gradients, and inputs get outputs. */
#include "base/map.h"
#include "ir/mutate.h"
#include "passes/gradient/tape.h"
#include "passes/runner.h"

#include <fusewright/gradient.h>

#include <string.h>

typedef FW_VEC(fw_tensor) tensor_list;

/* Options */

static fw_tensor find_named(const fw_graph *graph, fw_tensors tensors, const char *name) {
    FW_EACH (tensor, tensors)
        if (!strcmp(fw_tensor_name(graph, *tensor), name)) return *tensor;
    return FW_NO_TENSOR;
}

/* The `candidates` that an option names, with `+` between them, or without it all that can have a gradient. */
static fw_status choose(fw_pass_context *context, const fw_graph *graph, const char *option, fw_tensors candidates,
                        const char *role, fw_tensors *out) {
    tensor_list chosen = {0};
    char *rest = fw_copy_string(context->scratch, fw_pass_option(context, option));
    if (!rest)
        FW_EACH (tensor, candidates)
            if (fw_takes_gradient(fw_tensor_type(graph, *tensor))) FW_PUSH(context->scratch, chosen, *tensor);
    while (rest) {
        const char *name = strsep(&rest, "+");
        fw_tensor tensor = find_named(graph, candidates, name);
        if (!tensor.id)
            return FW_FAIL_AT(FW_INVALID, graph->location, "gradient: `%s` names \"%s\", which is no %s of %s", option,
                              name, role, graph->name);
        if (find_named(graph, (fw_tensors){chosen.items, chosen.count}, name).id)
            return FW_FAIL(FW_INVALID, "gradient: `%s` names %s twice", option, name);
        FW_PUSH(context->scratch, chosen, tensor);
    }
    *out = (fw_tensors){chosen.items, chosen.count};
    if (chosen.count) return FW_OK;
    return FW_FAIL_AT(FW_INVALID, graph->location, "gradient: %s has no floating %s", graph->name, role);
}

static fw_status read_keep(fw_pass_context *context, bool *keeps) {
    const char *value = fw_pass_option(context, "keep");
    *keeps = !value || !strcmp(value, "true");
    if (*keeps || !strcmp(value, "false")) return FW_OK;
    return FW_FAIL(FW_INVALID, "gradient: `keep` must be true or false, not \"%s\"", value);
}

/* The interface */

/* Returns whether the name was free. */
static bool claim(fw_arena *scratch, fw_map *names, const char *name) {
    bool *is_taken = fw_map_insert(scratch, names, name, strlen(name), sizeof(bool));
    bool was_free = !*is_taken;
    *is_taken = true;
    return was_free;
}

static const char *gradient_name(fw_arena *scratch, fw_map *names, const char *of) {
    const char *name = fw_format(scratch, "d_%s", of);
    for (int number = 2; !claim(scratch, names, name); number++) name = fw_format(scratch, "d_%s_%d", of, number);
    return name;
}

/* An input may overlap itself, or leave half bytes out, which an output must not. */
static void lay_out_like(fw_graph *graph, fw_tensor gradient, fw_tensor tensor) {
    const fw_tensor_data *model = fw_tensor_at(graph, tensor);
    if (model->kind == FW_TENSOR_SCALAR) return;
    fw_set_alignment(graph, gradient, model->alignment);
    bool is_dense = fw_span(graph->sizes, model) == fw_element_count(graph, tensor);
    if (fw_has_distinct_elements(graph->sizes, model) && (is_dense || fw_dtype_bits(model->type.dtype) >= 8))
        fw_set_strides(graph, gradient, fw_tensor_strides(graph, tensor));
}

fw_status fw_pass_gradient(fw_pass_context *context, fw_graph *graph) {
    fw_arena *scratch = context->scratch;
    fw_tensors sources;
    fw_tensors results;
    bool keeps = true;
    FW_TRY(choose(context, graph, "for", fw_graph_inputs(graph), "input", &sources));
    FW_TRY(choose(context, graph, "of", fw_graph_outputs(graph), "output", &results));
    FW_TRY(read_keep(context, &keeps));
    fw_assign_uids(graph); /* or the new inputs would take those that the outputs were due */
    fw_map names = {0};
    FW_EACH (input, graph->inputs) claim(scratch, &names, fw_tensor_name(graph, *input));
    FW_EACH (output, graph->outputs) claim(scratch, &names, fw_tensor_name(graph, *output));

    fw_tensor *seeds = FW_NEW(scratch, fw_tensor, results.count);
    for (size_t i = 0; i < results.count; i++) {
        const fw_tensor_data *y = fw_tensor_at(graph, results.items[i]);
        graph->next_location = y->location;
        seeds[i] =
            fw_input(graph, gradient_name(scratch, &names, y->name), y->type.dtype, fw_tensor_dims(graph, y->self));
        lay_out_like(graph, seeds[i], y->self);
    }
    const size_t forward_outputs = graph->outputs.count;
    fw_tensors gradients = fw_gradients(graph, results, (fw_tensors){seeds, results.count}, sources);
    for (size_t i = 0; i < gradients.count; i++) {
        fw_output(graph, gradients.items[i], gradient_name(scratch, &names, fw_tensor_name(graph, sources.items[i])));
        lay_out_like(graph, gradients.items[i], sources.items[i]);
    }
    FW_TRY(fw_graph_status(graph));
    fw_assign_uids(graph);
    if (keeps) return FW_OK;
    for (size_t i = forward_outputs; i--;) fw_drop_output(graph, i);
    return fw_pass_dead_code(context, graph);
}
