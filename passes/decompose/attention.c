/* Attention as two products around a softmax, on sequences that are first padded to one length. The softmax is written
 * out, because its weights are rounded before they are normalized, and a row with no weight gives zeros. */
#include "passes/decompose/attention_products.h"

#include <math.h>

/* The sum of the rows of v under those of the weights that dropout keeps. */
static fw_tensor weighed_values(const fw_written_scores *self, fw_tensor weights) {
    fw_decomposition *work = self->space.work;
    fw_graph *graph = work->graph;
    fw_weight_format format = fw_weight_format_of(graph, work->node);
    fw_tensor kept = fw_kept_weights(&self->space);
    if (kept.id) weights = fw_select(graph, kept, weights, fw_real(graph, 0));
    if (format.scale != 1) weights = times(work, weights, fw_real(graph, format.scale));
    fw_tensor sums = fw_sum_over_keys(self, fw_converted(graph, weights, format.type), "v");
    if (format.scale != 1) sums = times(work, sums, fw_real(graph, 1 / format.scale));
    return times(work, sums, fw_dropout_factor(&self->space));
}

static void give(const fw_written_scores *self, const char *result, fw_tensor value, double in_padding) {
    fw_give(self->space.work, result, fw_repacked(&self->space, self->queries, value, in_padding));
}

static fw_tensor reduce_keys(fw_graph *graph, fw_op op, fw_tensor x) {
    return fw_reduced(graph, op, x, 1U << FW_KEY_AXIS, true);
}

static void attend_through_softmax(const fw_written_scores *self, fw_tensor scores) {
    fw_decomposition *work = self->space.work;
    fw_graph *graph = work->graph;
    /* A finite shift leaves a row of -inf with weights of zero rather than NaN. */
    fw_tensor shift = reduce_keys(graph, FW_OP_REDUCE_MAX, scores);
    shift = fw_max(graph, shift, fw_real(graph, -fw_float_format_of(work->working).largest));
    fw_tensor weights = fw_exp(graph, minus(work, scores, shift));
    fw_tensor total = reduce_keys(graph, FW_OP_REDUCE_SUM, weights);
    fw_tensor sums = weighed_values(self, weights);

    fw_tensor sink = fw_converted(graph, operand(work, "sink"), work->working);
    if (sink.id) {
        /* The weights are rounded without regard to the sink, which may be far above every score. */
        fw_tensor peak = fw_max(graph, shift, sink);
        fw_tensor share = fw_exp(graph, minus(work, shift, peak));
        sums = times(work, sums, share);
        total = times(work, total, share);
        total = plus(work, total, fw_exp(graph, minus(work, sink, peak)));
        shift = peak;
    }
    give(self, "lse", plus(work, fw_log(graph, total), shift), -INFINITY);
    fw_tensor means = times(work, sums, fw_reciprocal(graph, total));
    give(self, "o", fw_select(graph, total, means, fw_real(graph, 0)), 0);
}

void fw_decompose_attention(fw_decomposition *work) {
    const fw_written_scores self = fw_write_scores(work);
    fw_tensor scores = fw_broadcasted(work->graph, fw_modified_scores(&self.space, self.biased), self.space.type);
    if (flag_attr(work, "softmax"))
        attend_through_softmax(&self, fw_hidden_as(&self, scores, -INFINITY));
    else
        give(&self, "o", weighed_values(&self, fw_hidden_as(&self, scores, 0)), 0);
}
