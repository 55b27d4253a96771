/* Attention's gradients, as five products. */
#include "lower/cudnn/arithmetic.h"
#include "lower/cudnn/scores.h"

enum { MOST_FEATURES = 256, KEY_TILE = 128 };

typedef fw_cudnn_value value;

typedef struct {
    fw_cudnn_attention shared;
    const fw_cudnn_fusion *fusion;
    value q, k, gradient; /* k is transposed, and `gradient` is that for o */
    value kept;           /* by dropout */
} backward;

static fw_tensor named(const backward *self, const char *name) { return fw_cudnn_named(self->fusion, name); }

static value read_queries(backward *self, const char *name, fw_dtype type) {
    value rows = fw_cudnn_rows(&self->shared.queries, named(self, name), FW_CUDNN_BY_ROWS);
    fw_cudnn_expect(self->fusion, rows.type == type, "cuDNN needs `%s`, as %s", name, fw_dtype_name(type));
    return rows;
}

static fw_status check_operands(const fw_cudnn_fusion *fusion) {
    static const char *const missing[] = {"pages", "dlse", "delta"};
    for (size_t i = 0; i < FW_COUNT(missing); i++)
        fw_cudnn_expect(fusion, !fw_cudnn_named(fusion, missing[i]).id, "cuDNN's gradients take no `%s`", missing[i]);
    fw_cudnn_expect(fusion, !fw_cudnn_view_of(fusion, fw_gradient_for(fusion->body, fusion->anchor, "sink")),
                    "cuDNN is not trusted with a sink's gradient");
    if (fw_dim_most(fusion->body, fw_type_of(fusion->body, fw_cudnn_named(fusion, "q"))->dims[FW_FEATURE_AXIS]) >
        MOST_FEATURES)
        FW_TRY(fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_WIDE_ATTENTION_BACKWARD));
    const fw_target *target = fusion->lowering->job->target;
    int generation = target->architecture / 10;
    fw_cudnn_expect(fusion, !fw_cudnn_named(fusion, "q_offsets").id || generation == 9 || generation == 10,
                    "cuDNN takes no packed `lse` on %s", target->name);
    return fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_NEGATIVE_SCORES_BACKWARD);
}

/* The engine passes it through memory, times the share that dropout keeps. */
static value write_delta(backward *self) {
    const fw_cudnn_attention *shared = &self->shared;
    value products = FW_CUDNN_APPLY(shared, MUL, self->gradient, read_queries(self, "o", shared->type));
    value sums = fw_cudnn_reduce(shared->graph, FW_CUDNN(REDUCE_TENSOR, ADD), products,
                                 fw_cudnn_virtual(shared->graph, FW_F32, shared->row_dims));
    fw_cudnn_operation scaled = FW_CUDNN_OPERATION(MUL, sums, fw_cudnn_literal(shared->graph, shared->kept));
    return fw_cudnn_pointwise(shared->graph, scaled, FW_F32,
                              fw_cudnn_spare(self->fusion, FW_F32, shared->row_dims, "delta"));
}

static value dropped(const backward *self, value x) {
    return self->kept.id ? FW_CUDNN_APPLY(&self->shared, MUL, x, self->kept) : x;
}

static value made_up_for_dropout(const backward *self, value x) {
    return self->kept.id
               ? FW_CUDNN_APPLY(&self->shared, MUL, x, fw_cudnn_literal(self->shared.graph, 1 / self->shared.kept))
               : x;
}

/* Where the gradient for "q", "k" or "v" goes. cuDNN writes all three, and nothing in their padding. */
static value place_gradient(backward *self, fw_cudnn_sequences *sequences, const char *name, const char *of) {
    const fw_cudnn_fusion *fusion = self->fusion;
    fw_tensor result = named(self, name);
    fw_cudnn_expect(fusion, fw_tensor_type(fusion->body, result) == self->shared.type,
                    "cuDNN gives `%s` only in the type of %s", name, of);
    if (!fw_cudnn_view_of(fusion, result)) {
        const fw_dim *own = fw_type_of(fusion->body, result)->dims;
        const fw_dim dims[] = {self->shared.row_dims[FW_BATCH_AXIS], own[FW_HEAD_AXIS], sequences->longest,
                               own[FW_FEATURE_AXIS]};
        return fw_cudnn_spare(fusion, self->shared.type, dims, name);
    }
    if (sequences->lengths.id || sequences->is_trimmed) fw_cudnn_fill(fusion, result, 0);
    return fw_cudnn_rows(sequences, result, FW_CUDNN_BY_ROWS);
}

/* dk or dv: the transposed scores times rows of the queries' side, summed over the heads that share the keys. */
static void write_key_gradient(backward *self, value scores, value rows, const char *name, const char *of) {
    fw_cudnn_attention *shared = &self->shared;
    fw_cudnn_graph *graph = shared->graph;
    fw_cudnn_matmul product = {fw_cudnn_turned(graph, scores, shared->type), rows, FW_F32, shared->keys.lengths,
                               .depth = shared->queries.lengths};
    value result = place_gradient(self, &shared->keys, name, of);
    if (result.dims[FW_HEAD_AXIS] == graph->dims[FW_HEAD_AXIS]) {
        fw_cudnn_multiply(graph, product, result);
        return;
    }
    const fw_dim dims[] = {graph->dims[FW_BATCH_AXIS], graph->dims[FW_HEAD_AXIS], graph->dims[FW_KEY_AXIS],
                           result.dims[FW_FEATURE_AXIS]};
    fw_cudnn_reduce(graph, FW_CUDNN(REDUCE_TENSOR, ADD),
                    fw_cudnn_multiply(graph, product, fw_cudnn_virtual(graph, shared->type, dims)), result);
    fw_cudnn_note(self->fusion, "cuDNN may round each head's share of %s before it adds them",
                  fw_cudnn_label(self->fusion, named(self, name)));
}

/* Returns whether the graph wants it. */
static bool write_bias_gradient(const backward *self, value gradient) {
    const fw_cudnn_fusion *fusion = self->fusion;
    fw_cudnn_graph *graph = self->shared.graph;
    fw_tensor result = fw_gradient_for(fusion->body, fusion->anchor, "bias");
    const fw_cudnn_view *view = fw_cudnn_view_of(fusion, result);
    if (!view) return false;
    const fw_type *type = fw_type_of(fusion->body, result);
    fw_cudnn_layout layout = fw_cudnn_broadcast_layout(graph, type, view);
    fw_cudnn_expect(fusion,
                    fw_cudnn_is_row_major(view, type) && layout.dims[FW_ROW_AXIS] == graph->dims[FW_ROW_AXIS] &&
                        layout.dims[FW_KEY_AXIS] == graph->dims[FW_KEY_AXIS] && fw_cudnn_is_half(type->dtype),
                    "cuDNN gives a bias's gradient only in 16 bits, for each row and key, without gaps");
    fw_tensor scale = named(self, "scale");
    fw_cudnn_origin origin = fw_cudnn_traced(fusion, scale)->origin;
    fw_cudnn_expect(fusion, !scale.id || (origin != FW_CUDNN_MEMORY && origin != FW_CUDNN_COMPUTED),
                    "cuDNN gives a bias's gradient only if `scale` is a literal or by value");
    fw_cudnn_expect_alignment(fusion, view);
    fw_cudnn_fill(fusion, result, 0);
    fw_cudnn_reduce(graph, FW_CUDNN(REDUCE_TENSOR, ADD), gradient,
                    fw_cudnn_in_memory(graph, fw_cudnn_place_of(fusion, view), layout));
    return true;
}

/* The faster engine adds it up by atomics, in f32. The other, which alone gives a bias's gradient, writes it at once.
 */
static void write_query_gradient(backward *self, value scores, bool is_direct) {
    fw_cudnn_attention *shared = &self->shared;
    fw_cudnn_graph *graph = shared->graph;
    fw_cudnn_matmul product = {scores, fw_cudnn_turned_back(&shared->keys, named(self, "k"), self->k), FW_F32,
                               shared->queries.lengths, .depth = shared->keys.lengths};
    value result = place_gradient(self, &shared->queries, "dq", "q");
    if (is_direct) {
        fw_cudnn_multiply(graph, product, result);
        return;
    }
    value sum = fw_cudnn_multiply(graph, product, fw_cudnn_spare(self->fusion, FW_F32, self->q.dims, "sums for dq"));
    fw_cudnn_pointwise(graph, fw_cudnn_copy(sum), FW_F32, result);
    self->fusion->lowering->needs.is_nondeterministic = true;
}

fw_status fw_cudnn_lower_attention_backward(fw_cudnn_fusion *fusion) {
    backward self = {.fusion = fusion};
    fw_cudnn_attention *shared = &self.shared;
    FW_TRY(check_operands(fusion));
    FW_TRY(fw_cudnn_start_attention(fusion, shared));
    if (fw_dim_least(fusion->body, shared->keys.longest) <= 1)
        FW_TRY(fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_ONE_KEY_ATTENTION_BACKWARD));
    if (!shared->keys.lengths.id && fw_size_divisor(fusion->graph->sizes, shared->keys.longest) % KEY_TILE != 0)
        FW_TRY(fw_cudnn_meet_fault(fusion, FW_CUDNN_FAULT_UNEVEN_KEYS_BACKWARD));
    self.q = read_queries(&self, "q", shared->type);
    self.gradient = read_queries(&self, "do", shared->type);
    self.k = fw_cudnn_rows(&shared->keys, named(&self, "k"), FW_CUDNN_TRANSPOSED);
    value v = fw_cudnn_rows(&shared->keys, named(&self, "v"), FW_CUDNN_TRANSPOSED);
    value lse = read_queries(&self, "lse", FW_F32);
    FW_TRY(fw_cudnn_check_expectations(fusion));
    self.kept = fw_cudnn_draw_kept(shared);
    value delta = write_delta(&self);

    value given =
        fw_cudnn_add_bias(shared, FW_CUDNN_APPLY(shared, MUL, fw_cudnn_pair_up(shared, self.q, self.k), shared->scale));
    value scores = given;
    FW_TRY(fw_cudnn_modify_scores(shared, &scores));
    value weights = FW_CUDNN_APPLY(
        shared, EXP, fw_cudnn_hide_outside_band(shared, FW_CUDNN_APPLY(shared, SUB, scores, lse)), (value){0});
    write_key_gradient(&self, made_up_for_dropout(&self, dropped(&self, weights)), self.gradient, "dv", "v");

    value centered = FW_CUDNN_APPLY(shared, SUB, dropped(&self, fw_cudnn_pair_up(shared, self.gradient, v)), delta);
    value gradient = made_up_for_dropout(&self, FW_CUDNN_APPLY(shared, MUL, centered, weights)), modified;
    shared->graph->anchor = gradient;
    FW_TRY(fw_cudnn_write_region(shared, "score_gradient", (const value[]){gradient, given}, 2, &modified));
    if (modified.id) {
        gradient = modified;
        fw_cudnn_deviate(fusion, "cuDNN lets what `score_gradient` makes of a hidden pair's 0 reach %s",
                         fw_cudnn_label(fusion, named(&self, "dq")));
    }
    fw_cudnn_note(fusion, "cuDNN takes %s to be finite", fw_cudnn_label(fusion, named(&self, "lse")));
    bool has_bias_gradient = write_bias_gradient(&self, gradient);
    gradient = FW_CUDNN_APPLY(shared, MUL, gradient, shared->scale);
    write_key_gradient(&self, gradient, self.q, "dk", "k");
    write_query_gradient(&self, gradient, has_bias_gradient || fusion->lowering->job->options.flags & FW_DETERMINISTIC);
    return fw_cudnn_end_call(fusion, "attention's gradients");
}
