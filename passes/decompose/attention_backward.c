/* Attention's gradients as five products, on sequences that are first padded to one length. */
#include "passes/decompose/attention_backward.h"

#include "passes/decompose/attention_products.h"

#include <math.h>

enum {
    LARGEST_SMALL_HEAD = 256,
    MANY_TERMS = 64, /* in a sum, so that their roundings average out */
};

bool fw_has_large_heads(const fw_graph *graph, fw_node node) {
    for (const char *const *name = (const char *const[]){"q", "v", NULL}; *name; name++) {
        fw_dim features = fw_type_of(graph, fw_named_operand(graph, node, *name))->dims[FW_FEATURE_AXIS];
        if (fw_size_least(graph->sizes, features) > LARGEST_SMALL_HEAD) return true;
    }
    return false;
}

fw_tensor fw_row_deltas(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_tensor o = operand(work, "o");
    if (!o.id) return operand(work, "delta");
    /* A row that sees no key has zeros in o, which must hide what it has in do. */
    o = fw_converted(graph, o, work->working);
    fw_tensor terms = times(work, o, operand(work, "do"));
    terms = fw_select(graph, o, terms, fw_real(graph, 0));
    return minus(work, fw_reduced(graph, FW_OP_REDUCE_SUM, terms, 1U << FW_FEATURE_AXIS, true), operand(work, "dlse"));
}

/* Along the axes that an operand broadcasts on. */
static fw_tensor summed_for(fw_decomposition *work, fw_tensor x, const char *name) {
    const fw_type whole = type_of(work, x);
    const fw_type own = type_of(work, operand(work, name));
    unsigned axes = 0;
    for (int axis = 0; axis < whole.rank; axis++) {
        int own_axis = axis + own.rank - whole.rank;
        if ((own_axis < 0 ? 1 : own.dims[own_axis]) != whole.dims[axis]) axes |= 1U << axis;
    }
    return fw_reshaped(work->graph, axes ? fw_reduced(work->graph, FW_OP_REDUCE_SUM, x, axes, true) : x, own);
}

static fw_tensor unpacked_statistic(const fw_score_space *space, fw_sequences queries, fw_tensor x) {
    return fw_converted(space->work->graph, fw_unpacked(space, queries, x), space->work->working);
}

static fw_tensor has_weights(fw_graph *graph, fw_tensor lse) { return fw_ne(graph, lse, fw_real(graph, -INFINITY)); }

fw_tensor fw_sink_gradient(const fw_score_space *space, fw_tensor delta) {
    fw_decomposition *work = space->work;
    fw_graph *graph = work->graph;
    const fw_sequences queries = fw_query_sequences(space);
    fw_tensor lse = unpacked_statistic(space, queries, operand(work, "lse"));
    fw_tensor share = fw_exp(graph, minus(work, fw_converted(graph, operand(work, "sink"), work->working), lse));
    fw_tensor terms = fw_neg(graph, times(work, share, unpacked_statistic(space, queries, delta)));
    fw_tensor counts = has_weights(graph, lse);
    if (queries.rows.id) counts = fw_logical_and(graph, counts, fw_ge(graph, queries.rows, fw_integer(graph, 0)));
    return summed_for(work, fw_select(graph, counts, terms, fw_real(graph, 0)), "sink");
}

/* p, with zeros for hidden pairs. */
static fw_tensor weights_of(const fw_written_scores *self) {
    fw_decomposition *work = self->space.work;
    fw_graph *graph = work->graph;
    fw_tensor weights = fw_broadcasted(graph, fw_modified_scores(&self->space, self->biased), self->space.type);
    if (flag_attr(work, "softmax")) {
        fw_tensor lse = unpacked_statistic(&self->space, self->queries, operand(work, "lse"));
        weights = fw_exp(graph, minus(work, weights, lse));
        weights = fw_select(graph, has_weights(graph, lse), weights, fw_real(graph, 0));
    }
    return fw_hidden_as(self, weights, 0);
}

/* Whether ds may take the rounded p that dv needs anyway, so that no wider one reaches memory. */
static bool reuses_rounded_weights(const fw_written_scores *self) {
    const fw_decomposition *work = self->space.work;
    const fw_graph *graph = work->graph;
    for (int axis = FW_ROW_AXIS; axis <= FW_KEY_AXIS; axis++)
        if (fw_size_least(graph->sizes, self->space.type.dims[axis]) < MANY_TERMS) return false;
    return !work->is_strict && fw_has_large_heads(graph, work->node) && !self->may_leave_rows_blind &&
           !self->queries.rows.id && !fw_is_read(graph, fw_gradient_for(graph, work->node, "bias"));
}

static fw_tensor only_kept(fw_graph *graph, fw_tensor kept, fw_tensor x) {
    return kept.id ? fw_select(graph, kept, x, fw_real(graph, 0)) : x;
}

static void give_for_memory(const fw_written_scores *self, const char *result, fw_tensor sums, fw_tensor factor) {
    fw_decomposition *work = self->space.work;
    fw_tensor gradient = fw_repacked(&self->space, self->keys, times(work, sums, factor), 0);
    fw_give(work, result, fw_summed_into_pages(&self->space, result + 1, gradient));
}

static void pass_products(fw_written_scores self, fw_tensor ds, fw_dtype type) {
    fw_decomposition *work = self.space.work;
    fw_graph *graph = work->graph;
    fw_tensor dx = fw_broadcasted(graph, fw_biased_gradients(&self.space, ds, self.biased), self.space.type);
    fw_arena *scratch = fw_arena_new(graph->arena);
    /* A hidden pair's x reaches the results only through a region that mixes scores. */
    if (fw_mixes_scores(scratch, graph, work->node))
        self.may_leave_keys_unseen = self.may_leave_rows_blind = false;
    else if (dx.id != ds.id)
        dx = fw_hidden_as(&self, dx, 0);
    fw_arena_free(scratch);
    if (operand(work, "bias").id) fw_give(work, "dbias", summed_for(work, dx, "bias"));
    dx = fw_converted(graph, dx, type);
    fw_tensor scale = fw_score_scale(&self.space);
    give_for_memory(&self, "dk", fw_sum_over_rows(&self, dx, "q", "k"), scale);
    fw_tensor dq = times(work, fw_sum_over_keys(&self, dx, "k"), scale);
    fw_give(work, "dq", fw_repacked(&self.space, self.queries, dq, 0));
}

void fw_decompose_attention_backward(fw_decomposition *work) {
    fw_graph *graph = work->graph;
    fw_dtype type = fw_weight_format_of(graph, work->node).type;
    fw_tensor delta = fw_row_deltas(work);
    const fw_written_scores self = fw_write_scores(work);
    if (operand(work, "sink").id)
        fw_give(work, operand(work, "bias").id ? "dsink" : "dbias", fw_sink_gradient(&self.space, delta));

    fw_tensor weights = weights_of(&self);
    fw_tensor rounded = fw_converted(graph, weights, type);
    fw_tensor kept = fw_kept_weights(&self.space);
    fw_tensor factor = fw_dropout_factor(&self.space);
    give_for_memory(&self, "dv", fw_sum_over_rows(&self, only_kept(graph, kept, rounded), "do", "v"), factor);

    fw_tensor ds = only_kept(graph, kept, times(work, fw_sum_over_features(&self, "do", "v"), factor));
    if (delta.id) {
        ds = minus(work, ds, unpacked_statistic(&self.space, self.queries, delta));
        ds = times(work, ds, reuses_rounded_weights(&self) ? rounded : weights);
    }
    pass_products(self, fw_hidden_as(&self, ds, 0), type);
}
