#include "ir/evaluate/composite.h"

#include <math.h>

typedef struct {
    fw_evaluation *evaluation;
    const fw_array *q, *k, *v;
    fw_array *o, *lse;
    double scale;
    fw_array coordinates[FW_ATTENTION_RANK];
    fw_region *score, *mask;
} attention;

/* The scores of some of q's heads. */
typedef struct {
    fw_array scores;
    int64_t first_head; /* counted through q's batch and head axes together */
} slab;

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
    for (int axis = 0; axis < FW_FEATURE_AXIS; axis++) {
        q->links[axis] = axis + 1;
        for (size_t i = 0; i < evaluation->result_count; i++) evaluation->results[i].links[axis] = axis + 1;
        if (axis != FW_ROW_AXIS) k->links[axis] = v->links[axis] = axis + 1;
    }
}

/* The first element of the head of k or v that serves one of q's. Grouped heads are held whole. */
static const fw_scalar *memory_of(const attention *self, const fw_array *memory, int64_t query_head) {
    const fw_array *q = self->q;
    int64_t batch = query_head / q->dims[FW_HEAD_AXIS];
    int64_t head = query_head % q->dims[FW_HEAD_AXIS];
    int64_t group_size = q->whole_dims[FW_HEAD_AXIS] / memory->whole_dims[FW_HEAD_AXIS];
    if (group_size > 1) head = fw_position(q, FW_HEAD_AXIS, head) / group_size;
    int64_t head_size = memory->dims[FW_ROW_AXIS] * memory->dims[FW_FEATURE_AXIS];
    return memory->values + (batch * memory->dims[FW_HEAD_AXIS] + head) * head_size;
}

static int64_t query_head_at(const slab *part, const fw_cursor *at) {
    return part->first_head + at->index[FW_BATCH_AXIS] * part->scores.dims[FW_HEAD_AXIS] + at->index[FW_HEAD_AXIS];
}

static void multiply_queries_by_keys(const attention *self, slab *part) {
    int64_t rows = self->q->dims[FW_ROW_AXIS];
    int64_t features = self->q->dims[FW_FEATURE_AXIS];
    FW_EACH_INDEX (at, &part->scores) {
        int64_t head = query_head_at(part, &at);
        const fw_scalar *query = self->q->values + (head * rows + at.index[FW_ROW_AXIS]) * features;
        const fw_scalar *key = memory_of(self, self->k, head) + at.index[FW_FEATURE_AXIS] * features;
        double product = 0;
        for (int64_t i = 0; i < features; i++) product += query[i].real * key[i].real;
        part->scores.values[at.offset].real = product * self->scale;
    }
}

static void modify_scores(const attention *self, fw_arena *arena, fw_array *scores) {
    const fw_array *at = self->coordinates;
    fw_array modified = fw_call_region(arena, self->score, (fw_array[]){*scores, at[0], at[1], at[2], at[3]}, scores);
    FW_EACH_INDEX (cursor, scores)
        scores->values[cursor.offset] = modified.values[fw_offset_at(&modified, cursor.index, scores->rank)];
}

static bool *find_visible_keys(const attention *self, fw_arena *arena, const fw_array *scores) {
    bool is_causal = !fw_chose(self->evaluation, "causal", "none");
    int64_t lead = fw_chose(self->evaluation, "causal", "bottom_right")
                       ? scores->whole_dims[FW_FEATURE_AXIS] - scores->whole_dims[FW_ROW_AXIS]
                       : 0;
    fw_array mask = self->mask ? fw_call_region(arena, self->mask, self->coordinates, scores) : (fw_array){0};
    bool *visible = FW_NEW(arena, bool, scores->count);
    FW_EACH_INDEX (at, scores) {
        int64_t row = fw_position(scores, FW_ROW_AXIS, at.index[FW_ROW_AXIS]);
        visible[at.offset] = (!is_causal || at.index[FW_FEATURE_AXIS] <= row + lead) &&
                             (!self->mask || mask.values[fw_offset_at(&mask, at.index, scores->rank)].integer);
    }
    return visible;
}

/* `row` counts through q's batch, head and row axes together. */
static void average_values(const attention *self, int64_t row, const fw_scalar *scores, const bool *visible) {
    int64_t keys = self->v->dims[FW_ROW_AXIS];
    int64_t features = self->v->dims[FW_FEATURE_AXIS];
    const fw_scalar *values = memory_of(self, self->v, row / self->q->dims[FW_ROW_AXIS]);
    fw_scalar *o = self->o->values + row * features;
    double greatest = -INFINITY;
    double total = 0;
    for (int64_t key = 0; key < keys; key++)
        if (visible[key]) greatest = fmax(greatest, scores[key].real);
    double shift = greatest == -INFINITY ? 0 : greatest;
    for (int64_t key = 0; key < keys; key++) {
        if (!visible[key]) continue;
        double weight = exp(scores[key].real - shift);
        double rounded = rounded_to(self->v->type, weight);
        total += weight;
        for (int64_t i = 0; i < features; i++) o[i].real += rounded * values[key * features + i].real;
    }
    for (int64_t i = 0; i < features; i++) o[i].real = total == 0 ? 0 : o[i].real / total;
    set_real(self->lse, row, shift + log(total));
}

static void attend(const attention *self, slab part) {
    fw_arena *arena = fw_arena_new(self->evaluation->scratch);
    fw_array_allocate(arena, &part.scores);
    multiply_queries_by_keys(self, &part);
    if (self->score) modify_scores(self, arena, &part.scores);
    const bool *visible = find_visible_keys(self, arena, &part.scores);
    const int64_t *dims = part.scores.dims;
    int64_t keys = dims[FW_FEATURE_AXIS];
    int64_t first_row = part.first_head * dims[FW_ROW_AXIS];
    for (int64_t row = 0; row < dims[FW_BATCH_AXIS] * dims[FW_HEAD_AXIS] * dims[FW_ROW_AXIS]; row++)
        average_values(self, first_row + row, part.scores.values + row * keys, visible + row * keys);
    fw_arena_free(arena);
}

/* The shape of the scores of all the rows that q holds. */
static fw_array shape_of_scores(const attention *self) {
    const int64_t *whole = self->q->whole_dims;
    fw_array scores = fw_array_shape(FW_F64, FW_ATTENTION_RANK,
                                     (int64_t[]){whole[0], whole[1], whole[2], self->k->dims[FW_ROW_AXIS]});
    for (int axis = 0; axis < FW_FEATURE_AXIS; axis++)
        fw_select_positions(&scores, axis, self->q->positions[axis], self->q->dims[axis]);
    return scores;
}

static fw_array coordinates_along(fw_arena *arena, const fw_array *scores, int axis) {
    int64_t dims[FW_ATTENTION_RANK] = {1, 1, 1, 1};
    dims[axis] = scores->whole_dims[axis];
    fw_array coordinates = fw_array_shape(FW_I32, FW_ATTENTION_RANK, dims);
    fw_array_allocate(arena, &coordinates);
    for (int64_t i = 0; i < coordinates.count; i++) coordinates.values[i].integer = i;
    return coordinates;
}

void fw_evaluate_attention(fw_evaluation *evaluation) {
    attention self = {evaluation,
                      operand(evaluation, "q"),
                      operand(evaluation, "k"),
                      operand(evaluation, "v"),
                      result(evaluation, "o"),
                      result(evaluation, "lse"),
                      .score = fw_prepare_region(evaluation, "score"),
                      .mask = fw_prepare_region(evaluation, "mask")};
    self.scale = real_or(operand(evaluation, "scale"), 0, 1 / sqrt((double)self.q->dims[FW_FEATURE_AXIS]));
    fw_array scores = shape_of_scores(&self);
    for (int axis = 0; axis < FW_ATTENTION_RANK; axis++)
        self.coordinates[axis] = coordinates_along(evaluation->scratch, &scores, axis);
    if (!modifies_elementwise(evaluation)) {
        attend(&self, (slab){scores, 0});
        return;
    }
    /* A head at a time, to bound the memory. */
    fw_array heads = fw_array_shape(FW_F64, FW_ROW_AXIS, scores.dims);
    FW_EACH_INDEX (at, &heads) {
        slab part = {scores, at.offset};
        int64_t positions[FW_ROW_AXIS];
        for (int axis = 0; axis < FW_ROW_AXIS; axis++) {
            positions[axis] = fw_position(&scores, axis, at.index[axis]);
            fw_select_positions(&part.scores, axis, &positions[axis], 1);
        }
        attend(&self, part);
    }
}
