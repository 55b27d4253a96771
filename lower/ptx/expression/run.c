/* What stays the same, or steps evenly, within short runs of points. Vector copies and shared scales rest on it. */
#include "lower/ptx/expression/expression.h"

typedef struct {
    fw_expressions *set;
    int axis, run;
} runs;

static fw_dim if_uniform(void *context, fw_expr *value, int64_t most) {
    const runs *r = context;
    return fw_is_uniform_within_runs(r->set, value, r->axis, r->run) ? fw_expr_as_index(r->set, value, most)
                                                                     : FW_NO_SIZE;
}

bool fw_steps_within_runs(fw_expressions *set, fw_dim index, int axis, int run, int step, fw_dim *first) {
    fw_sizes *sizes = set->sizes;
    runs context = {set, axis, run};
    fw_point point = {{0}};
    for (int other = 0; other < set->rank; other++) point.at[other] = set->coordinates[other];
    int64_t last_run = fw_size_most(sizes, point.at[axis]) / run;
    point.at[axis] = last_run ? fw_size_mul(sizes, fw_size_declare(sizes, "run", 0, last_run, 1), run) : 0;
    fw_dim start = fw_index_at(set, index, &point, run > 1 ? if_uniform : NULL, &context);
    if (first) *first = start;
    if (run == 1 || start == FW_NO_SIZE) return start != FW_NO_SIZE;
    fw_dim within = fw_size_declare(sizes, "within", 0, run - 1, 1);
    point.at[axis] = fw_size_add(sizes, point.at[axis], within);
    return fw_size_sub(sizes, fw_index_at(set, index, &point, if_uniform, &context), start) ==
           fw_size_mul(sizes, within, step);
}

bool fw_is_uniform_within_runs(fw_expressions *set, const fw_expr *expr, int axis, int run) {
    if (!fw_has_axis(expr->axes, axis) || run == 1) return true;
    /* Operands are shared, so the answers are kept. */
    const int64_t key[] = {-2, (int64_t)expr->id, axis, run};
    const bool *known = fw_map_find(&set->interned, key, sizeof key);
    if (known) return *known;
    bool is_uniform = expr->kind != FW_EXPR_ANCHOR && fw_steps_within_runs(set, expr->index, axis, run, 0, NULL) &&
                      fw_steps_within_runs(set, expr->guard, axis, run, 0, NULL);
    for (size_t i = 0; i < FW_COUNT(expr->operands) && expr->operands[i]; i++)
        is_uniform = is_uniform && fw_is_uniform_within_runs(set, expr->operands[i], axis, run);
    return *(bool *)fw_map_insert(set->arena, &set->interned, key, sizeof key, sizeof is_uniform) = is_uniform;
}
