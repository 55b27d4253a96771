/* The gradients of attention. A row of dq needs a row of the scores, and a row of dk or dv a column, so a sample visits
 * only the scores in those. */
#include "ir/evaluate/attention_scores.h"

#include <math.h>

enum { DQ, DK, DV, FIRST_BROADCAST_RESULT };
enum { ROWS_AT_ONCE = 256 }; /* which bounds the memory */

bool fw_has_query_rows(fw_op op, size_t position) {
    static const char *const names[] = {"q", "do", "o", "lse", "dlse", "delta"};
    for (size_t i = 0; i < FW_COUNT(names); i++)
        if (fw_find_port(fw_op_info_of(op)->operands, names[i]) == (int)position) return true;
    return false;
}

/* Narrowing */

static int64_t heads_sharing(const fw_evaluation *evaluation, const fw_array *memory) {
    return evaluation->operands[0].whole_dims[FW_HEAD_AXIS] / memory->whole_dims[FW_HEAD_AXIS];
}

/* Whether the wanted part of a result depends on a position along an axis of q. */
static bool depends_on(const fw_evaluation *evaluation, size_t result, int axis, int64_t position) {
    const fw_array *part = &evaluation->results[result];
    if (!part->count) return false;
    if (result == DQ) return fw_find_position(part, axis, position) >= 0;
    if (result >= FIRST_BROADCAST_RESULT) {
        int own = axis + part->rank - FW_ATTENTION_RANK;
        if (own < 0 || part->whole_dims[own] == 1) return true;
        return (axis != FW_HEAD_AXIS && operand(evaluation, "q_offsets")) || fw_find_position(part, own, position) >= 0;
    }
    if (axis == FW_HEAD_AXIS) return fw_find_position(part, axis, position / heads_sharing(evaluation, part)) >= 0;
    return axis == FW_ROW_AXIS || !fw_shares_batch(evaluation) || fw_find_position(part, axis, position) >= 0;
}

static void narrow_queries(fw_evaluation *evaluation, int axis) {
    int64_t length = evaluation->operands[0].whole_dims[axis];
    int64_t *positions = FW_NEW(evaluation->scratch, int64_t, length);
    int64_t count = 0;
    for (int64_t position = 0; position < length; position++) {
        bool is_needed = false;
        for (size_t i = 0; i < evaluation->result_count; i++) is_needed |= depends_on(evaluation, i, axis, position);
        if (is_needed) positions[count++] = position;
    }
    for (size_t i = 0; i < evaluation->operand_count; i++)
        if (evaluation->operands[i].type && fw_has_query_rows(op_of(evaluation), i))
            fw_select_positions(&evaluation->operands[i], axis, positions, count);
}

static void narrow_memory(const fw_evaluation *evaluation, fw_array *memory) {
    const fw_array *q = &evaluation->operands[0];
    if (fw_shares_batch(evaluation))
        fw_select_positions(memory, FW_BATCH_AXIS, q->positions[FW_BATCH_AXIS], q->dims[FW_BATCH_AXIS]);
    int64_t *heads = FW_NEW(evaluation->scratch, int64_t, q->dims[FW_HEAD_AXIS]);
    int64_t count = 0;
    for (int64_t i = 0; i < q->dims[FW_HEAD_AXIS]; i++) {
        int64_t head = fw_position(q, FW_HEAD_AXIS, i) / heads_sharing(evaluation, memory);
        if (!count || heads[count - 1] != head) heads[count++] = head;
    }
    fw_select_positions(memory, FW_HEAD_AXIS, heads, count);
}

void fw_narrow_attention_backward(fw_evaluation *evaluation, const fw_array *wanted) {
    if (!evaluation->operands[0].dims[FW_HEAD_AXIS]) return;
    if (fw_mixes_scores(evaluation->scratch, evaluation->graph, evaluation->node)) return;
    for (size_t i = 0; i < evaluation->result_count; i++) {
        fw_array *part = &evaluation->results[i];
        for (int axis = 0; wanted[i].type && axis < part->rank - 1; axis++)
            fw_select_positions(part, axis, wanted[i].positions[axis], wanted[i].dims[axis]);
        if (!wanted[i].type) part->count = 0;
    }
    for (int axis = 0; axis < FW_FEATURE_AXIS; axis++) narrow_queries(evaluation, axis);
    narrow_memory(evaluation, &evaluation->operands[1]);
    narrow_memory(evaluation, &evaluation->operands[2]);
}

static double rows_of(const fw_array *x) {
    return (double)x->dims[FW_BATCH_AXIS] * (double)x->dims[FW_HEAD_AXIS] * (double)x->dims[FW_ROW_AXIS];
}

double fw_count_revisited_scores(const fw_evaluation *evaluation) {
    const fw_array *results = evaluation->results;
    double rows = rows_of(&evaluation->operands[0]);
    double keys = (double)fw_scores_shape(evaluation).dims[FW_KEY_AXIS];
    double scores = results[DQ].count ? rows_of(&results[DQ]) * keys : 0;
    for (size_t i = DK; i < evaluation->result_count; i++) {
        bool has_key_rows = i < FIRST_BROADCAST_RESULT && !operand(evaluation, "pages");
        if (results[i].count) scores += rows * (has_key_rows ? (double)results[i].dims[FW_ROW_AXIS] : keys);
    }
    return fmin(scores, rows * keys);
}

/* Evaluating */

typedef struct {
    fw_attending forward;
    const fw_array *d_o, *o, *lse, *dlse, *delta;
    fw_array *dq, *dk, *dv, *dbias, *dsink; /* NULL unless some of it is wanted */
    fw_region *score_gradient;
    bool mixes_scores;
} gradients;

/* A tensor without features has no values. */
static fw_scalar *row_at(const fw_array *x, int64_t row) {
    return row < 0 || !x->values ? NULL : x->values + row * x->dims[FW_FEATURE_AXIS];
}

/* These three give NULL for what is padding or not wanted. */
static fw_scalar *query_values(const gradients *self, const fw_array *x, const fw_score_place *p) {
    return x ? row_at(x, fw_query_row(&self->forward, x, p)) : NULL;
}

static fw_scalar *key_values(const gradients *self, const fw_array *x, const fw_array *pages, const fw_score_place *p) {
    return x ? row_at(x, fw_key_row(&self->forward, x, pages, p)) : NULL;
}

static fw_scalar *broadcast_element(const fw_array *x, const fw_score_place *p) {
    if (!x) return NULL;
    int64_t offset = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t position = x->whole_dims[axis] == 1 ? 0 : p->at[FW_ATTENTION_RANK - x->rank + axis];
        int64_t index = fw_find_position(x, axis, position);
        if (index < 0) return NULL;
        offset = offset * x->dims[axis] + index;
    }
    return &x->values[offset];
}

/* A missing page is zeros, which a factor that is not finite turns into NaN as it would any others. */
static void add_multiple(fw_scalar *sums, double factor, const fw_scalar *terms, int64_t count) {
    for (int64_t i = 0; sums && i < count; i++) sums[i].real += factor * (terms ? terms[i].real : 0);
}

/* A row that sees no key has zeros in o, which hide what it has in do. */
static double delta_of(const gradients *self, int64_t row) {
    if (self->delta) return self->delta->values[row].real;
    const fw_scalar *d_o = row_at(self->d_o, row);
    const fw_scalar *o = row_at(self->o, row);
    double delta = 0;
    for (int64_t i = 0; o && d_o && i < self->o->dims[FW_FEATURE_AXIS]; i++)
        if (o[i].real != 0) delta += d_o[i].real * o[i].real;
    return delta - real_or(self->dlse, row, 0);
}

static double weight_of(const gradients *self, int64_t row, double score) {
    if (!self->forward.has_softmax) return score;
    double lse = self->lse->values[row].real;
    return lse == -INFINITY ? 0 : exp(score - lse);
}

/* Adds a weight's share to dv, and gives the gradient for that weight. */
static double pass_values(const gradients *self, const fw_score_place *p, int64_t row, double weight) {
    const fw_attending *forward = &self->forward;
    if (fw_is_dropped(forward, p)) return 0;
    int64_t features = forward->v->dims[FW_FEATURE_AXIS];
    const fw_scalar *d_o = row_at(self->d_o, row);
    add_multiple(key_values(self, self->dv, forward->v_pages, p),
                 rounded_to(forward->weights.type, weight) * forward->dropout_factor, d_o, features);
    const fw_scalar *value = fw_key_values(forward, forward->v, forward->v_pages, p);
    double product = 0;
    for (int64_t i = 0; value && d_o && i < features; i++) product += d_o[i].real * value[i].real;
    return product * forward->dropout_factor;
}

/* Gives ds, which is zero for hidden pairs. */
static fw_array pass_weights(const gradients *self, fw_arena *arena, const fw_array *scores, const bool *visible) {
    fw_array ds = *scores;
    fw_array_allocate(arena, &ds);
    bool has_softmax = self->forward.has_softmax;
    double delta = 0;
    FW_EACH_INDEX (at, scores) {
        const fw_score_place p = fw_place_of(scores, at.index);
        int64_t row = fw_query_row(&self->forward, self->forward.q, &p);
        if (row >= 0 && has_softmax && !at.index[FW_KEY_AXIS]) delta = delta_of(self, row);
        if (row < 0 || !visible[at.offset]) continue;
        double weight = weight_of(self, row, scores->values[at.offset].real);
        double gradient = pass_values(self, &p, row, weight);
        ds.values[at.offset].real = has_softmax ? weight * (gradient - delta) : gradient;
    }
    return ds;
}

static void pass_product(const gradients *self, const fw_score_place *p, double dx) {
    const fw_attending *forward = &self->forward;
    int64_t features = forward->q->dims[FW_FEATURE_AXIS];
    fw_scalar *dbias = broadcast_element(self->dbias, p);
    if (dbias) dbias->real += dx;
    double factor = rounded_to(forward->weights.type, dx) * forward->scale;
    add_multiple(query_values(self, self->dq, p), factor, fw_key_values(forward, forward->k, forward->k_pages, p),
                 features);
    add_multiple(key_values(self, self->dk, forward->k_pages, p), factor, query_values(self, forward->q, p), features);
}

/* Adds the shares of the part of the scores that a shape selects. */
static void pass_scores(const gradients *self, fw_array biased) {
    const fw_attending *forward = &self->forward;
    if (!biased.count) return;
    fw_arena *arena = fw_arena_new(forward->evaluation->scratch);
    fw_array_allocate(arena, &biased);
    fw_multiply_queries_by_keys(forward, &biased);
    fw_array scores = biased;
    if (forward->score) fw_pass_through_region(forward, arena, forward->score, &scores, NULL);
    const bool *visible = fw_find_visible_keys(forward, arena, &scores);
    fw_array dx = pass_weights(self, arena, &scores, visible);
    if (self->score_gradient) fw_pass_through_region(forward, arena, self->score_gradient, &dx, &biased);
    FW_EACH_INDEX (at, &dx) {
        const fw_score_place p = fw_place_of(&dx, at.index);
        bool is_seen = visible[at.offset] && p.at[FW_ROW_AXIS] < forward->queries[p.at[FW_BATCH_AXIS]].length;
        if (is_seen || self->mixes_scores) pass_product(self, &p, dx.values[at.offset].real);
    }
    fw_arena_free(arena);
}

static void pass_rows(const gradients *self, fw_array scores, const int64_t *rows, int64_t count) {
    for (int64_t first = 0; first < count; first += ROWS_AT_ONCE) {
        fw_select_positions(&scores, FW_ROW_AXIS, rows + first, fw_lesser(count - first, ROWS_AT_ONCE));
        pass_scores(self, scores);
    }
}

/* First the rows that are wanted, with all their keys, and then the other rows with the keys that are wanted. */
static void pass_head(const gradients *self, fw_score_place p) {
    const fw_attending *forward = &self->forward;
    fw_arena *arena = fw_arena_new(forward->evaluation->scratch);
    FW_VEC(int64_t) wanted_rows = {0}, other_rows = {0}, wanted_keys = {0};
    for (; p.at[FW_ROW_AXIS] < forward->queries[p.at[FW_BATCH_AXIS]].length; p.at[FW_ROW_AXIS]++) {
        if (fw_query_row(forward, forward->q, &p) < 0) continue;
        if (query_values(self, self->dq, &p) || broadcast_element(self->dbias, &p))
            FW_PUSH(arena, wanted_rows, p.at[FW_ROW_AXIS]);
        else
            FW_PUSH(arena, other_rows, p.at[FW_ROW_AXIS]);
    }
    for (; other_rows.count && p.at[FW_KEY_AXIS] < forward->keys[p.at[FW_BATCH_AXIS]].length; p.at[FW_KEY_AXIS]++)
        if (key_values(self, self->dk, forward->k_pages, &p) || key_values(self, self->dv, forward->v_pages, &p))
            FW_PUSH(arena, wanted_keys, p.at[FW_KEY_AXIS]);

    fw_array scores = forward->scores;
    for (int axis = 0; axis < FW_ROW_AXIS; axis++) fw_select_positions(&scores, axis, &p.at[axis], 1);
    pass_rows(self, scores, wanted_rows.items, (int64_t)wanted_rows.count);
    fw_select_positions(&scores, FW_KEY_AXIS, wanted_keys.items, (int64_t)wanted_keys.count);
    pass_rows(self, scores, other_rows.items, (int64_t)other_rows.count);
    fw_arena_free(arena);
}

static void pass_sinks(const gradients *self, fw_score_place p) {
    const fw_attending *forward = &self->forward;
    for (; p.at[FW_ROW_AXIS] < forward->queries[p.at[FW_BATCH_AXIS]].length; p.at[FW_ROW_AXIS]++) {
        fw_scalar *dsink = broadcast_element(self->dsink, &p);
        int64_t row = fw_query_row(forward, forward->q, &p);
        if (dsink && self->lse->values[row].real != -INFINITY)
            dsink->real -= weight_of(self, row, fw_element_at(forward->sink, &p)->real) * delta_of(self, row);
    }
}

static fw_array *wanted_result(const fw_evaluation *evaluation, size_t position) {
    fw_array *part = fw_result(evaluation, position);
    return part && part->count ? part : NULL;
}

void fw_evaluate_attention_backward(fw_evaluation *evaluation) {
    bool has_bias = operand(evaluation, "bias");
    gradients self = {fw_read_attending(evaluation),
                      operand(evaluation, "do"),
                      operand(evaluation, "o"),
                      operand(evaluation, "lse"),
                      operand(evaluation, "dlse"),
                      operand(evaluation, "delta"),
                      wanted_result(evaluation, DQ),
                      wanted_result(evaluation, DK),
                      wanted_result(evaluation, DV),
                      has_bias ? wanted_result(evaluation, FIRST_BROADCAST_RESULT) : NULL,
                      wanted_result(evaluation, FIRST_BROADCAST_RESULT + has_bias),
                      fw_prepare_region(evaluation, "score_gradient"),
                      fw_mixes_scores(evaluation->scratch, evaluation->graph, evaluation->node)};
    fw_read_weighing(&self.forward);
    if (self.mixes_scores) pass_scores(&self, self.forward.scores);
    const fw_array heads = fw_array_shape(FW_F64, FW_ROW_AXIS, self.forward.scores.dims);
    FW_EACH_INDEX (at, &heads) {
        const fw_score_place p = {{at.index[FW_BATCH_AXIS], at.index[FW_HEAD_AXIS]}};
        if (!self.mixes_scores) pass_head(&self, p);
        if (self.dsink) pass_sinks(&self, p);
    }
}
