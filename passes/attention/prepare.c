#include "passes/attention/prepare.h"

#include "base/integer.h"
#include "ir/mutate.h"
#include "passes/decompose/attention_backward.h"
#include "passes/decompose/attention_sequences.h"

#include <math.h>

enum { DQ, DK, DV, DBIAS };
enum { MOST_CHUNKS = 8, DEFAULT_WORKSPACE = 1 << 30 };

static size_t position_of(const fw_decomposition *work, const char *name) {
    return (size_t)fw_find_port(fw_op_info_of(fw_node_op(work->graph, work->node))->operands, name);
}

bool fw_map_blocks(fw_pass_context *context, fw_graph *graph, fw_node node) {
    if (!context->estimate || !fw_is_attention(fw_node_op(graph, node))) return false;
    fw_decomposition work = {graph, node, FW_F32};
    if (!operand(&work, "blocks").id) return false;
    const fw_score_space space = fw_score_space_of(&work);
    fw_set_input(graph, node, position_of(&work, "visible"), fw_visible_blocks(&space));
    fw_change_input(graph, fw_node_at(graph, node), position_of(&work, "blocks"), FW_NO_TENSOR);
    return true;
}

/* The form of a backward node */

bool fw_prepare_gradients(fw_pass_context *context, fw_graph *graph, fw_node node) {
    static const char *const dropped[] = {"o", "dlse", "sink", "pages", "v_pages"};
    fw_decomposition work = {graph, node, fw_working_type(graph, node)};
    size_t result_count = DBIAS + fw_is_read(graph, fw_gradient_for(graph, node, "bias"));
    bool is_prepared = fw_node_results(graph, node).count == result_count;
    for (size_t i = 0; i < FW_COUNT(dropped); i++) is_prepared &= !operand(&work, dropped[i]).id;
    if (!context->estimate || is_prepared) return false;

    const fw_score_space space = fw_score_space_of(&work);
    fw_tensor *operands = fw_copy_operands(context->scratch, graph, node);
    for (size_t i = 0; i < FW_COUNT(dropped); i++) operands[position_of(&work, dropped[i])] = FW_NO_TENSOR;
    fw_tensor delta = operands[position_of(&work, "delta")] = fw_row_deltas(&work);
    operands[position_of(&work, "k")] = fw_joined_pages(&space, "k");
    operands[position_of(&work, "v")] = fw_joined_pages(&space, "v");
    fw_node prepared = fw_repeat_node(graph, node, operands, result_count);
    if (!prepared.id) return true;
    for (size_t i = 0; i < result_count; i++) {
        fw_tensor gradient = fw_node_result(graph, prepared, i);
        if ((i == DK || i == DV) && operand(&work, "pages").id)
            gradient = fw_summed_into_pages(&space, i == DK ? "k" : "v", working(&work, gradient));
        fw_replace_if_read(graph, fw_node_result(graph, node, i), gradient);
    }
    fw_tensor dsink = fw_gradient_for(graph, node, "sink");
    if (dsink.id) fw_replace_if_read(graph, dsink, fw_sink_gradient(&space, delta));
    return true;
}

/* Large heads */

/* Whether every row and key counts, and only p and dx need reach memory. */
static bool suits_five_products(const fw_graph *graph, fw_node node) {
    static const char *const features[] = {"bias",       "visible",   "intervals",  "q_lengths",
                                           "kv_lengths", "q_offsets", "kv_offsets", "dropout"};
    for (size_t i = 0; i < FW_COUNT(features); i++)
        if (fw_named_operand(graph, node, features[i]).id) return false;
    for (size_t i = DQ; i <= DV; i++) {
        const fw_type *type = fw_type_of(graph, fw_node_inputs(graph, node).items[i]);
        for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
            if (!fw_dim_is_number(type->dims[axis]) || !type->dims[axis] || fw_dtype_bits(type->dtype) != 16)
                return false;
    }
    const fw_band band = fw_band_of(graph, node);
    const fw_type scores = fw_scores_type(graph, node);
    fw_dim more_keys = scores.dims[FW_KEY_AXIS] - scores.dims[FW_ROW_AXIS];
    if (band.limits_before || (band.limits_after && (band.ends_together ? more_keys < 0 : more_keys > 0))) return false;
    return fw_has_large_heads(graph, node) && fw_node_attr(graph, node, "score").kind != FW_ATTR_REGION &&
           fw_node_attr(graph, node, "mask").kind != FW_ATTR_REGION;
}

/* The batch is cut into `counts[0]` runs, and the groups of heads that share nothing into `counts[1]`. */
typedef struct {
    int64_t units[FW_ROW_AXIS], counts[FW_ROW_AXIS];
} cut;

static int64_t chunk_count(cut chosen) { return chosen.counts[FW_BATCH_AXIS] * chosen.counts[FW_HEAD_AXIS]; }

/* Of dq, dk and dv, whose chunks wait in the workspace until they are joined. */
static double gradient_bytes(const fw_graph *graph, fw_node node) {
    double bytes = 0;
    for (size_t i = DQ; i <= DV; i++) {
        const fw_type *type = fw_type_of(graph, fw_node_result(graph, node, i));
        double own = fw_dtype_bits(type->dtype) / 8.0;
        for (int axis = 0; axis < type->rank; axis++) own *= (double)type->dims[axis];
        bytes += own;
    }
    return bytes;
}

/* Of the cuts whose p and dx fit the limit, the first whose whole workspace does, or else the one with the least. It
 * has no chunks if there is no such cut, or the node is better off whole. */
static cut choose_cut(const fw_pass_context *context, const fw_graph *graph, fw_node node) {
    cut best = {0};
    if (!context->estimate || context->is_strict) return best; /* strictly, ds needs p in f32 */
    if (fw_node_op(graph, node) != FW_OP_ATTENTION_BACKWARD || !suits_five_products(graph, node)) return best;
    const fw_type scores = fw_scores_type(graph, node);
    const fw_tensor *inputs = fw_node_inputs(graph, node).items;
    int64_t batch = scores.dims[FW_BATCH_AXIS];
    int64_t groups =
        fw_gcd(fw_type_of(graph, inputs[DK])->dims[FW_HEAD_AXIS], fw_type_of(graph, inputs[DV])->dims[FW_HEAD_AXIS]);
    int64_t heads = scores.dims[FW_HEAD_AXIS] / groups;
    double group_bytes = 2 * 2 * (double)heads * (double)scores.dims[FW_ROW_AXIS] * (double)scores.dims[FW_KEY_AXIS];
    double most_bytes = context->attention_workspace ? (double)context->attention_workspace : DEFAULT_WORKSPACE;
    double least = INFINITY;
    for (int64_t count = 1; count <= MOST_CHUNKS; count++)
        for (int64_t runs = fw_lesser(count, batch); runs; runs--) {
            if (count % runs || count / runs > groups) continue;
            double bytes = group_bytes * (double)fw_divide_up(batch, runs) * (double)fw_divide_up(groups, count / runs);
            double total = bytes + (count > 1 ? gradient_bytes(graph, node) : 0);
            if (bytes > most_bytes || total >= least) continue;
            least = total;
            best = (cut){{batch, groups}, {runs, count / runs}};
            if (total <= most_bytes) return best;
        }
    return best;
}

static fw_tensor chunk_of(fw_graph *graph, fw_tensor x, cut chosen, int axis, int64_t number) {
    if (!x.id) return x;
    int64_t units = chosen.units[axis];
    int64_t each = fw_type_of(graph, x)->dims[axis] / units;
    int64_t count = chosen.counts[axis];
    return fw_sliced(graph, x, axis, units * number / count * each, units * (number + 1) / count * each);
}

typedef struct {
    fw_tensor of[DV + 1];
} gradients;

/* The gradients for `operands`, which are already cut along the axes before `axis`. */
static gradients cut_along(fw_arena *arena, const fw_decomposition *work, cut chosen, int axis,
                           const fw_tensor *operands) {
    static const char *const names[] = {"q", "k", "v", "do", "lse", "delta"};
    fw_graph *graph = work->graph;
    gradients joined = {0};
    if (axis == FW_ROW_AXIS) {
        fw_node chunk = fw_repeat_node(graph, work->node, operands, FW_COUNT(joined.of));
        for (size_t i = DQ; i <= DV && chunk.id; i++) joined.of[i] = fw_node_result(graph, chunk, i);
        return joined;
    }
    size_t count = (size_t)chosen.counts[axis];
    fw_tensor parts[DV + 1][MOST_CHUNKS];
    for (size_t number = 0; number < count; number++) {
        fw_tensor *own = fw_copy_operands(arena, work->graph, work->node);
        for (size_t i = 0; i < FW_COUNT(names); i++) {
            size_t position = position_of(work, names[i]);
            own[position] = chunk_of(graph, operands[position], chosen, axis, (int64_t)number);
        }
        const gradients chunk = cut_along(arena, work, chosen, axis + 1, own);
        for (size_t i = DQ; i <= DV; i++) parts[i][number] = chunk.of[i];
    }
    for (size_t i = DQ; i <= DV; i++)
        joined.of[i] = count == 1 ? parts[i][0]
                                  : fw_apply(graph, FW_OP_CONCAT, (fw_tensors){parts[i], count},
                                             FW_ATTRS(fw_int_attr("axis", axis)));
    return joined;
}

bool fw_cut_gradients(fw_pass_context *context, fw_graph *graph, fw_node node) {
    const cut chosen = choose_cut(context, graph, node);
    if (chunk_count(chosen) < 2) return false;
    const fw_decomposition work = {graph, node};
    const gradients joined =
        cut_along(context->scratch, &work, chosen, FW_BATCH_AXIS, fw_copy_operands(context->scratch, graph, node));
    for (size_t i = DQ; i <= DV; i++) fw_replace_if_read(graph, fw_node_result(graph, node, i), joined.of[i]);
    return true;
}

/* Staying whole */

/* Results in place are no obstacle, since a later pass can write them through a copy. A failure that is no refusal
 * comes up again when the node is lowered. */
static bool has_kernel_of_its_own(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_tensors results = fw_node_results(graph, node);
    fw_tensor overwritten[FW_MAX_COMPOSITE_RESULTS];
    for (size_t i = 0; i < results.count; i++) {
        overwritten[i] = fw_tensor_overwrites(graph, results.items[i]);
        fw_tensor_at(graph, results.items[i])->overwrites = FW_NO_TENSOR;
    }
    fw_status status = fw_estimate_fusion(context, graph, (fw_nodes){&node, 1}, results, &(double){0});
    for (size_t i = 0; i < results.count; i++) fw_tensor_at(graph, results.items[i])->overwrites = overwritten[i];
    bool is_refused = fw_status_code(status) == FW_UNSUPPORTED;
    if (is_refused) fw_remark(context, graph, node, "holds its scores in memory: %s", fw_status_message(status));
    fw_status_free(status);
    return !is_refused;
}

bool fw_stays_whole(fw_pass_context *context, fw_graph *graph, fw_node node) {
    if (!context->estimate) return false;
    if (!chunk_count(choose_cut(context, graph, node))) return has_kernel_of_its_own(context, graph, node);
    fw_remark(context, graph, node, "holds its weights in memory: with heads this large, five products are faster");
    return false;
}
