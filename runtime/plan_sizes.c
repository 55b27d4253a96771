/* The values of a plan's named sizes: checking those given, and reading others off tensors' dims. */
#include "runtime/loaded_plan.h"

#include "base/integer.h"

#include <inttypes.h>

static int64_t first_value(const fw_size_variable *size) { return fw_round_up(size->least, size->multiple_of); }
static int64_t last_value(const fw_size_variable *size) { return size->most - size->most % size->multiple_of; }

static fw_status check_value(const fw_size_variable *size, int64_t value) {
    if (value < size->least || value > size->most)
        return FW_FAIL(FW_INVALID, "size %s is %" PRId64 ", outside the plan's range %" PRId64 "..%" PRId64, size->name,
                       value, size->least, size->most);
    if (value % size->multiple_of)
        return FW_FAIL(FW_INVALID, "size %s is %" PRId64 ", and the plan needs a multiple of %" PRId64, size->name,
                       value, size->multiple_of);
    return FW_OK;
}

fw_status fw_plan_take_sizes(const fw_plan *plan, fw_size_values given, int64_t *values) {
    const fw_sizes *sizes = plan->data.sizes;
    size_t count = fw_size_variable_count(sizes);
    for (size_t i = 0; i < count; i++) values[i] = FW_NO_SIZE;
    for (size_t i = 0; i < given.count; i++) {
        if (!given.items || !given.items[i].name) return FW_FAIL(FW_INVALID, "size value %zu has no name", i);
        fw_size_value item = given.items[i];
        int number = fw_size_find(sizes, item.name);
        if (number < 0) return FW_FAIL(FW_INVALID, "%s has no size named %s", plan->data.name, item.name);
        if (values[number] != FW_NO_SIZE) return FW_FAIL(FW_INVALID, "size %s is given twice", item.name);
        FW_TRY(check_value(fw_size_variable_at(sizes, (size_t)number), item.value));
        values[number] = item.value;
    }
    for (size_t i = 0; i < count; i++) {
        if (values[i] != FW_NO_SIZE) continue;
        const fw_size_variable *size = fw_size_variable_at(sizes, i);
        if (!plan->uses_size[i] || first_value(size) == last_value(size)) values[i] = first_value(size);
    }
    return FW_OK;
}

fw_status fw_plan_require_sizes(const fw_plan *plan, const int64_t *values) {
    for (size_t i = 0; i < fw_plan_size_count(plan); i++)
        if (values[i] == FW_NO_SIZE)
            return FW_FAIL(FW_INVALID, "%s needs a value for size %s", plan->data.name,
                           fw_size_variable_at(plan->data.sizes, i)->name);
    return FW_OK;
}

/* One dim or stride of one tensor, and what it was seen to be. */
typedef struct {
    const char *tensor, *part;
    int axis;
    fw_dim dim;
    int64_t seen;
} equation;

typedef struct {
    const fw_sizes *sizes;
    fw_sightings sightings;
    int64_t *values;
    bool has_progressed;
} solver;

static fw_status for_each_equation(solver *s, fw_status (*visit)(solver *, const equation *)) {
    for (size_t i = 0; i < s->sightings.count; i++) {
        fw_sighting seen;
        FW_TRY(s->sightings.get(s->sightings.context, i, &seen));
        const fw_plan_tensor_data *tensor = seen.tensor;
        bool strides_matter = seen.has_strides;
        for (int axis = 0; axis < tensor->rank; axis++) {
            FW_TRY(visit(s, &(equation){tensor->name, "dim", axis, tensor->dims[axis], seen.dims[axis]}));
            strides_matter &= seen.dims[axis] != 0;
        }
        for (int axis = 0; axis < tensor->rank && strides_matter; axis++)
            if (seen.dims[axis] != 1)
                FW_TRY(visit(s, &(equation){tensor->name, "stride", axis, tensor->strides[axis], seen.strides[axis]}));
    }
    return FW_OK;
}

/* INT64_MAX if it overflows, or needs another unknown. */
static int64_t evaluate_at(solver *s, fw_dim dim, size_t unknown, int64_t value) {
    s->values[unknown] = value;
    int64_t result = fw_size_evaluate(s->sizes, dim, s->values);
    s->values[unknown] = FW_NO_SIZE;
    return result == FW_NO_SIZE ? INT64_MAX : result;
}

/* Finds the size by bisection, if it is the equation's only unknown and a single value fits. Where none fits it takes
 * a near one, which the final check reports. */
static bool solve_for(solver *s, const equation *e, size_t unknown) {
    const fw_size_variable *size = fw_size_variable_at(s->sizes, unknown);
    int64_t step = size->multiple_of, low = first_value(size), high = last_value(size);
    int64_t at_low = evaluate_at(s, e->dim, unknown, low), at_high = evaluate_at(s, e->dim, unknown, high);
    if (at_low == INT64_MAX || at_low == at_high) return false;
    while (low < high) {
        int64_t middle = low + (high - low) / step / 2 * step;
        int64_t at_middle = evaluate_at(s, e->dim, unknown, middle);
        if (at_low < at_high ? at_middle < e->seen : at_middle > e->seen)
            low = middle + step;
        else
            high = middle;
    }
    if (low < last_value(size) && evaluate_at(s, e->dim, unknown, low + step) == e->seen) return false;
    s->values[unknown] = low;
    return true;
}

/* Takes a size that is a whole dim or stride. */
static fw_status solve_directly(solver *s, const equation *e) {
    for (size_t i = 0; !fw_dim_is_number(e->dim) && i < fw_size_variable_count(s->sizes); i++) {
        const fw_size_variable *size = fw_size_variable_at(s->sizes, i);
        if (s->values[i] != FW_NO_SIZE || e->dim != size->value) continue;
        FW_TRY(
            fw_status_within(check_value(size, e->seen), (fw_location){0}, "%s %d of %s", e->part, e->axis, e->tensor));
        s->values[i] = e->seen;
    }
    return FW_OK;
}

static fw_status solve_by_search(solver *s, const equation *e) {
    for (size_t i = 0; i < fw_size_variable_count(s->sizes); i++)
        if (s->values[i] == FW_NO_SIZE && fw_size_evaluate(s->sizes, e->dim, s->values) == FW_NO_SIZE)
            s->has_progressed |= solve_for(s, e, i);
    return FW_OK;
}

static bool has_unknown(const solver *s) {
    for (size_t i = 0; i < fw_size_variable_count(s->sizes); i++)
        if (s->values[i] == FW_NO_SIZE) return true;
    return false;
}

static fw_status describe_mismatch(fw_arena *scratch, const solver *s, const equation *e, int64_t wanted) {
    const char *formula =
        fw_dim_is_number(e->dim) ? "" : fw_format(scratch, "%s = ", fw_size_text(scratch, s->sizes, e->dim));
    return FW_FAIL(FW_INVALID, "%s %d of %s is %" PRId64 ", and the plan needs %s%" PRId64, e->part, e->axis, e->tensor,
                   e->seen, formula, wanted);
}

static fw_status check_equation(solver *s, const equation *e) {
    int64_t wanted = fw_size_evaluate(s->sizes, e->dim, s->values);
    if (wanted == e->seen || (wanted == FW_NO_SIZE && has_unknown(s))) return FW_OK;
    if (wanted == FW_NO_SIZE) return FW_FAIL(FW_INVALID, "%s is too large at these sizes", e->tensor);
    FW_RETURN_GUARDED(scratch, describe_mismatch(scratch, s, e, wanted));
}

fw_status fw_plan_solve_sizes(const fw_plan *plan, fw_sightings sightings, fw_size_values known, fw_size_value *sizes) {
    int64_t values[FW_MAX_PLAN_SIZES] = {0};
    solver s = {plan->data.sizes, sightings, values, .has_progressed = true};
    FW_TRY(fw_plan_take_sizes(plan, known, values));
    if (has_unknown(&s)) FW_TRY(for_each_equation(&s, solve_directly));
    while (s.has_progressed && has_unknown(&s)) {
        s.has_progressed = false;
        FW_TRY(for_each_equation(&s, solve_by_search));
    }
    FW_TRY(for_each_equation(&s, check_equation));
    FW_TRY(fw_plan_require_sizes(plan, values));
    for (size_t i = 0; i < fw_plan_size_count(plan); i++)
        sizes[i] = (fw_size_value){fw_size_variable_at(s.sizes, i)->name, values[i]};
    return FW_OK;
}

static fw_status describe_wrong_rank(fw_arena *scratch, const fw_plan *plan, const fw_plan_tensor_data *tensor,
                                     int64_t rank) {
    return FW_FAIL(FW_INVALID, "%s has %" PRId64 " dims, and the plan needs %s", tensor->name, rank,
                   fw_size_list_text(scratch, plan->data.sizes, tensor->dims, (size_t)tensor->rank));
}

static fw_status refuse_rank(const fw_plan *plan, const fw_plan_tensor_data *tensor, int64_t rank) {
    FW_RETURN_GUARDED(scratch, describe_wrong_rank(scratch, plan, tensor, rank));
}

fw_status fw_plan_sight(const fw_plan *plan, int position, const int64_t *dims, int64_t rank, fw_sighting *out) {
    *out = (fw_sighting){&plan->data.tensors.items[position]};
    if (rank != out->tensor->rank) return refuse_rank(plan, out->tensor, rank);
    if (rank && !dims) return FW_FAIL(FW_INVALID, "the dims of %s are NULL", out->tensor->name);
    for (int axis = 0; axis < rank; axis++) out->dims[axis] = dims[axis];
    return FW_OK;
}

typedef struct {
    const fw_plan *plan;
    const fw_tensor_shape *shapes;
} shape_list;

static fw_status sight_shape(const void *context, size_t index, fw_sighting *out) {
    const shape_list *list = context;
    const fw_tensor_shape *shape = &list->shapes[index];
    if (!shape->name) return FW_FAIL(FW_INVALID, "a shape lacks its name");
    int position = 0;
    FW_TRY(fw_plan_find_tensor(list->plan, shape->name, 0, &position));
    return fw_plan_sight(list->plan, position, shape->dims, (int64_t)shape->rank, out);
}

fw_status fw_plan_infer_sizes(const fw_plan *plan, const fw_tensor_shape *shapes, size_t shape_count,
                              fw_size_values known, fw_size_value *sizes) {
    if (!plan || (shape_count && !shapes) || (!sizes && fw_plan_size_count(plan)))
        return FW_FAIL(FW_INVALID, "fw_plan_infer_sizes: an argument is NULL");
    return fw_plan_solve_sizes(plan, (fw_sightings){shape_count, sight_shape, &(shape_list){plan, shapes}}, known,
                               sizes);
}
