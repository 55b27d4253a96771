/* Views. Each is a map from a position in the result to one in an operand. */
#include "base/integer.h"
#include "ir/evaluate/primitives.h"

/* All views but reshape and concat read position `start + step * i` along axis `axis` for position i of the result. */
typedef struct {
    int axis; /* of the result */
    int64_t start, step;
} axis_map;

typedef struct {
    const fw_evaluation *evaluation;
    fw_op op;
    axis_map maps[FW_MAX_RANK]; /* for each axis of the operand */
    bool repeats_edges;
    int joined_axis;
} view;

typedef struct {
    size_t operand;
    int64_t position[FW_MAX_RANK];
} source;

enum { PAD_VALUE = 1 };

static void map_slice(view *self) {
    int64_t axis = fw_int_value(self->evaluation, "axis");
    self->maps[axis].start = fw_int_value(self->evaluation, "start");
    self->maps[axis].step = fw_int_value(self->evaluation, "step");
}

static void map_pad(view *self, const fw_array *x) {
    const fw_evaluation *evaluation = self->evaluation;
    size_t count = fw_node_ints(evaluation->graph, evaluation->node, "before").count;
    for (size_t i = 0; i < count; i++) self->maps[x->rank - count + i].start = -fw_ints_value(evaluation, "before", i);
    self->repeats_edges = fw_chose(evaluation, "mode", "edge");
}

static view view_of(const fw_evaluation *evaluation) {
    view self = {.evaluation = evaluation, .op = fw_node_op(evaluation->graph, evaluation->node)};
    const fw_array *x = &evaluation->operands[0];
    int new_axes = evaluation->results[0].rank - x->rank;
    unsigned reversed = self.op == FW_OP_REVERSE ? fw_axes_mask(evaluation->graph, evaluation->node) : 0;
    for (int axis = 0; axis < x->rank; axis++) {
        self.maps[axis] = reversed >> axis & 1 ? (axis_map){axis, x->whole_dims[axis] - 1, -1} : (axis_map){axis, 0, 1};
        if (self.op == FW_OP_BROADCAST) self.maps[axis] = (axis_map){axis + new_axes, 0, x->whole_dims[axis] != 1};
    }
    if (self.op == FW_OP_TRANSPOSE)
        for (int axis = 0; axis < x->rank; axis++) self.maps[fw_ints_value(evaluation, "order", axis)].axis = axis;
    if (self.op == FW_OP_SLICE) map_slice(&self);
    if (self.op == FW_OP_PAD) map_pad(&self, x);
    if (self.op == FW_OP_CONCAT) self.joined_axis = (int)fw_int_value(evaluation, "axis");
    return self;
}

static source reshaped_source(const fw_array *x, const fw_array *y, const int64_t *index) {
    int64_t offset = fw_whole_offset(y, index);
    source from = {0};
    for (int axis = x->rank - 1; axis >= 0; offset /= x->whole_dims[axis--])
        from.position[axis] = offset % x->whole_dims[axis];
    return from;
}

static source source_of(const view *self, const int64_t *index) {
    const fw_array *x = self->evaluation->operands;
    const fw_array *y = self->evaluation->results;
    if (self->op == FW_OP_RESHAPE) return reshaped_source(x, y, index);
    source from = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        axis_map map = self->maps[axis];
        int64_t position = map.start + map.step * fw_position(y, map.axis, index[map.axis]);
        if (self->op == FW_OP_PAD && (position < 0 || position >= x->whole_dims[axis])) {
            if (!self->repeats_edges) return (source){.operand = PAD_VALUE};
            position = position < 0 ? 0 : x->whole_dims[axis] - 1;
        }
        from.position[axis] = position;
    }
    if (self->op == FW_OP_CONCAT)
        for (int axis = self->joined_axis; from.position[axis] >= x[from.operand].whole_dims[axis]; from.operand++)
            from.position[axis] -= x[from.operand].whole_dims[axis];
    return from;
}

void fw_evaluate_view(fw_evaluation *evaluation) {
    view self = view_of(evaluation);
    fw_array *y = fw_result(evaluation, 0);
    y->type = fw_result_type(evaluation, 0);
    FW_EACH_INDEX (at, y) {
        source from = source_of(&self, at.index);
        const fw_array *x = fw_operand(evaluation, from.operand);
        int64_t offset = 0;
        for (int axis = 0; x && axis < x->rank; axis++)
            offset = offset * x->dims[axis] + fw_index_of(x, axis, from.position[axis]);
        y->values[at.offset] = x ? fw_element_as(x, offset, y->type) : fw_zero_of(y->type);
    }
}

void fw_flag_view_sources(const fw_evaluation *evaluation, const bool *result, bool *const *operands) {
    view self = view_of(evaluation);
    FW_EACH_INDEX (at, evaluation->results) {
        if (!result[at.offset]) continue;
        source from = source_of(&self, at.index);
        const fw_array *x = fw_operand(evaluation, from.operand);
        if (x && operands[from.operand]) operands[from.operand][fw_whole_offset(x, from.position)] = true;
    }
}

/* A set of positions along an axis is a bit for each. */
static uint64_t *new_set(fw_arena *arena, int64_t length) { return FW_NEW(arena, uint64_t, fw_divide_up(length, 64)); }
static void add_to_set(uint64_t *set, int64_t position) { set[position / 64] |= UINT64_C(1) << position % 64; }

static void select_set(fw_arena *arena, fw_array *shape, int axis, const uint64_t *set) {
    FW_VEC(int64_t) positions = {0};
    for (int64_t word = 0; word < fw_divide_up(shape->whole_dims[axis], 64); word++)
        for (uint64_t rest = set[word]; rest; rest &= rest - 1)
            FW_PUSH(arena, positions, word * 64 + __builtin_ctzll(rest));
    fw_select_positions(shape, axis, positions.items, (int64_t)positions.count);
}

static void narrow_axis(const view *self, fw_array *x, int axis, axis_map map) {
    const fw_array *y = self->evaluation->results;
    int64_t length = x->whole_dims[axis];
    if (!y->positions[map.axis] && y->dims[map.axis] >= length) return;
    uint64_t *read = new_set(self->evaluation->scratch, length);
    for (int64_t i = 0; i < y->dims[map.axis]; i++) {
        int64_t position = map.start + map.step * fw_position(y, map.axis, i);
        if (self->repeats_edges) position = fw_greater(0, fw_lesser(position, length - 1));
        if (position >= 0 && position < length) add_to_set(read, position);
    }
    select_set(self->evaluation->scratch, x, axis, read);
}

/* Narrows axes `first` to before `end` of x, which hold the same elements as the axes of `run`. */
static void narrow_reshaped_run(fw_arena *arena, fw_array *x, int first, int end, const fw_array *run) {
    if (run->count == fw_array_shape(run->type, run->rank, run->whole_dims).count) return;
    int64_t stride = 1;
    for (int axis = end - 1; axis >= first; stride *= x->whole_dims[axis--]) {
        uint64_t *read = new_set(arena, x->whole_dims[axis]);
        FW_EACH_INDEX (at, run) add_to_set(read, fw_whole_offset(run, at.index) / stride % x->whole_dims[axis]);
        select_set(arena, x, axis, read);
    }
}

/* The axes of both sides fall into runs of equal size, each independent of the others. */
static void narrow_reshaped(fw_arena *arena, fw_array *x, const fw_array *y) {
    for (int x_end = 0, y_end = 0; x_end < x->rank;) {
        int x_first = x_end;
        int y_first = y_end;
        int64_t x_size = x->whole_dims[x_end++];
        for (int64_t y_size = 1; y_size != x_size;) {
            if (y_size < x_size)
                y_size *= y->whole_dims[y_end++];
            else
                x_size *= x->whole_dims[x_end++];
        }
        fw_array run = fw_array_shape(y->type, y_end - y_first, y->whole_dims + y_first);
        for (int axis = y_first; axis < y_end; axis++)
            fw_select_positions(&run, axis - y_first, y->positions[axis], y->dims[axis]);
        narrow_reshaped_run(arena, x, x_first, x_end, &run);
    }
}

void fw_narrow_view_operands(fw_evaluation *evaluation) {
    view self = view_of(evaluation);
    if (self.op == FW_OP_RESHAPE) {
        narrow_reshaped(evaluation->scratch, evaluation->operands, evaluation->results);
        return;
    }
    for (size_t i = 0; i < (self.op == FW_OP_CONCAT ? evaluation->operand_count : 1); i++) {
        fw_array *x = &evaluation->operands[i];
        for (int axis = 0; axis < x->rank; axis++) narrow_axis(&self, x, axis, self.maps[axis]);
        if (self.op == FW_OP_CONCAT) self.maps[self.joined_axis].start -= x->whole_dims[self.joined_axis];
    }
}
