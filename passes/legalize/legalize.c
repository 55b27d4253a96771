/* Rewrites the nodes that the backend refuses into ones that it takes. A remedy is first tried on a copy of the node,
 * so one that none helps stays as it was written, and is refused in those terms.
 *
 * Run it between two fusion passes. The first shows which nodes are refused even with their neighbours. If any is then
 * rewritten, this opens the fusions that the first made, and the second makes them afresh. */
#include "passes/decompose/decomposition.h"
#include "passes/legalize/remedies.h"
#include "passes/match.h"

#include <string.h>

typedef FW_VEC(fw_node) node_list;

/* The node, after the numbers that it reads, which fusion would copy into it. */
static fw_nodes with_numbers(fw_arena *arena, fw_graph *graph, fw_node node) {
    node_list nodes = {0};
    fw_tensors inputs = fw_node_inputs(graph, node);
    FW_EACH (input, inputs) {
        fw_node maker = fw_tensor_producer(graph, *input);
        bool is_new =
            maker.id && (fw_is_splat(graph, *input, &(fw_scalar){0}) || fw_node_op(graph, maker) == FW_OP_SIZE_VALUE);
        FW_EACH (known, nodes) is_new &= known->id != maker.id;
        if (is_new && fw_element_count(graph, *input) == 1) FW_PUSH(arena, nodes, maker);
    }
    FW_PUSH(arena, nodes, node);
    return (fw_nodes){nodes.items, nodes.count};
}

static fw_tensors read_results(fw_arena *arena, const fw_graph *graph, fw_node node) {
    FW_VEC(fw_tensor) read = {0};
    fw_tensors results = fw_node_results(graph, node);
    FW_EACH (result, results)
        if (fw_is_read(graph, *result)) FW_PUSH(arena, read, *result);
    return (fw_tensors){read.items, read.count};
}

/* NULL if the backend takes it. A failure that is no refusal comes up again when the node is lowered. */
static const char *refusal_of(fw_pass_context *context, fw_graph *graph, fw_node node) {
    fw_tensors outputs = read_results(context->scratch, graph, node);
    if (!outputs.count || !fw_node_inputs(graph, node).count) return NULL;
    fw_status status =
        fw_estimate_fusion(context, graph, with_numbers(context->scratch, graph, node), outputs, &(double){0});
    const char *refusal =
        fw_status_code(status) == FW_UNSUPPORTED ? fw_copy_string(context->scratch, fw_status_message(status)) : NULL;
    fw_status_free(status);
    return refusal;
}

static bool cure(fw_pass_context *context, fw_graph *graph, fw_node node, const fw_remedy *remedy);

static const fw_remedy *find_remedy(fw_pass_context *context, fw_graph *graph, fw_node node, fw_remedy_kind highest) {
    for (const fw_remedy *remedy = fw_remedies; remedy < fw_remedies + fw_remedy_count && remedy->kind <= highest;
         remedy++) {
        fw_graph *trial = fw_graph_extract(context->scratch, graph, with_numbers(context->scratch, graph, node),
                                           read_results(context->scratch, graph, node), NULL);
        if (cure(context, trial, fw_last_node(trial), remedy)) return remedy;
    }
    return NULL;
}

/* Applies the remedy, and others to the nodes that it makes. Returns whether the backend takes them all. */
static bool cure(fw_pass_context *context, fw_graph *graph, fw_node node, const fw_remedy *remedy) {
    uint32_t first_new = (uint32_t)fw_node_id_limit(graph);
    fw_insert_before(graph, node);
    bool applies = remedy->apply(context, graph, node);
    fw_insert_before(graph, (fw_node){0});
    if (!applies || graph->root->error) return false;
    fw_erase(graph, node);
    for (fw_node made = {first_new}; remedy->kind == FW_OP_REMEDY && made.id < fw_node_id_limit(graph); made.id++)
        if (fw_node_op(graph, made) != FW_NO_OP) fw_inherit_channels_last(graph, made);
    /* Readers come first, so that what nothing reads is gone before it is asked about. */
    for (fw_node made = {(uint32_t)fw_node_id_limit(graph) - 1}; made.id >= first_new; made.id--) {
        if (fw_node_op(graph, made) == FW_NO_OP) continue;
        if (!read_results(context->scratch, graph, made).count) {
            fw_erase(graph, made);
        } else if (refusal_of(context, graph, made)) {
            const fw_remedy *next =
                find_remedy(context, graph, made, remedy->kind == FW_OP_REMEDY ? FW_OP_REMEDY : remedy->kind - 1);
            if (!next || !cure(context, graph, made, next)) return false;
        }
    }
    return !graph->root->error;
}

static void forget_fusion_remarks(fw_pass_context *context) {
    size_t kept = 0;
    FW_EACH (remark, context->remarks)
        if (strncmp(remark->pass, "fuse", strlen("fuse")) != 0) context->remarks.items[kept++] = *remark;
    context->remarks.count = kept;
    context->known_remarks = (fw_map){0};
}

static bool open_proposed(fw_pass_context *context, fw_graph *graph, fw_node node) {
    return fw_node_at(graph, node)->is_proposed && fw_replace_by_body(context, graph, node);
}

fw_status fw_pass_legalize(fw_pass_context *context, fw_graph *graph) {
    static const fw_rule open_all = {"open-fusion", FW_OP_FUSION, open_proposed};
    if (!context->estimate) return FW_OK;
    FW_TRY(fw_check_written_fusions(context, graph));
    node_list curable = {0};
    FW_EACH_NODE (node, graph)
        if (refusal_of(context, graph, node) && find_remedy(context, graph, node, FW_OP_REMEDY))
            FW_PUSH(context->scratch, curable, node);
    if (!curable.count) return FW_OK;

    forget_fusion_remarks(context);
    FW_TRY(fw_rewrite(context, graph, &open_all, 1));
    FW_TRY(fw_pass_common_subexpressions(context, graph));
    FW_EACH (node, curable) {
        const char *refusal = fw_node_op(graph, *node) == FW_NO_OP ? NULL : refusal_of(context, graph, *node);
        const fw_remedy *remedy = refusal ? find_remedy(context, graph, *node, FW_OP_REMEDY) : NULL;
        if (!remedy) continue;
        fw_remark(context, graph, *node, "it is %s, because of %s", remedy->what, refusal);
        (void)cure(context, graph, *node, remedy);
    }
    return fw_graph_status(graph);
}
