#include "base/integer.h"
#include "ir/attention.h"
#include "ir/evaluate/attention.h"
#include "ir/evaluate/composite.h"
#include "ir/evaluate/primitives.h"

#include <math.h>

/* Where a sequence's queries, or its keys, lie in their tensor unless that is paged, and how many are live. */
typedef struct {
    int64_t batch, first, length;
} span;

typedef struct {
    fw_evaluation *evaluation;
    const fw_array *q, *k, *v, *k_pages, *v_pages, *bias, *sink, *visible, *blocks, *intervals;
    fw_array *o, *lse;
    fw_array scores; /* their whole shape */
    const span *queries, *keys;
    double scale, dropout;
    uint64_t seed, offset;
    int64_t block[2];
    bool has_softmax;
    fw_band band;
    fw_weight_format weights;
    fw_array coordinates[FW_ATTENTION_RANK];
    fw_region *score, *mask;
} attention;

/* The coordinates of one score among all of them. */
typedef struct {
    int64_t at[FW_ATTENTION_RANK];
} place;

/* Whether each new score depends on no other old one, so that the score region can be given a part of them. */
static bool modifies_elementwise(const fw_evaluation *evaluation) {
    fw_attr attr = fw_node_attr(evaluation->graph, evaluation->node, "score");
    if (attr.kind != FW_ATTR_REGION) return true;
    const fw_graph *region = attr.as.region;
    bool *reads_scores = FW_NEW(evaluation->scratch, bool, fw_tensor_id_limit(region));
    reads_scores[fw_graph_inputs(region).items[0].id] = true;
    FW_EACH_NODE (node, region) {
        fw_tensors inputs = fw_node_inputs(region, node);
        fw_op op = fw_node_op(region, node);
        FW_EACH (input, inputs) {
            if (!reads_scores[input->id]) continue;
            if (!fw_op_has(op, FW_POINTWISE) && op != FW_OP_CLAMP) return false;
            reads_scores[fw_node_result(region, node, 0).id] = true;
        }
    }
    return true;
}

void fw_link_attention(fw_evaluation *evaluation) {
    if (!modifies_elementwise(evaluation)) return;
    fw_array *q = &evaluation->operands[0];
    fw_array *k = &evaluation->operands[1];
    fw_array *v = &evaluation->operands[2];
    bool share_batch =
        !operand(evaluation, "q_offsets") && !operand(evaluation, "kv_offsets") && !operand(evaluation, "pages");
    for (int axis = 0; axis < FW_FEATURE_AXIS; axis++) {
        q->links[axis] = axis + 1;
        for (size_t i = 0; i < evaluation->result_count; i++) evaluation->results[i].links[axis] = axis + 1;
        if (axis == FW_HEAD_AXIS || (axis == FW_BATCH_AXIS && share_batch)) k->links[axis] = v->links[axis] = axis + 1;
    }
}

/* Finding elements */

static int64_t clamped(int64_t value, int64_t least, int64_t most) { return fw_greater(fw_lesser(value, most), least); }

static const span *find_spans(const attention *self, const fw_array *offsets, const fw_array *lengths, int64_t rows,
                              int64_t longest) {
    span *spans = FW_NEW(self->evaluation->scratch, span, self->scores.dims[FW_BATCH_AXIS]);
    int64_t end = offsets ? clamped(offsets->values[0].integer, 0, rows) : 0;
    for (int64_t b = 0; b < self->scores.dims[FW_BATCH_AXIS]; b++) {
        int64_t first = end;
        if (offsets) end = clamped(offsets->values[b + 1].integer, first, rows);
        spans[b] = offsets ? (span){0, first, fw_lesser(end - first, longest)} : (span){b, 0, longest};
        if (lengths) spans[b].length = clamped(lengths->values[b].integer, 0, spans[b].length);
    }
    return spans;
}

/* Counted through the batch, head and row axes together, or -1. */
static int64_t held_row(const fw_array *part, int64_t batch, int64_t head, int64_t row) {
    const int64_t positions[] = {batch, head, row};
    int64_t number = 0;
    for (int axis = 0; axis < FW_FEATURE_AXIS; axis++) {
        int64_t index = fw_find_position(part, axis, positions[axis]);
        if (index < 0) return -1;
        number = number * part->dims[axis] + index;
    }
    return number;
}

/* The row of q, o and lse that a score belongs to; -1 if it is padding or not asked for. */
static int64_t query_row(const attention *self, const place *p) {
    const span *queries = &self->queries[p->at[FW_BATCH_AXIS]];
    if (p->at[FW_ROW_AXIS] >= queries->length) return -1;
    return held_row(self->q, queries->batch, p->at[FW_HEAD_AXIS], queries->first + p->at[FW_ROW_AXIS]);
}

/* A key's row of k or v; -1 if it is padding or its page does not exist. */
static int64_t key_row(const attention *self, const fw_array *memory, const fw_array *pages, const place *p) {
    const span *keys = &self->keys[p->at[FW_BATCH_AXIS]];
    int64_t key = p->at[FW_KEY_AXIS];
    if (key >= keys->length) return -1;
    int64_t head = p->at[FW_HEAD_AXIS] / (self->q->whole_dims[FW_HEAD_AXIS] / memory->whole_dims[FW_HEAD_AXIS]);
    int64_t page_size = memory->dims[FW_ROW_AXIS];
    if (!pages) return held_row(memory, keys->batch, head, keys->first + key);
    return held_row(memory, pages->values[keys->batch * pages->dims[1] + key / page_size].integer, head,
                    key % page_size);
}

/* NULL stands for zeros. */
static const fw_scalar *key_values(const attention *self, const fw_array *memory, const fw_array *pages,
                                   const place *p) {
    int64_t row = key_row(self, memory, pages, p);
    return row < 0 ? NULL : memory->values + row * memory->dims[FW_FEATURE_AXIS];
}

static place place_of(const fw_array *scores, const int64_t *index) {
    place p;
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++) p.at[axis] = fw_position(scores, axis, index[axis]);
    return p;
}

static const fw_scalar *element_at(const fw_array *array, const place *p) {
    return &array->values[fw_offset_at(array, p->at, FW_ATTENTION_RANK)];
}

/* Scores */

static void multiply_queries_by_keys(const attention *self, fw_array *scores) {
    int64_t features = self->q->dims[FW_FEATURE_AXIS];
    FW_EACH_INDEX (at, scores) {
        const place p = place_of(scores, at.index);
        int64_t row = query_row(self, &p);
        const fw_scalar *key = key_values(self, self->k, self->k_pages, &p);
        double product = 0;
        for (int64_t i = 0; i < features && (row >= 0 || key); i++)
            product += (row >= 0 ? self->q->values[row * features + i].real : 0) * (key ? key[i].real : 0);
        scores->values[at.offset].real = product * self->scale + (self->bias ? element_at(self->bias, &p)->real : 0);
    }
}

static void modify_scores(const attention *self, fw_arena *arena, fw_array *scores) {
    const fw_array *at = self->coordinates;
    fw_array modified = fw_call_region(arena, self->score, (fw_array[]){*scores, at[0], at[1], at[2], at[3]}, scores);
    FW_EACH_INDEX (cursor, scores)
        scores->values[cursor.offset] = modified.values[fw_offset_at(&modified, cursor.index, scores->rank)];
}

/* What a row sees */

static bool is_in_band(const attention *self, const place *p) {
    int64_t keys = self->keys[p->at[FW_BATCH_AXIS]].length;
    int64_t lead = self->band.ends_together ? keys - self->queries[p->at[FW_BATCH_AXIS]].length : 0;
    int64_t distance = p->at[FW_KEY_AXIS] - (p->at[FW_ROW_AXIS] + lead);
    return p->at[FW_KEY_AXIS] < keys && (!self->band.limits_before || distance >= -self->band.before) &&
           (!self->band.limits_after || distance <= self->band.after);
}

static bool is_in_intervals(const attention *self, place p) {
    int64_t key = p.at[FW_KEY_AXIS];
    p.at[FW_KEY_AXIS] = 0;
    const fw_scalar *ends = element_at(self->intervals, &p);
    for (int64_t i = 0; i < self->intervals->dims[FW_KEY_AXIS]; i += 2)
        if (ends[i].integer <= key && key < ends[i + 1].integer) return true;
    return false;
}

static bool is_in_blocks(const attention *self, place p) {
    p.at[FW_ROW_AXIS] /= self->block[0];
    int64_t block = p.at[FW_KEY_AXIS] /= self->block[1];
    if (self->visible && !element_at(self->visible, &p)->integer) return false;
    if (!self->blocks) return true;
    for (p.at[FW_KEY_AXIS] = 0; p.at[FW_KEY_AXIS] < self->blocks->dims[FW_KEY_AXIS]; p.at[FW_KEY_AXIS]++)
        if (element_at(self->blocks, &p)->integer == block) return true;
    return false;
}

static const bool *find_visible_keys(const attention *self, fw_arena *arena, const fw_array *scores) {
    fw_array mask = self->mask ? fw_call_region(arena, self->mask, self->coordinates, scores) : (fw_array){0};
    bool *visible = FW_NEW(arena, bool, scores->count);
    FW_EACH_INDEX (at, scores) {
        const place p = place_of(scores, at.index);
        visible[at.offset] = is_in_band(self, &p) && is_in_blocks(self, p) &&
                             (!self->intervals || is_in_intervals(self, p)) &&
                             (!self->mask || mask.values[fw_offset_at(&mask, at.index, scores->rank)].integer);
    }
    return visible;
}

/* Weighing the values */

/* One counter of the stream serves the eight keys of a run that a tensor core hands to one thread. */
static bool is_dropped(const attention *self, const place *p) {
    const int64_t *dims = self->scores.dims;
    uint64_t key = (uint64_t)p->at[FW_KEY_AXIS];
    uint64_t row = 0;
    for (int axis = 0; axis < FW_KEY_AXIS; axis++) row = row * (uint64_t)dims[axis] + (uint64_t)p->at[axis];
    uint64_t run = row * (uint64_t)fw_divide_up(dims[FW_KEY_AXIS], FW_DROPOUT_RUN) + key / FW_DROPOUT_RUN;
    uint32_t word = fw_philox_word(self->seed, self->offset, 4 * (4 * run + key % 8 / 2) + key % FW_DROPOUT_RUN / 8);
    return (uint16_t)(word >> key % 2 * FW_DROPOUT_BITS) < ceil(ldexp(self->dropout, FW_DROPOUT_BITS));
}

static void add_value(const attention *self, const place *p, double weight, fw_scalar *o) {
    if (self->dropout > 0 && is_dropped(self, p)) weight = 0;
    weight = rounded_to(self->weights.type, weight * self->weights.scale) / self->weights.scale;
    const fw_scalar *value = key_values(self, self->v, self->v_pages, p);
    for (int64_t i = 0; i < self->v->dims[FW_FEATURE_AXIS]; i++) o[i].real += weight * (value ? value[i].real : 0);
}

static void weigh_values(const attention *self, place p, const fw_scalar *scores, const bool *visible) {
    int64_t row = query_row(self, &p);
    if (row < 0) return;
    int64_t keys = self->scores.dims[FW_KEY_AXIS];
    int64_t features = self->v->dims[FW_FEATURE_AXIS];
    fw_scalar *o = self->o->values + row * features;
    double sink = self->sink ? element_at(self->sink, &p)->real : -INFINITY;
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
    double factor = self->dropout >= 1 ? 0 : 1 / (1 - self->dropout);
    if (self->has_softmax) {
        double peak = fmax(greatest, sink) == -INFINITY ? 0 : fmax(greatest, sink);
        double share = exp(greatest - peak);
        total = total * share + exp(sink - peak);
        factor *= share / total;
        set_real(self->lse, row, peak + log(total));
    }
    for (int64_t i = 0; i < features; i++) o[i].real = self->has_softmax && total == 0 ? 0 : o[i].real * factor;
}

/* `scores` is a shape that selects some rows, with all their keys. */
static void attend(const attention *self, fw_array scores) {
    fw_arena *arena = fw_arena_new(self->evaluation->scratch);
    fw_array_allocate(arena, &scores);
    multiply_queries_by_keys(self, &scores);
    if (self->score) modify_scores(self, arena, &scores);
    const bool *visible = find_visible_keys(self, arena, &scores);
    const fw_array rows = fw_array_shape(FW_F64, FW_KEY_AXIS, scores.dims);
    FW_EACH_INDEX (at, &rows) {
        int64_t first = at.offset * scores.dims[FW_KEY_AXIS];
        weigh_values(self, place_of(&scores, at.index), scores.values + first, visible + first);
    }
    fw_arena_free(arena);
}

/* A head at a time, to bound the memory, and only the rows that are asked for. */
static void attend_by_heads(const attention *self) {
    int64_t *rows = FW_NEW(self->evaluation->scratch, int64_t, self->q->dims[FW_ROW_AXIS]);
    const fw_array heads = fw_array_shape(FW_F64, FW_ROW_AXIS, self->scores.dims);
    FW_EACH_INDEX (at, &heads) {
        place p = {{at.index[FW_BATCH_AXIS], at.index[FW_HEAD_AXIS]}};
        int64_t count = 0;
        for (; p.at[FW_ROW_AXIS] < self->queries[p.at[FW_BATCH_AXIS]].length; p.at[FW_ROW_AXIS]++)
            if (query_row(self, &p) >= 0) rows[count++] = p.at[FW_ROW_AXIS];
        if (!count) continue;
        fw_array scores = self->scores;
        for (int axis = 0; axis < FW_ROW_AXIS; axis++) fw_select_positions(&scores, axis, &p.at[axis], 1);
        fw_select_positions(&scores, FW_ROW_AXIS, rows, count);
        attend(self, scores);
    }
}

/* Reading the node */

static int64_t longest_or(const fw_evaluation *evaluation, const char *name, int64_t rows) {
    return fw_node_attr(evaluation->graph, evaluation->node, name).kind ? fw_int_value(evaluation, name) : rows;
}

fw_array fw_scores_shape(const fw_evaluation *evaluation) {
    const fw_array *q_offsets = operand(evaluation, "q_offsets");
    const fw_array *pages = operand(evaluation, "pages");
    const int64_t *q = evaluation->operands[0].whole_dims;
    int64_t keys = evaluation->operands[1].dims[FW_ROW_AXIS];
    const int64_t dims[] = {q_offsets ? q_offsets->count - 1 : q[FW_BATCH_AXIS], q[FW_HEAD_AXIS],
                            longest_or(evaluation, "longest_q", q[FW_ROW_AXIS]),
                            longest_or(evaluation, "longest_kv", pages ? keys * pages->dims[1] : keys)};
    return fw_array_shape(FW_F64, FW_ATTENTION_RANK, dims);
}

static void find_sequences(attention *self) {
    const fw_evaluation *evaluation = self->evaluation;
    self->queries = find_spans(self, operand(evaluation, "q_offsets"), operand(evaluation, "q_lengths"),
                               self->q->whole_dims[FW_ROW_AXIS], self->scores.dims[FW_ROW_AXIS]);
    self->keys = find_spans(self, operand(evaluation, "kv_offsets"), operand(evaluation, "kv_lengths"),
                            self->k->dims[FW_ROW_AXIS], self->scores.dims[FW_KEY_AXIS]);
}

static fw_array coordinates_along(fw_arena *arena, const fw_array *scores, int axis) {
    int64_t dims[FW_ATTENTION_RANK] = {1, 1, 1, 1};
    dims[axis] = scores->whole_dims[axis];
    fw_array coordinates = fw_array_shape(FW_I32, FW_ATTENTION_RANK, dims);
    fw_array_allocate(arena, &coordinates);
    for (int64_t i = 0; i < coordinates.count; i++) coordinates.values[i].integer = i;
    return coordinates;
}

static void read_weighing(attention *self) {
    const fw_evaluation *evaluation = self->evaluation;
    self->scale = real_or(operand(evaluation, "scale"), 0, 1 / sqrt((double)self->q->dims[FW_FEATURE_AXIS]));
    self->has_softmax = fw_flag_value(evaluation, "softmax");
    self->weights = fw_weight_format_of(evaluation->graph, evaluation->node);
    if (!operand(evaluation, "dropout")) return;
    self->dropout = rounded_to(FW_F32, fw_real_at(operand(evaluation, "dropout"), 0));
    self->seed = (uint64_t)operand(evaluation, "seed")->values[0].integer;
    self->offset = (uint64_t)operand(evaluation, "offset")->values[0].integer;
}

/* All that decides which keys each row sees. */
static attention read_attention(fw_evaluation *evaluation) {
    attention self = {evaluation,
                      operand(evaluation, "q"),
                      operand(evaluation, "k"),
                      operand(evaluation, "v"),
                      operand(evaluation, "pages"),
                      operand(evaluation, operand(evaluation, "v_pages") ? "v_pages" : "pages"),
                      operand(evaluation, "bias"),
                      operand(evaluation, "sink"),
                      operand(evaluation, "visible"),
                      operand(evaluation, "blocks"),
                      operand(evaluation, "intervals"),
                      result(evaluation, "o"),
                      result(evaluation, "lse"),
                      fw_scores_shape(evaluation),
                      .band = fw_band_of(evaluation->graph, evaluation->node),
                      .score = fw_prepare_region(evaluation, "score"),
                      .mask = fw_prepare_region(evaluation, "mask")};
    fw_dims block = fw_node_ints(evaluation->graph, evaluation->node, "block");
    for (size_t i = 0; i < FW_COUNT(self.block); i++) self.block[i] = block.count ? block.items[i] : 1;
    find_sequences(&self);
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
        self.coordinates[axis] = coordinates_along(evaluation->scratch, &self.scores, axis);
    return self;
}

void fw_evaluate_attention(fw_evaluation *evaluation) {
    attention self = read_attention(evaluation);
    read_weighing(&self);
    for (int64_t row = 0; self.lse && row < self.lse->count; row++) set_real(self.lse, row, -INFINITY);
    if (modifies_elementwise(evaluation))
        attend_by_heads(&self);
    else
        attend(&self, self.scores);
}

/* Telling padding from the rest */

/* For each key of the head at `p`, whether some row sees it. */
static const bool *find_seen_keys(const attention *self, fw_arena *arena, place p, bool heeds_masks) {
    int64_t rows = self->queries[p.at[FW_BATCH_AXIS]].length;
    int64_t keys = self->keys[p.at[FW_BATCH_AXIS]].length;
    int64_t lead = self->band.ends_together ? keys - rows : 0;
    bool *seen = FW_NEW(arena, bool, self->scores.dims[FW_KEY_AXIS]);
    if (!rows) return seen;
    if (heeds_masks && (self->visible || self->blocks || self->intervals || self->mask)) {
        fw_array scores = self->scores;
        for (int axis = 0; axis < FW_ROW_AXIS; axis++) fw_select_positions(&scores, axis, &p.at[axis], 1);
        const bool *visible = find_visible_keys(self, arena, &scores);
        for (int64_t i = 0; i < rows * scores.dims[FW_KEY_AXIS]; i++) seen[i % scores.dims[FW_KEY_AXIS]] |= visible[i];
        return seen;
    }
    for (int64_t key = 0; key < keys; key++) {
        place nearest = {{p.at[FW_BATCH_AXIS], p.at[FW_HEAD_AXIS], clamped(key - lead, 0, rows - 1), key}};
        seen[key] = is_in_band(self, &nearest);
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
    const attention self = read_attention(evaluation);
    bool mixes_scores = !modifies_elementwise(evaluation);
    fw_attended_rows rows = {new_row_flags(evaluation->scratch, self.q), new_row_flags(evaluation->scratch, self.k),
                             new_row_flags(evaluation->scratch, self.v)};
    const fw_array heads = fw_array_shape(FW_F64, FW_ROW_AXIS, self.scores.dims);
    FW_EACH_INDEX (at, &heads) {
        fw_arena *arena = fw_arena_new(evaluation->scratch);
        place p = {{at.index[FW_BATCH_AXIS], at.index[FW_HEAD_AXIS]}};
        const bool *seen = find_seen_keys(&self, arena, p, heeds_masks);
        for (; p.at[FW_ROW_AXIS] < self.queries[p.at[FW_BATCH_AXIS]].length; p.at[FW_ROW_AXIS]++)
            flag_row(rows.q, query_row(&self, &p));
        for (; p.at[FW_KEY_AXIS] < self.keys[p.at[FW_BATCH_AXIS]].length; p.at[FW_KEY_AXIS]++) {
            if (seen[p.at[FW_KEY_AXIS]] || mixes_scores) flag_row(rows.k, key_row(&self, self.k, self.k_pages, &p));
            if (seen[p.at[FW_KEY_AXIS]]) flag_row(rows.v, key_row(&self, self.v, self.v_pages, &p));
        }
        fw_arena_free(arena);
    }
    return rows;
}
