#include "ir/evaluate/attention_scores.h"

#include <math.h>

void fw_link_attention(fw_evaluation *evaluation) {
    if (fw_mixes_scores(evaluation->scratch, evaluation->graph, evaluation->node)) return;
    fw_array *q = &evaluation->operands[0];
    fw_array *k = &evaluation->operands[1];
    fw_array *v = &evaluation->operands[2];
    bool share_batch = fw_shares_batch(evaluation);
    for (int axis = 0; axis < FW_FEATURE_AXIS; axis++) {
        q->links[axis] = axis + 1;
        for (size_t i = 0; i < evaluation->result_count; i++) evaluation->results[i].links[axis] = axis + 1;
        if (axis == FW_HEAD_AXIS || (axis == FW_BATCH_AXIS && share_batch)) k->links[axis] = v->links[axis] = axis + 1;
    }
}

/* Weighing the values */

static void add_value(const fw_attending *self, const fw_score_place *p, double weight, fw_scalar *o) {
    if (fw_is_dropped(self, p)) weight = 0;
    weight = rounded_to(self->weights.type, weight * self->weights.scale) / self->weights.scale;
    const fw_scalar *value = fw_key_values(self, self->v, self->v_pages, p);
    for (int64_t i = 0; i < self->v->dims[FW_FEATURE_AXIS]; i++) o[i].real += weight * (value ? value[i].real : 0);
}

static void weigh_values(const fw_attending *self, fw_score_place p, const fw_scalar *scores, const bool *visible) {
    int64_t row = fw_query_row(self, self->q, &p);
    if (row < 0) return;
    int64_t keys = self->scores.dims[FW_KEY_AXIS];
    int64_t features = self->v->dims[FW_FEATURE_AXIS];
    fw_scalar *o = fw_result(self->evaluation, 0)->values + row * features;
    double sink = self->sink ? fw_element_at(self->sink, &p)->real : -INFINITY;
    double greatest = -INFINITY;
    for (int64_t key = 0; key < keys; key++)
        if (visible[key]) greatest = fmax(greatest, scores[key].real);
    double shift = greatest == -INFINITY ? 0 : greatest;
    double total = 0;
    for (int64_t key = 0; key < keys; key++) {
        if (!visible[key]) continue;
        p.at[FW_KEY_AXIS] = key;
        double weight = self->has_softmax ? exp(scores[key].real - shift) : scores[key].real;
        total += weight;
        add_value(self, &p, weight, o);
    }
    double factor = self->dropout_factor;
    if (self->has_softmax) {
        double peak = fmax(greatest, sink) == -INFINITY ? 0 : fmax(greatest, sink);
        double share = exp(greatest - peak);
        total = total * share + exp(sink - peak);
        factor *= share / total;
        set_real(fw_result(self->evaluation, 1), row, peak + log(total));
    }
    for (int64_t i = 0; i < features; i++) o[i].real = self->has_softmax && total == 0 ? 0 : o[i].real * factor;
}

/* `scores` is a shape that selects some rows, with all their keys. */
static void attend(const fw_attending *self, fw_array scores) {
    fw_arena *arena = fw_arena_new(self->evaluation->scratch);
    fw_array_allocate(arena, &scores);
    fw_multiply_queries_by_keys(self, &scores);
    if (self->score) fw_pass_through_region(self, arena, self->score, &scores, NULL);
    const bool *visible = fw_find_visible_keys(self, arena, &scores);
    const fw_array rows = fw_array_shape(FW_F64, FW_KEY_AXIS, scores.dims);
    FW_EACH_INDEX (at, &rows) {
        int64_t first = at.offset * scores.dims[FW_KEY_AXIS];
        weigh_values(self, fw_place_of(&scores, at.index), scores.values + first, visible + first);
    }
    fw_arena_free(arena);
}

/* A head at a time, to bound the memory, and only the rows that are asked for. */
static void attend_by_heads(const fw_attending *self) {
    int64_t *rows = FW_NEW(self->evaluation->scratch, int64_t, self->q->dims[FW_ROW_AXIS]);
    const fw_array heads = fw_array_shape(FW_F64, FW_ROW_AXIS, self->scores.dims);
    FW_EACH_INDEX (at, &heads) {
        fw_score_place p = {{at.index[FW_BATCH_AXIS], at.index[FW_HEAD_AXIS]}};
        int64_t count = 0;
        for (; p.at[FW_ROW_AXIS] < self->queries[p.at[FW_BATCH_AXIS]].length; p.at[FW_ROW_AXIS]++)
            if (fw_query_row(self, self->q, &p) >= 0) rows[count++] = p.at[FW_ROW_AXIS];
        if (!count) continue;
        fw_array scores = self->scores;
        for (int axis = 0; axis < FW_ROW_AXIS; axis++) fw_select_positions(&scores, axis, &p.at[axis], 1);
        fw_select_positions(&scores, FW_ROW_AXIS, rows, count);
        attend(self, scores);
    }
}

void fw_evaluate_attention(fw_evaluation *evaluation) {
    fw_attending self = fw_read_attending(evaluation);
    fw_read_weighing(&self);
    fw_array *lse = result(evaluation, "lse");
    for (int64_t row = 0; lse && row < lse->count; row++) set_real(lse, row, -INFINITY);
    if (fw_mixes_scores(evaluation->scratch, evaluation->graph, evaluation->node))
        attend(&self, self.scores);
    else
        attend_by_heads(&self);
}

/* Telling padding from the rest */

/* For each key of the head at `p`, whether some row sees it. */
static const bool *find_seen_keys(const fw_attending *self, fw_arena *arena, fw_score_place p, bool heeds_masks) {
    int64_t rows = self->queries[p.at[FW_BATCH_AXIS]].length;
    int64_t keys = self->keys[p.at[FW_BATCH_AXIS]].length;
    int64_t lead = self->band.ends_together ? keys - rows : 0;
    bool *seen = FW_NEW(arena, bool, self->scores.dims[FW_KEY_AXIS]);
    if (!rows) return seen;
    if (heeds_masks && (self->visible || self->blocks || self->intervals || self->mask)) {
        fw_array scores = self->scores;
        for (int axis = 0; axis < FW_ROW_AXIS; axis++) fw_select_positions(&scores, axis, &p.at[axis], 1);
        const bool *visible = fw_find_visible_keys(self, arena, &scores);
        for (int64_t i = 0; i < rows * scores.dims[FW_KEY_AXIS]; i++) seen[i % scores.dims[FW_KEY_AXIS]] |= visible[i];
        return seen;
    }
    for (int64_t key = 0; key < keys; key++) {
        fw_score_place nearest = {{p.at[FW_BATCH_AXIS], p.at[FW_HEAD_AXIS], fw_clamped(key - lead, 0, rows - 1), key}};
        seen[key] = fw_band_admits(self, &nearest);
    }
    return seen;
}

static bool *new_row_flags(fw_arena *arena, const fw_array *x) {
    return FW_NEW(arena, bool, fw_array_shape(FW_BOOL, FW_FEATURE_AXIS, x->dims).count);
}

static void flag_row(bool *flags, int64_t row) {
    if (row >= 0) flags[row] = true;
}

fw_attended_rows fw_find_attended_rows(fw_evaluation *evaluation, bool heeds_masks) {
    const fw_attending self = fw_read_attending(evaluation);
    bool mixes_scores = fw_mixes_scores(evaluation->scratch, evaluation->graph, evaluation->node);
    fw_attended_rows rows = {new_row_flags(evaluation->scratch, self.q), new_row_flags(evaluation->scratch, self.k),
                             new_row_flags(evaluation->scratch, self.v)};
    const fw_array heads = fw_array_shape(FW_F64, FW_ROW_AXIS, self.scores.dims);
    FW_EACH_INDEX (at, &heads) {
        fw_arena *arena = fw_arena_new(evaluation->scratch);
        fw_score_place p = {{at.index[FW_BATCH_AXIS], at.index[FW_HEAD_AXIS]}};
        const bool *seen = find_seen_keys(&self, arena, p, heeds_masks);
        for (; p.at[FW_ROW_AXIS] < self.queries[p.at[FW_BATCH_AXIS]].length; p.at[FW_ROW_AXIS]++)
            flag_row(rows.q, fw_query_row(&self, self.q, &p));
        for (; p.at[FW_KEY_AXIS] < self.keys[p.at[FW_BATCH_AXIS]].length; p.at[FW_KEY_AXIS]++) {
            if (seen[p.at[FW_KEY_AXIS]] || mixes_scores) flag_row(rows.k, fw_key_row(&self, self.k, self.k_pages, &p));
            if (seen[p.at[FW_KEY_AXIS]]) flag_row(rows.v, fw_key_row(&self, self.v, self.v_pages, &p));
        }
        fw_arena_free(arena);
    }
    return rows;
}
