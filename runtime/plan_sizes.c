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

/* One dim of one tensor, and what it was seen to be. */
typedef struct {
    const char *tensor;
    int axis;
    fw_dim dim;
    int64_t seen;
} equation;

typedef struct {
    fw_arena *arena;
    const fw_sizes *sizes;
    FW_VEC(equation) equations;
    int64_t values[FW_MAX_PLAN_SIZES];
} solver;

static fw_status add_equations(solver *s, const fw_plan *plan, const fw_tensor_shape *shape) {
    if (!shape->name || (shape->rank && !shape->dims)) return FW_FAIL(FW_INVALID, "a shape lacks its name or dims");
    int position = 0;
    FW_TRY(fw_plan_find_tensor(plan, shape->name, 0, &position));
    const fw_plan_tensor_data *tensor = &plan->data.tensors.items[position];
    if (shape->rank != (size_t)tensor->rank)
        return FW_FAIL(FW_INVALID, "%s has %zu dims, and the plan needs %s", shape->name, shape->rank,
                       fw_size_list_text(s->arena, s->sizes, tensor->dims, (size_t)tensor->rank));
    for (int axis = 0; axis < tensor->rank; axis++)
        FW_PUSH(s->arena, s->equations, (equation){tensor->name, axis, tensor->dims[axis], shape->dims[axis]});
    return FW_OK;
}

static int64_t evaluate_at(solver *s, fw_dim dim, size_t unknown, int64_t value) {
    s->values[unknown] = value;
    int64_t result = fw_size_evaluate(s->sizes, dim, s->values);
    s->values[unknown] = FW_NO_SIZE;
    return result;
}

/* Finds the size by bisection, if it is the equation's only unknown and a single value fits. Where none fits it takes
 * a near one, which the final check reports. */
static bool solve_for(solver *s, const equation *e, size_t unknown) {
    const fw_size_variable *size = fw_size_variable_at(s->sizes, unknown);
    int64_t step = size->multiple_of, low = first_value(size), high = last_value(size);
    int64_t at_low = evaluate_at(s, e->dim, unknown, low), at_high = evaluate_at(s, e->dim, unknown, high);
    if (at_low == FW_NO_SIZE || at_high == FW_NO_SIZE || at_low == at_high) return false;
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

/* Takes the sizes that are whole dims. */
static fw_status solve_directly(solver *s) {
    for (size_t i = 0; i < fw_size_variable_count(s->sizes); i++) {
        const fw_size_variable *size = fw_size_variable_at(s->sizes, i);
        FW_EACH (e, s->equations) {
            if (s->values[i] != FW_NO_SIZE || e->dim != size->value) continue;
            FW_TRY(fw_status_within(check_value(size, e->seen), (fw_location){0}, "dim %d of %s", e->axis, e->tensor));
            s->values[i] = e->seen;
        }
    }
    return FW_OK;
}

static bool solve_one_more(solver *s) {
    FW_EACH (e, s->equations) {
        if (fw_size_evaluate(s->sizes, e->dim, s->values) != FW_NO_SIZE) continue;
        for (size_t i = 0; i < fw_size_variable_count(s->sizes); i++)
            if (s->values[i] == FW_NO_SIZE && solve_for(s, e, i)) return true;
    }
    return false;
}

static fw_status check_equation(const solver *s, const equation *e) {
    int64_t wanted = fw_size_evaluate(s->sizes, e->dim, s->values);
    if (wanted == e->seen || wanted == FW_NO_SIZE) return FW_OK;
    const char *formula =
        fw_dim_is_number(e->dim) ? "" : fw_format(s->arena, "%s = ", fw_size_text(s->arena, s->sizes, e->dim));
    return FW_FAIL(FW_INVALID, "dim %d of %s is %" PRId64 ", and the plan needs %s%" PRId64, e->axis, e->tensor,
                   e->seen, formula, wanted);
}

static fw_status infer_sizes(fw_arena *scratch, const fw_plan *plan, const fw_tensor_shape *shapes, size_t shape_count,
                             fw_size_values known, fw_size_value *sizes) {
    solver s = {.arena = scratch, .sizes = plan->data.sizes};
    FW_TRY(fw_plan_take_sizes(plan, known, s.values));
    for (size_t i = 0; i < shape_count; i++) FW_TRY(add_equations(&s, plan, &shapes[i]));
    FW_TRY(solve_directly(&s));
    while (solve_one_more(&s)) continue;
    FW_EACH (e, s.equations) FW_TRY(check_equation(&s, e));
    FW_TRY(fw_plan_require_sizes(plan, s.values));
    for (size_t i = 0; i < fw_plan_size_count(plan); i++)
        sizes[i] = (fw_size_value){fw_size_variable_at(s.sizes, i)->name, s.values[i]};
    return FW_OK;
}

fw_status fw_plan_infer_sizes(const fw_plan *plan, const fw_tensor_shape *shapes, size_t shape_count,
                              fw_size_values known, fw_size_value *sizes) {
    if (!plan || (shape_count && !shapes) || (!sizes && fw_plan_size_count(plan)))
        return FW_FAIL(FW_INVALID, "fw_plan_infer_sizes: an argument is NULL");
    FW_RETURN_GUARDED(scratch, infer_sizes(scratch, plan, shapes, shape_count, known, sizes));
}
