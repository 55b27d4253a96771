/* Gather, scatter and top-k. */
#include "ir/evaluate/primitives.h"

#include <math.h>
#include <stdlib.h>

void fw_evaluate_gather(fw_evaluation *evaluation) {
    int64_t axis = fw_int_value(evaluation, "axis");
    const fw_array *x = fw_operand(evaluation, 0);
    const fw_array *indices = fw_operand(evaluation, 1);
    fw_array *y = fw_result(evaluation, 0);
    y->type = fw_result_type(evaluation, 0);
    FW_EACH_INDEX (at, y) {
        fw_array_cursor from = at;
        from.index[axis] = indices->values[fw_offset_at(indices, at.index, y->rank)].integer;
        bool is_inside = from.index[axis] >= 0 && from.index[axis] < x->dims[axis];
        y->values[at.offset] =
            is_inside ? fw_element_as(x, fw_offset_at(x, from.index, y->rank), y->type) : fw_zero_of(y->type);
    }
}

void fw_link_gather(fw_evaluation *evaluation) {
    fw_link_aligned(evaluation, fw_result(evaluation, 0), ~0U);
    evaluation->operands[0].links[fw_int_value(evaluation, "axis")] = 0;
}

/* The element of x that an update goes to, or -1. */
static int64_t destination(const fw_evaluation *evaluation, int64_t axis, fw_array_cursor at) {
    const fw_array *x = fw_operand(evaluation, 0);
    const fw_array *indices = fw_operand(evaluation, 1);
    at.index[axis] = indices->values[fw_offset_at(indices, at.index, x->rank)].integer;
    return at.index[axis] >= 0 && at.index[axis] < x->dims[axis] ? fw_offset_at(x, at.index, x->rank) : -1;
}

static void scatter_by_setting(fw_evaluation *evaluation, int64_t axis) {
    const fw_array *x = fw_operand(evaluation, 0);
    const fw_array *updates = fw_operand(evaluation, 2);
    fw_array *y = fw_result(evaluation, 0);
    y->type = fw_result_type(evaluation, 0);
    for (int64_t i = 0; i < x->count; i++) y->values[i] = fw_element_as(x, i, y->type);
    FW_EACH_INDEX (at, updates) {
        int64_t offset = destination(evaluation, axis, at);
        if (offset >= 0) y->values[offset] = fw_element_as(updates, at.offset, y->type);
    }
}

static void scatter_by_adding(fw_evaluation *evaluation, int64_t axis) {
    fw_accumulator empty = fw_start_accumulating(evaluation, FW_OP_REDUCE_SUM);
    fw_array x = fw_array_as(evaluation->scratch, fw_operand(evaluation, 0), empty.compute);
    fw_array updates = fw_array_as(evaluation->scratch, fw_operand(evaluation, 2), empty.compute);
    /* Each element's updates, as a list through `earlier`. Offsets count from 1, so that 0 ends a list. */
    int64_t *latest = FW_NEW(evaluation->scratch, int64_t, x.count);
    int64_t *earlier = FW_NEW(evaluation->scratch, int64_t, updates.count);
    FW_EACH_INDEX (at, &updates) {
        int64_t offset = destination(evaluation, axis, at);
        if (offset < 0) continue;
        earlier[at.offset] = latest[offset];
        latest[offset] = at.offset + 1;
    }
    fw_array *y = fw_result(evaluation, 0);
    y->type = empty.compute;
    for (int64_t offset = 0; offset < y->count; offset++) {
        fw_accumulator sum = empty;
        fw_add_term(&sum, x.values[offset]);
        for (int64_t update = latest[offset]; update; update = earlier[update - 1])
            fw_add_term(&sum, updates.values[update - 1]);
        y->values[offset] = fw_accumulated(&sum, evaluation->variation);
    }
}

void fw_evaluate_scatter(fw_evaluation *evaluation) {
    (fw_chose(evaluation, "mode", "add") ? scatter_by_adding : scatter_by_setting)(evaluation,
                                                                                   fw_int_value(evaluation, "axis"));
}

typedef struct {
    int64_t key; /* ascending keys give the order wanted */
    int64_t index;
} candidate;

/* An integer that orders values as top_k does: NaN is the greatest, and the two zeros are equal. */
static int64_t ordering_key(fw_dtype type, fw_scalar value) {
    if (!fw_is_float(type)) return value.integer;
    if (isnan(value.real)) return INT64_MAX;
    return signbit(value.real) ? -(value.integer & INT64_MAX) : value.integer;
}

static int compare_candidates(const void *left, const void *right) {
    const candidate *a = left;
    const candidate *b = right;
    if (a->key != b->key) return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void fw_evaluate_top_k(fw_evaluation *evaluation) {
    unsigned axis = 1U << fw_int_value(evaluation, "axis");
    bool takes_largest = fw_flag_value(evaluation, "largest");
    const fw_array *x = fw_operand(evaluation, 0);
    fw_array *values = fw_result(evaluation, 0);
    fw_array *indices = fw_result(evaluation, 1);
    values->type = x->type;
    if (indices) indices->type = FW_I64;
    fw_groups from = fw_group_elements(evaluation->scratch, x, axis);
    fw_groups to = fw_group_elements(evaluation->scratch, values, axis);
    candidate *order = FW_NEW(evaluation->scratch, candidate, from.length);
    for (int64_t line = 0; line < from.count; line++) {
        const fw_scalar *elements = x->values + from.starts[line];
        for (int64_t i = 0; i < from.length; i++) {
            int64_t key = ordering_key(x->type, elements[from.members[i]]);
            order[i] = (candidate){takes_largest ? ~key : key, i};
        }
        qsort(order, (size_t)from.length, sizeof *order, compare_candidates);
        for (int64_t i = 0; i < to.length; i++) {
            values->values[to.starts[line] + to.members[i]] = elements[from.members[order[i].index]];
            if (indices) indices->values[to.starts[line] + to.members[i]].integer = order[i].index;
        }
    }
}
