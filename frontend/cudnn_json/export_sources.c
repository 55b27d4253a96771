/* The ops that read no tensor's elements: constants, iota and random numbers. */
#include "frontend/cudnn_json/export_ops.h"
#include "ir/composite.h"
#include "passes/match.h"

static void give_constant(fw_exporter *self, fw_node node, fw_dtype from, fw_scalar value) {
    fw_tensor result = fw_node_result(self->graph, node, 0);
    fw_dtype type = fw_tensor_type(self->graph, result);
    fw_export_set(self, result, (fw_exported){.held = {type}, .constant = fw_moved_value(value, from, type)});
}

const char *fw_export_constant(fw_exporter *self, fw_node node) {
    fw_attr values = fw_node_attr(self->graph, node, "values");
    fw_scalar first = fw_load_element(values.data_type, values.as.data, 0);
    for (int64_t i = 1; i < (int64_t)values.count; i++)
        if (fw_load_element(values.data_type, values.as.data, i).integer != first.integer)
            return "the format holds single numbers, and no tables; make it an input";
    give_constant(self, node, values.data_type, first);
    return NULL;
}

const char *fw_export_size_value(fw_exporter *self, fw_node node) {
    give_constant(self, node, FW_I64, (fw_scalar){.integer = fw_node_attr(self->graph, node, "size").as.integer});
    return NULL;
}

/* GEN_INDEX takes its dims from an input, whose values do not matter. */
const char *fw_export_iota(fw_exporter *self, fw_node node) {
    fw_draft *draft = self->draft;
    fw_tensor result = fw_node_result(self->graph, node, 0);
    fw_type held = *fw_type_of(self->graph, result);
    int axis = (int)fw_node_attr(self->graph, node, "axis").as.integer;
    bool fits = fw_is_integer(held.dtype) && held.dims[axis] - 1 <= fw_highest(held.dtype).integer;
    const char *obstacle = fits ? NULL : fw_conversion_obstacle(self, FW_I64, held.dtype);
    if (obstacle) return obstacle;

    int rank = fw_export_rank(self, node);
    fw_draft_tensor *model = fw_draft_find_shape(draft, fw_at_rank(held, rank));
    if (!model) {
        held = fw_with_unit_axes(held, ~(1U << axis));
        model = fw_draft_find_shape(draft, fw_at_rank(held, rank));
    }
    if (!model) model = fw_draft_repeated(draft, fw_draft_number(draft, FW_F32, 0, rank), fw_at_rank(held, rank));
    fw_draft_tensor *index = fw_draft_index(draft, model, axis + rank - held.rank);
    fw_export_set(self, result, (fw_exported){fw_draft_converted(draft, index, held.dtype), held});
    return NULL;
}

const char *fw_export_random(fw_exporter *self, fw_node node) {
    const fw_graph *graph = self->graph;
    fw_op op = fw_node_op(graph, node);
    fw_tensor result = fw_node_result(graph, node, 0);
    fw_type type = fw_at_rank(*fw_type_of(graph, result), fw_export_rank(self, node));
    bool is_bernoulli = op == FW_OP_RANDOM_BERNOULLI;
    double probability = 0;
    if (is_bernoulli && !fw_exported_number(self, fw_named_operand(graph, node, "probability"), &probability))
        return "the format holds the probability only as a constant";
    if (is_bernoulli && !(probability >= 0 && probability <= 1)) return "the probability is outside 0..1";
    if (op == FW_OP_RANDOM_UNIFORM && !fw_holds_exactly(type.dtype, FW_F32))
        return "cuDNN may round a uniform number that is narrower than f32 up to 1";
    const char *obstacle =
        is_bernoulli ? fw_conversion_obstacle(self, FW_BOOL, type.dtype) : fw_rounding_obstacle(self, node);
    if (obstacle) return obstacle;

    fw_draft_node *rng = fw_draft_begin(self->draft, "RNG", FW_NO_TYPE);
    rng->states_layout = true;
    fw_json_put_text(rng->keys, "distribution",
                     is_bernoulli                 ? "BERNOULLI"
                     : op == FW_OP_RANDOM_UNIFORM ? "UNIFORM"
                                                  : "NORMAL");
    fw_draft_put_null(rng->keys, "seed");
    fw_draft_put_null(rng->keys, "bernoulli_probability");
    if (is_bernoulli) fw_json_put_real(rng->keys, "bernoulli_probability", (float)probability);
    for (size_t i = 0; i < 2; i++)
        fw_draft_input(self->draft, rng, i ? "Offset" : "Seed",
                       fw_export_scalar(self, fw_node_input(graph, node, i), type.rank, FW_I64));
    if (!fw_is_float(type.dtype)) type.dtype = FW_BOOL;
    fw_export_give(self, result, fw_draft_output(self->draft, rng, "Y", type, NULL));
    return NULL;
}
