/* Fusion by cost. It knows no patterns: it proposes groups, and the backend says whether it can run each as one unit
 * and how long that would take.
 *
 * Views and sources first sink into their readers. Then, heaviest tensor first, a producer is merged with its readers
 * or copied into them, and readers of one tensor are merged, whenever the total time falls. That repeats until nothing
 * changes, since a pair that was refused may fit once either side has grown. Work joins a product's operands only after
 * that has settled: there it is repeated for every tile, so any other place for it is better. */
#include "passes/fuse/fuser.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

/* These bound the work for each tensor. */
enum { MAX_ROUNDS = 12, MAX_READERS = 16, MAX_SIBLINGS_TRIED = 4, MAX_VIEWS = 3 };

/* The time of a group that the backend refuses, so that any merge that it accepts is a gain. */
static const double refused_microseconds = 1e12;

typedef fw_fuser fuser;

typedef struct {
    double microseconds, gain;
    const char *refusal; /* NULL if it is worth doing */
} verdict;

static fw_status estimate(fuser *f, fw_nodes nodes, fw_tensors outputs, double before, verdict *out) {
    *out = (verdict){0};
    fw_status status = fw_estimate_fusion(f->context, f->graph, nodes, outputs, &out->microseconds);
    if (fw_status_code(status) == FW_UNSUPPORTED) {
        *out = (verdict){refused_microseconds, -INFINITY, fw_copy_string(f->scratch, fw_status_message(status))};
        fw_status_free(status);
        return FW_OK;
    }
    out->gain = before - out->microseconds;
    if (f->is_reluctant && out->gain < refused_microseconds / (2 * MAX_READERS)) {
        out->gain = -INFINITY;
        out->refusal = "the policy fuses only what cannot run alone";
    } else if (out->gain <= 0) {
        out->refusal =
            fw_format(f->scratch, "together they would take about %.0f us, and apart %.0f", out->microseconds, before);
    }
    return status;
}

static fw_status judge_merge(fuser *f, fw_groups groups, verdict *out) {
    double before = 0;
    *out = (verdict){.gain = -INFINITY};
    FW_EACH (group, groups) {
        before += (*group)->microseconds;
        if ((*group)->is_closed) out->refusal = "one of them is already a fusion, and is kept as written";
    }
    if (!out->refusal && !fw_can_merge(&f->partition, f->scratch, groups))
        out->refusal = "other work must run between them";
    if (out->refusal) return FW_OK;
    return estimate(f, fw_nodes_of(f->scratch, groups), fw_results_of(&f->partition, f->scratch, groups), before, out);
}

static void merge(fuser *f, fw_groups groups, verdict judged) {
    fw_trace(f->context, f->graph, FW_LAST(groups.items[0]->nodes), "merge");
    fw_merge_groups(&f->partition, f->scratch, groups)->microseconds = judged.microseconds;
    f->changed = true;
}

/* `share` is the part of the producer's time that this copy helps to save. */
static fw_status judge_copy(fuser *f, fw_group *producer, fw_group *consumer, double share, verdict *out) {
    *out = (verdict){.gain = -INFINITY, .refusal = "it cannot be recomputed there"};
    if (producer->is_closed || consumer->is_closed || !fw_can_copy_into(&f->partition, producer, consumer))
        return FW_OK;
    fw_nodes nodes = fw_nodes_of(f->scratch, (fw_groups){(fw_group *[]){producer, consumer}, 2});
    fw_tensors outputs = fw_results_of(&f->partition, f->scratch, (fw_groups){&consumer, 1});
    return estimate(f, nodes, outputs, consumer->microseconds + share * producer->microseconds, out);
}

static void copy(fuser *f, fw_group *producer, fw_group *consumer, verdict judged) {
    fw_trace(f->context, f->graph, FW_LAST(producer->nodes), "copy-into-reader");
    fw_copy_into(&f->partition, f->scratch, producer, consumer);
    consumer->microseconds = judged.microseconds;
    f->changed = true;
}

static bool writes_output(const fuser *f, const fw_group *group) {
    FW_EACH (node, group->nodes) {
        fw_tensors results = fw_node_results(f->graph, *node);
        FW_EACH (result, results)
            if (fw_tensor_is_output(f->graph, *result)) return true;
    }
    return false;
}

/* Whether the node is a slice of whole, aligned rows. Reading it in place costs nothing, though an estimate may count
 * the rest of its operand too. */
static bool only_moves_the_start(const fw_graph *graph, fw_node node) {
    if (fw_node_op(graph, node) != FW_OP_SLICE || fw_node_attr(graph, node, "step").as.integer != 1) return false;
    const fw_tensor_data *whole = fw_tensor_at(graph, fw_node_inputs(graph, node).items[0]);
    fw_dim stride = whole->strides[fw_node_attr(graph, node, "axis").as.integer];
    return fw_dim_is_number(stride) && stride % (8 * FW_DEFAULT_ALIGNMENT / fw_dtype_bits(whole->type.dtype)) == 0;
}

static fw_status sink(fuser *f, fw_group *producer) {
    fw_groups consumers = fw_consumers_of(&f->partition, f->scratch, producer);
    if (!consumers.count || writes_output(f, producer)) return FW_OK;
    FW_EACH (consumer, consumers) {
        verdict judged;
        FW_TRY(judge_copy(f, producer, *consumer, 1.0 / (double)consumers.count, &judged));
        /* A reader that is refused either way may be waiting for a second source to join it. */
        bool is_no_worse = judged.microseconds == refused_microseconds &&
                           (*consumer)->microseconds == refused_microseconds &&
                           !fw_node_inputs(f->graph, producer->nodes.items[0]).count;
        bool is_free = isfinite(judged.gain) && only_moves_the_start(f->graph, producer->nodes.items[0]);
        if (!judged.refusal || is_no_worse || is_free) copy(f, producer, *consumer, judged);
    }
    fw_drop_if_unused(&f->partition, f->scratch, producer);
    return FW_OK;
}

const char **fw_reason_apart(fuser *f, const fw_group *a, const fw_group *b) {
    assert(a && b);
    const size_t key[] = {a->id < b->id ? a->id : b->id, a->id < b->id ? b->id : a->id};
    return (const char **)fw_map_insert(f->context->scratch, &f->refusals, key, sizeof key, sizeof(char *));
}

/* Copies the producer into every consumer, if that gains more than `gain_to_beat`. */
static fw_status try_copying(fuser *f, fw_group *producer, fw_groups consumers, double gain_to_beat, bool *copied) {
    if (writes_output(f, producer)) return FW_OK;
    verdict *judged = FW_NEW(f->scratch, verdict, consumers.count);
    double gain = 0;
    for (size_t i = 0; i < consumers.count && isfinite(gain); i++) {
        FW_TRY(judge_copy(f, producer, consumers.items[i], 1.0 / (double)consumers.count, &judged[i]));
        gain += judged[i].gain;
    }
    *copied = gain > fmax(gain_to_beat, 0);
    for (size_t i = 0; i < consumers.count && *copied; i++) copy(f, producer, consumers.items[i], judged[i]);
    fw_drop_if_unused(&f->partition, f->scratch, producer);
    return FW_OK;
}

static fw_status fuse_edge(fuser *f, fw_group *producer, fw_group *consumer) {
    const char **refusal = fw_reason_apart(f, producer, consumer);
    if (*refusal) return FW_OK;
    fw_groups pair = {(fw_group *[]){producer, consumer}, 2};
    fw_groups consumers = fw_consumers_of(&f->partition, f->scratch, producer);
    bool is_shared = consumers.count > 1 && consumers.count <= MAX_READERS;
    verdict judged;
    if (is_shared) {
        fw_groups all = {0};
        FW_PUSH(f->scratch, all, producer);
        FW_EACH (reader, consumers) FW_PUSH(f->scratch, all, *reader);
        FW_TRY(judge_merge(f, all, &judged));
        if (!judged.refusal) {
            merge(f, all, judged);
            return FW_OK;
        }
    }
    FW_TRY(judge_merge(f, pair, &judged));
    bool copied = false;
    if (is_shared) FW_TRY(try_copying(f, producer, consumers, judged.gain, &copied));
    if (!copied && !judged.refusal) merge(f, pair, judged);
    *refusal = fw_copy_string(f->context->scratch, judged.refusal);
    return FW_OK;
}

/* Users change as groups are copied, so each is looked up afresh. */
static fw_group *reader_at(const fuser *f, fw_tensor tensor, size_t position) {
    fw_nodes users = fw_tensor_users(f->graph, tensor);
    return position < users.count ? fw_group_of(&f->partition, users.items[position]) : NULL;
}

/* Whether the tensor reaches an operand of a product through views alone. */
static bool feeds_product(const fw_graph *graph, fw_tensor tensor, int views) {
    fw_nodes users = fw_tensor_users(graph, tensor);
    for (size_t i = 0; i < users.count && i < MAX_READERS; i++) {
        fw_op op = fw_node_op(graph, users.items[i]);
        if (fw_op_has(op, FW_PRODUCT) || (views && fw_op_has(op, FW_VIEW) &&
                                          feeds_product(graph, fw_node_result(graph, users.items[i], 0), views - 1)))
            return true;
    }
    return false;
}

static fw_status fuse_with_readers(fuser *f, fw_tensor tensor) {
    for (size_t i = 0; i < MAX_READERS && reader_at(f, tensor, i); i++) {
        fw_group *producer = fw_group_of(&f->partition, fw_tensor_producer(f->graph, tensor));
        if (producer && producer != reader_at(f, tensor, i)) FW_TRY(fuse_edge(f, producer, reader_at(f, tensor, i)));
    }
    return FW_OK;
}

static fw_status fuse_siblings(fuser *f, fw_tensor tensor) {
    for (size_t i = 1; reader_at(f, tensor, i); i++) {
        for (size_t back = 1; back <= i && back <= MAX_SIBLINGS_TRIED; back++) {
            fw_groups pair = {(fw_group *[]){reader_at(f, tensor, i - back), reader_at(f, tensor, i)}, 2};
            const char **refusal = fw_reason_apart(f, pair.items[0], pair.items[1]);
            if (pair.items[0] == pair.items[1] || *refusal) continue;
            verdict judged;
            FW_TRY(judge_merge(f, pair, &judged));
            if (!judged.refusal) merge(f, pair, judged);
            *refusal = fw_copy_string(f->context->scratch, judged.refusal);
        }
    }
    return FW_OK;
}

typedef struct {
    fw_tensor tensor;
    double bits;
} weighed_tensor;

static int heaviest_first(const void *a, const void *b) {
    const weighed_tensor *x = a;
    const weighed_tensor *y = b;
    if (x->bits != y->bits) return x->bits > y->bits ? -1 : 1;
    return x->tensor.id < y->tensor.id ? -1 : 1;
}

void fw_renew_scratch(fuser *f) {
    fw_arena_free(f->scratch);
    f->scratch = fw_arena_new(f->context->scratch);
}

static fw_status run_round(fuser *f) {
    FW_VEC(weighed_tensor) tensors = {0};
    for (fw_tensor tensor = {1}; tensor.id < fw_tensor_id_limit(f->graph); tensor.id++) {
        if (!fw_tensor_users(f->graph, tensor).count || fw_tensor_is_literal(f->graph, tensor, NULL)) continue;
        if (!f->makes_prologues && feeds_product(f->graph, tensor, MAX_VIEWS)) {
            f->has_put_off = true;
            continue;
        }
        double elements = (double)fw_dim_most(f->graph, fw_element_count(f->graph, tensor));
        FW_PUSH(f->context->scratch, tensors,
                (weighed_tensor){tensor, elements * fw_dtype_bits(fw_tensor_type(f->graph, tensor))});
    }
    if (tensors.count) qsort(tensors.items, tensors.count, sizeof *tensors.items, heaviest_first);
    FW_EACH (entry, tensors) {
        fw_renew_scratch(f);
        FW_TRY(fuse_with_readers(f, entry->tensor));
    }
    FW_EACH (entry, tensors) {
        fw_renew_scratch(f);
        FW_TRY(fuse_siblings(f, entry->tensor));
    }
    return fw_graph_status(f->graph);
}

static fw_status settle(fuser *f) {
    f->changed = true;
    for (int round = 0; f->changed && round < MAX_ROUNDS; round++) {
        f->changed = false;
        FW_TRY(run_round(f));
    }
    return FW_OK;
}

static bool is_table(const fw_graph *graph, fw_node node) {
    return fw_node_op(graph, node) == FW_OP_CONSTANT && fw_node_attr(graph, node, "values").count != 1;
}

static fw_status start(fuser *f) {
    FW_EACH (entry, f->partition.all) {
        fw_group *group = *entry;
        fw_node node = group->nodes.items[0];
        /* A table of constants is read where it lies in the plan. */
        group->is_closed = fw_node_op(f->graph, node) == FW_OP_FUSION || is_table(f->graph, node);
        if (group->is_closed) continue;
        verdict alone;
        fw_renew_scratch(f);
        FW_TRY(estimate(f, (fw_nodes){&node, 1}, fw_results_of(&f->partition, f->scratch, (fw_groups){entry, 1}), 0,
                        &alone));
        group->microseconds = alone.microseconds;
    }
    for (size_t i = f->partition.all.count; i-- > 0;) {
        fw_group *group = f->partition.all.items[i];
        fw_node node = group->nodes.items[0];
        fw_renew_scratch(f);
        if (fw_op_has(fw_node_op(f->graph, node), FW_VIEW) || !fw_node_inputs(f->graph, node).count)
            FW_TRY(sink(f, group));
    }
    return FW_OK;
}

static void note_unfused(fw_pass_context *context, fw_node producer, fw_node reader, const char *reason) {
    FW_PUSH(context->arena, context->unfused_edges,
            (fw_unfused_edge){producer, reader, fw_copy_string(context->arena, reason), context->pass_number});
}

static void remark_on_refusals(fuser *f, const fw_group *group) {
    FW_EACH (node, group->nodes) {
        fw_tensors inputs = fw_node_inputs(f->graph, *node);
        FW_EACH (input, inputs) {
            fw_node source = fw_tensor_producer(f->graph, *input);
            const fw_group *producer = fw_group_of(&f->partition, source);
            if (producer == group && group->cut)
                note_unfused(f->context, source, *node, "the search timed them, and they were faster apart");
            if (!producer || producer == group || is_table(f->graph, source)) continue;
            const char *refusal = *fw_reason_apart(f, producer, group);
            if (!refusal) refusal = "the search ended before this pair was tried";
            size_t known = f->context->remarks.count;
            fw_remark(f->context, f->graph, *node, "not fused with %s: %s", fw_node_label(f->scratch, f->graph, source),
                      refusal);
            if (f->context->remarks.count > known) FW_LAST(f->context->remarks).is_of_edge = true;
            note_unfused(f->context, source, *node, refusal);
        }
    }
}

fw_status fw_group_by_cost(fuser *f) {
    FW_TRY(fw_pass_dead_code(f->context, f->graph));
    FW_TRY(fw_pass_order_writes(f->context, f->graph));
    f->partition = fw_partition_new(f->context->scratch, f->graph);
    FW_TRY(start(f));
    FW_TRY(settle(f));
    f->makes_prologues = true;
    return f->has_put_off ? settle(f) : FW_OK;
}

/* `holders` gets the fusion by the id of each of the nodes. */
static void propose(fw_graph *graph, const fw_node *nodes, size_t count, fw_node *holders) {
    fw_node fusion = count > 1 ? fw_fuse(graph, (fw_nodes){nodes, count}) : (fw_node){0};
    if (fusion.id) fw_node_at(graph, fusion)->is_proposed = true;
    for (size_t i = 0; i < count; i++) holders[nodes[i].id] = fusion;
}

static void move_to_holders(fw_pass_context *context, size_t first_edge, const fw_node *holders) {
    for (size_t i = first_edge; i < context->unfused_edges.count; i++) {
        fw_unfused_edge *edge = &context->unfused_edges.items[i];
        if (holders[edge->producer.id].id) edge->producer = holders[edge->producer.id];
        if (holders[edge->reader.id].id) edge->reader = holders[edge->reader.id];
    }
}

fw_status fw_fuse_groups(fuser *f) {
    fw_graph *graph = f->graph;
    fw_renew_scratch(f);
    size_t first_edge = f->context->unfused_edges.count;
    fw_node *holders = FW_NEW(f->scratch, fw_node, fw_node_id_limit(graph));
    FW_EACH (group, f->partition.all) remark_on_refusals(f, *group);
    FW_EACH (entry, f->partition.all) {
        const fw_group *group = *entry;
        if (!group->nodes.count) continue;
        propose(graph, group->nodes.items, group->cut, holders);
        propose(graph, group->nodes.items + group->cut, group->nodes.count - group->cut, holders);
    }
    move_to_holders(f->context, first_edge, holders);
    bool is_sorted = fw_sort_nodes(graph);
    FW_TRY(fw_graph_status(graph));
    if (!is_sorted) return FW_FAIL(FW_INTERNAL, "fusion made a cycle");
    /* Copies of one producer may have met again in a body. */
    FW_EACH_NODE (node, graph)
        if (fw_node_op(graph, node) == FW_OP_FUSION)
            FW_TRY(fw_pass_common_subexpressions(f->context, fw_node_attr(graph, node, "body").as.region));
    return FW_OK;
}

static fw_status fuse_by_cost(fuser f) {
    FW_TRY(fw_group_by_cost(&f));
    return fw_fuse_groups(&f);
}

fw_status fw_pass_fuse(fw_pass_context *context, fw_graph *graph) { return fuse_by_cost((fuser){context, graph}); }

fw_status fw_pass_fuse_none(fw_pass_context *context, fw_graph *graph) {
    return fuse_by_cost((fuser){context, graph, .is_reluctant = true});
}
