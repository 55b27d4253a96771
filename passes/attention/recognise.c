/* Recognises attention that is written as two products around a softmax, and decides whether the op may replace it. */
#include "ir/product.h"
#include "passes/attention/written.h"
#include "passes/decompose/decomposition.h"
#include "passes/runner.h"

#include <math.h>

enum {
    LARGEST_HEAD = 256,
    LEAST_LENGTH_PER_FEATURE = 8, /* without a softmax */
};

/* Each check gives NULL, or the reason to leave the graph as it is. */
typedef const char *objection;

static fw_dim key_features(const fw_written_attention *written) {
    return fw_dim_from_end(fw_type_of(written->graph, fw_first_input(written->graph, written->first)), 1);
}

static fw_dim value_features(const fw_written_attention *written) {
    return fw_dim_from_end(fw_type_of(written->graph, written->result), 1);
}

static int64_t head_size(const fw_written_attention *written) {
    int64_t keys = fw_dim_most(written->graph, key_features(written));
    int64_t values = fw_dim_most(written->graph, value_features(written));
    return keys > values ? keys : values;
}

static objection check_kernel(const fw_written_attention *written) {
    if (head_size(written) <= LARGEST_HEAD) return NULL;
    return fw_format(written->arena, "its head size may be above %d", LARGEST_HEAD);
}

/* Structure */

static objection check_products(const fw_written_attention *written) {
    const fw_graph *graph = written->graph;
    if (written->has_other_axis) return "the softmax is not along the keys";
    const fw_node products[] = {written->first, written->second};
    for (size_t i = 0; i < FW_COUNT(products); i++) {
        if (fw_has_scales(graph, products[i])) return "a product has scales";
        if (fw_allows_tf32(graph, products[i])) return "a product asks for TF32";
        const fw_tensor tensors[] = {fw_first_input(graph, products[i]), fw_only_result(graph, products[i])};
        for (size_t j = 0; j < FW_COUNT(tensors); j++) {
            fw_dtype type = fw_tensor_type(graph, tensors[j]);
            if (!fw_is_float(type) || type == FW_F64)
                return fw_format(written->arena, "a product is in %s", fw_dtype_name(type));
            if (fw_dim_least(graph, fw_element_count(written->graph, tensors[j])) < 1) return "an axis may be empty";
        }
    }
    const fw_type *weights = fw_type_of(graph, fw_first_input(graph, written->second));
    const fw_type *sums = fw_type_of(graph, fw_only_result(graph, written->second));
    for (int place = 2; place <= sums->rank; place++)
        if (fw_dim_from_end(weights, place) != fw_dim_from_end(sums, place)) return "the weights are broadcast over v";
    return fw_is_float(fw_tensor_type(graph, written->scores)) ? NULL : "the scores are not floats";
}

static bool is_inside(const fw_written_attention *written, fw_node node) {
    FW_EACH (step, written->steps)
        if (step->node.id == node.id) return true;
    FW_EACH (part, written->softmax)
        if (part->id == node.id) return true;
    return node.id == written->second.id;
}

static objection check_readers(const fw_written_attention *written, fw_node node) {
    const fw_graph *graph = written->graph;
    fw_tensor tensor = fw_only_result(graph, node);
    if (tensor.id == written->result.id) return NULL;
    bool escapes = fw_node_input(graph, written->second, 1).id == tensor.id;
    fw_nodes users = fw_tensor_users(graph, tensor);
    FW_EACH (user, users) escapes |= !is_inside(written, *user);
    if (!escapes && !fw_tensor_is_output(graph, tensor)) return NULL;
    return fw_format(written->arena, "%s is %s", fw_tensor_label(written->arena, graph, tensor),
                     escapes ? "also read elsewhere" : "an output");
}

static objection check_nothing_escapes(const fw_written_attention *written) {
    objection found = check_readers(written, written->first);
    FW_EACH (step, written->steps) found = found ? found : check_readers(written, step->node);
    FW_EACH (part, written->softmax) found = found ? found : check_readers(written, *part);
    return found;
}

/* Above rank 4, the heads are taken to be written as groups and their members. */
static fw_type frame_of(fw_graph *graph, const fw_type *shape) {
    unsigned leading = (1U << (shape->rank - 2)) - 1;
    unsigned batch = leading >> (shape->rank > FW_ATTENTION_RANK ? 2 : 1);
    return (fw_type){FW_F32,
                     FW_ATTENTION_RANK,
                     {fw_count_along(graph, *shape, batch), fw_count_along(graph, *shape, leading & ~batch),
                      fw_dim_from_end(shape, 2), fw_dim_from_end(shape, 1)}};
}

/* The best frame cuts the scores into the most axes, and then has the fewest rows, as those are what masks go by. */
static void consider_frame(fw_written_attention *written, fw_tensor scores, int *best_rank) {
    fw_graph *graph = written->graph;
    const fw_type *shape = fw_type_of(graph, scores);
    if (shape->rank < 2 || shape->rank < *best_rank) return;
    fw_type frame = frame_of(graph, shape);
    if (shape->rank == *best_rank &&
        fw_always_at_least(graph, frame.dims[FW_ROW_AXIS], written->frame.dims[FW_ROW_AXIS]))
        return;
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
        if (fw_dim_most(graph, frame.dims[axis]) > INT32_MAX) return;
    if (!fw_frame_fits(graph, &frame, written->first) || !fw_frame_fits(graph, &frame, written->second)) return;
    written->frame = frame;
    *best_rank = shape->rank;
}

static objection choose_frame(fw_written_attention *written) {
    const fw_graph *graph = written->graph;
    int rank = 0;
    FW_EACH (step, written->steps) consider_frame(written, fw_only_result(graph, step->node), &rank);
    consider_frame(written, fw_only_result(graph, written->first), &rank);
    consider_frame(written, fw_first_input(graph, written->second), &rank);
    return rank ? NULL : "the two products share no batch, heads and rows that fit i32";
}

/* Two products around a pointwise op are also a layer of weights, which all the rows share and which are not long. */
static bool looks_like_attention(const fw_written_attention *written) {
    const fw_graph *graph = written->graph;
    const fw_node products[] = {written->first, written->second};
    for (size_t i = 0; i < FW_COUNT(products); i++)
        if (fw_type_of(graph, fw_node_input(graph, products[i], 1))->rank < 3) return false;
    int64_t long_enough = LEAST_LENGTH_PER_FEATURE * head_size(written);
    return fw_dim_least(graph, written->frame.dims[FW_ROW_AXIS]) >= long_enough &&
           fw_dim_least(graph, written->frame.dims[FW_KEY_AXIS]) >= long_enough;
}

/* Types */

static bool is_rounded_to(const fw_graph *graph, fw_tensor tensor, fw_dtype type) {
    while (fw_tensor_type(graph, tensor) != type) {
        if (!fw_is_used_once(graph, tensor)) return false;
        fw_node user = fw_tensor_users(graph, tensor).items[0];
        fw_op op = fw_node_op(graph, user);
        if (op != FW_OP_CAST && op != FW_OP_RESHAPE && op != FW_OP_TRANSPOSE) return false;
        tensor = fw_only_result(graph, user);
    }
    return true;
}

/* The op rounds its weights to the inputs' type. The graph must be no more precise than that, nor any less. */
static objection check_weights(const fw_written_attention *written, fw_dtype type) {
    const fw_graph *graph = written->graph;
    bool has_rounding = fw_tensor_type(graph, fw_first_input(graph, written->second)) == type;
    FW_EACH (part, written->softmax) {
        fw_tensor tensor = fw_only_result(graph, *part);
        fw_dtype held = fw_tensor_type(graph, tensor);
        if (held == FW_F64 || (held != type && held != FW_F32 && tensor.id != written->result.id))
            return fw_format(written->arena, "the softmax has a step in %s, but q, k and v are %s", fw_dtype_name(held),
                             fw_dtype_name(type));
        has_rounding |= held == type;
    }
    if (has_rounding || (written->has_softmax && is_rounded_to(graph, written->result, type))) return NULL;
    return fw_format(written->arena, "it would round the weights to %s, and neither they nor the result are",
                     fw_dtype_name(type));
}

static bool trace_operands(fw_written_attention *written, fw_dtype type, fw_scales_taken scales) {
    fw_graph *graph = written->graph;
    written->q = fw_trace_operand(graph, fw_node_input(graph, written->first, 0), type, scales);
    written->k = fw_trace_operand(graph, fw_node_input(graph, written->first, 1), type, scales);
    written->v = fw_trace_operand(graph, fw_node_input(graph, written->second, 1), type, FW_NO_SCALES);
    return written->q.source.id && written->k.source.id && written->v.source.id;
}

/* A score's rounding moves its weight in proportion to the score. That is within the tolerance for scores of about 1,
 * which the usual scale gives, but not once a larger scale, a bias or any other step may have made them large. */
static bool may_drop_roundings(const fw_written_attention *written, fw_dtype type) {
    const fw_graph *graph = written->graph;
    const double slack = 1.01; /* for a scale that was itself rounded */
    double scale = written->q.scale * written->k.scale;
    fw_dtype held = fw_tensor_type(graph, fw_only_result(graph, written->first));
    bool is_biased = false;
    if (!written->has_softmax || !fw_holds_exactly(held, type)) return false;
    FW_EACH (step, written->steps) {
        bool changes = step->kind != FW_STEP_MOVE && step->kind != FW_STEP_MASK;
        if (changes && (is_biased || (step->kind != FW_STEP_SCALE && step->kind != FW_STEP_BIAS))) return false;
        if (step->kind == FW_STEP_SCALE) scale *= step->factor;
        is_biased |= step->kind == FW_STEP_BIAS;
        held = fw_tensor_type(graph, fw_only_result(graph, step->node));
        if (!fw_holds_exactly(held, is_biased ? FW_F32 : type)) return false;
    }
    return scale * sqrt((double)fw_dim_most(graph, key_features(written))) <= slack;
}

/* The narrowest type that q, k and v all come from, and that suits the weights. */
static objection choose_type(fw_written_attention *written) {
    static const fw_dtype types[] = {FW_F16, FW_BF16, FW_F32};
    objection found = NULL;
    for (size_t i = 0; i < FW_COUNT(types); i++) {
        if (!trace_operands(written, types[i], FW_ALL_SCALES)) continue;
        written->drops_roundings = may_drop_roundings(written, types[i]);
        if (!written->drops_roundings && !trace_operands(written, types[i], FW_EXACT_SCALES)) continue;
        found = check_weights(written, types[i]);
        if (!found) return NULL;
    }
    return found ? found : "q, k and v are not all f16, all bf16 or all f32";
}

static objection analyse(const fw_pass_context *context, fw_written_attention *written) {
    objection found = check_products(written);
    if (!found && !fw_find_steps(written)) found = "the scores go through too many steps";
    if (!found) found = check_nothing_escapes(written);
    if (!found) found = choose_frame(written);
    if (!found) found = check_kernel(written);
    if (found) return found;
    if (!written->has_softmax && !looks_like_attention(written)) return "it may be a layer of weights";
    fw_find_masks(written);
    found = choose_type(written);
    return found || !fw_pass_is_strict(context) ? found : "strict keeps the rounding of each step";
}

/* Whether the weights are a pointwise function, such as a dropout, of a softmax of a product. */
static bool changes_softmax(const fw_written_attention *written) {
    fw_graph *graph = written->graph;
    fw_node node = fw_tensor_producer(graph, written->scores);
    while (fw_keeps_rows(graph, node)) node = fw_tensor_producer(graph, fw_first_input(graph, node));
    fw_tensors inputs = fw_op_has(fw_node_op(graph, node), FW_POINTWISE) ? fw_node_inputs(graph, node) : FW_NO_TENSORS;
    FW_EACH (input, inputs) {
        fw_node softmax = fw_produced_by(graph, *input, FW_OP_SOFTMAX);
        if (softmax.id && fw_products_behind(written->arena, graph, fw_first_input(graph, softmax)).count) return true;
    }
    return false;
}

static void recognise(fw_pass_context *context, fw_arena *arena, fw_graph *graph, fw_node second) {
    fw_written_attention begun = {arena, graph, .second = second};
    fw_find_softmax(&begun);
    fw_nodes products = fw_products_behind(arena, graph, begun.scores);
    objection first_found = NULL;
    FW_EACH (product, products) {
        fw_written_attention written = begun;
        written.first = *product;
        objection found = analyse(context, &written);
        if (!found) {
            fw_replace_by_attention(&written);
            return;
        }
        if (!first_found) first_found = found;
    }
    if (!begun.has_softmax) first_found = changes_softmax(&begun) ? "the weights change after the softmax" : NULL;
    if (first_found) fw_remark(context, graph, second, "not turned into attention: %s", first_found);
}

fw_status fw_pass_attention(fw_pass_context *context, fw_graph *graph) {
    FW_TRY(fw_pass_dead_code(context, graph));
    FW_EACH_NODE (node, graph) {
        if (fw_node_op(graph, node) != FW_OP_MATMUL) continue;
        fw_arena *arena = fw_arena_new(context->scratch);
        recognise(context, arena, graph, node);
        fw_arena_free(arena);
        FW_TRY(fw_graph_status(graph));
    }
    return fw_pass_dead_code(context, graph);
}
