/* Scatter, as a few sweeps: copy x, then apply the updates, then round if they were added in a wider type.
 * Updates that a product computes are applied by that product's epilogue. */
#include "ir/infer.h"
#include "lower/ptx/expression/space.h"
#include "lower/ptx/family/sweep.h"
#include "lower/ptx/matmul/matmul.h"

/* Up to this many updates along the axis are applied in order by one thread, which settles duplicates at no cost. */
enum { MOST_SERIAL_UPDATES = 16 };

typedef struct {
    fw_task *task;
    fw_tensor x, indices, updates, y;
    int axis;
    bool adds, is_serial;
    fw_dtype working_type;
    bool has_accumulator; /* since y's type is not the working type */
    fw_buffer accumulator, winners;
} scatter;

/* A set over the dims of `over`. */
static fw_expressions *start_set(const scatter *s, fw_tensor over, fw_subscript *index) {
    fw_expressions *set = fw_expressions_new(s->task->arena, s->task->sizes, s->task->body);
    *index = fw_add_axes_of(set, fw_type_of(set->body, over));
    return set;
}

static fw_source *dense_scratch(fw_expressions *set, fw_buffer buffer, const fw_type *type, const fw_subscript *index,
                                fw_dim *offset) {
    fw_dim strides[FW_MAX_RANK];
    fw_row_major_strides(set->sizes, type, strides);
    *offset = fw_offset_of(set, strides, index, type->rank);
    return fw_scratch_source(set, buffer, type->dtype, fw_size_product(set->sizes, type->dims, (size_t)type->rank));
}

static fw_type accumulator_type(const scatter *s) {
    fw_type type = *fw_type_of(s->task->body, s->y);
    type.dtype = s->working_type;
    return type;
}

/* For each place that the indices can name, the last update that names it. */
static fw_type winners_type(const scatter *s) {
    fw_type type = *fw_type_of(s->task->body, s->indices);
    type.dtype = fw_size_most(s->task->sizes, fw_type_of(s->task->body, s->updates)->dims[s->axis]) > INT32_MAX
                     ? FW_I64
                     : FW_I32;
    type.dims[s->axis] = fw_type_of(s->task->body, s->x)->dims[s->axis];
    return type;
}

static fw_dim bytes_of(const scatter *s, fw_type type) {
    return fw_size_mul(s->task->sizes, fw_size_product(s->task->sizes, type.dims, (size_t)type.rank),
                       fw_dtype_bits(type.dtype) / 8);
}

static fw_store *store_result(const scatter *s, fw_expressions *set, const fw_subscript *index, fw_expr *value) {
    fw_store *store = fw_add_store(set, s->y, index, fw_cast_expr(set, value, s->working_type));
    if (s->has_accumulator) {
        fw_type type = accumulator_type(s);
        store->target = dense_scratch(set, s->accumulator, &type, index, &store->offset);
        store->value = fw_cast_expr(set, value, s->working_type);
    }
    store->axes = fw_all_axes(set);
    return store;
}

/* NULL if y is written over x, so that the contents are there already. */
static fw_expressions *copy_step(const scatter *s) {
    if (!s->has_accumulator && fw_tensor_overwrites(s->task->body, s->y).id == s->x.id) return NULL;
    fw_subscript index;
    fw_expressions *set = start_set(s, s->x, &index);
    store_result(s, set, &index, fw_element(set, s->x, &index));
    fw_check_overwrites(set);
    return set;
}

/* Moves `index` to where the update at it goes, and returns whether that is in range. */
static fw_dim aim(const scatter *s, fw_expressions *set, fw_subscript *index) {
    const fw_type *indices = fw_type_of(set->body, s->indices);
    fw_subscript own = fw_broadcast_index(indices, index, indices->rank);
    fw_expr *is_valid = NULL;
    index->at[s->axis] =
        fw_checked_index(set, fw_element(set, s->indices, &own), fw_type_of(set->body, s->x)->dims[s->axis], &is_valid);
    return fw_expr_as_index(set, is_valid, 1);
}

static fw_expressions *claim_step(const scatter *s) {
    fw_expressions *set = fw_expressions_new(s->task->arena, s->task->sizes, s->task->body);
    fw_type claims = *fw_type_of(set->body, s->indices);
    claims.dims[s->axis] = fw_type_of(set->body, s->updates)->dims[s->axis];
    fw_subscript index = fw_add_axes_of(set, &claims);
    fw_type winners = winners_type(s);
    fw_store store = {
        .value = fw_index_expr(set, index.at[s->axis], winners.dtype), .axes = fw_all_axes(set), .atomic = "max"};
    store.guard = aim(s, set, &index);
    store.target = dense_scratch(set, s->winners, &winners, &index, &store.offset);
    FW_PUSH(set->arena, set->stores, store);
    fw_forbid_overwritten_loads(set);
    return set;
}

static fw_dim is_winner(const scatter *s, fw_expressions *set, const fw_subscript *target, fw_dim position) {
    fw_type winners = winners_type(s);
    fw_subscript index = fw_broadcast_index(&winners, target, winners.rank);
    fw_expr load = {FW_EXPR_LOAD, winners.dtype, .guard = fw_size_at_least(set->sizes, winners.dims[s->axis], 1)};
    load.source = dense_scratch(set, s->winners, &winners, &index, &load.index);
    /* No claim is later than the winner, so this one won if the winner lies below the next position. */
    fw_expr won = {
        FW_EXPR_IN_RANGE, FW_BOOL, {fw_intern_expr(set, load)}, .index = fw_size_add(set->sizes, position, 1)};
    return fw_expr_as_index(set, fw_intern_expr(set, won), 1);
}

static fw_expressions *update_step(const scatter *s, fw_axes *serial) {
    fw_subscript index;
    fw_expressions *set = start_set(s, s->updates, &index);
    fw_dim position = index.at[s->axis];
    const fw_subscript source = index;
    fw_dim guard = aim(s, set, &index);
    set->product_type = s->is_serial ? FW_NO_TYPE : fw_product_anchor_type(s->task);
    fw_expr *value = fw_element(set, s->updates, &source);
    if (!s->adds && !s->is_serial) guard = fw_size_mul(set->sizes, guard, is_winner(s, set, &index, position));
    fw_store *store = store_result(s, set, &index, value);
    store->guard = guard;
    store->atomic = s->adds ? "add" : NULL;
    *serial = s->is_serial ? fw_axes_in(set, position) : 0;
    fw_forbid_overwritten_loads(set);
    return set;
}

static fw_expressions *round_step(const scatter *s) {
    fw_subscript index;
    fw_expressions *set = start_set(s, s->y, &index);
    fw_type type = accumulator_type(s);
    fw_expr load = {FW_EXPR_LOAD, type.dtype, .guard = 1};
    load.source = dense_scratch(set, s->accumulator, &type, &index, &load.index);
    fw_add_store(set, s->y, &index, fw_intern_expr(set, load));
    return set;
}

static fw_status take_product_step(const scatter *s, fw_expressions *set) {
    fw_task *task = s->task;
    fw_matmul_plan *matmul = FW_NEW(task->arena, fw_matmul_plan, 1);
    fw_finish_expressions(set, NULL, task->is_strict);
    FW_TRY(fw_plan_matmul(task, set, matmul));
    task->microseconds += matmul->shape.microseconds;
    if (!task->unit) return FW_OK;
    task->unit->method = fw_format(task->job->arena, "%s, from the epilogue of a %s", task->unit->method,
                                   fw_describe_matmul(task->arena, matmul));
    return fw_emit_matmul(task, matmul);
}

/* Emits the step or, while the passes are asking, adds up its cost. */
static fw_status take_step(const scatter *s, fw_expressions *set, fw_axes serial, const char *name) {
    if (!set) return FW_OK;
    if (fw_has_products(set)) return take_product_step(s, set);
    if (s->task->unit) return fw_run_sweep(s->task, set, serial, name);
    fw_sweep sweep;
    fw_finish_expressions(set, NULL, s->task->is_strict);
    FW_TRY(fw_plan_sweep(s->task, set, serial, false, &sweep));
    s->task->microseconds += sweep.microseconds;
    return FW_OK;
}

static fw_status take_steps(scatter *s) {
    fw_task *task = s->task;
    bool has_winners = !s->adds && !s->is_serial;
    if (task->unit && s->has_accumulator) s->accumulator = fw_task_scratch(task, bytes_of(s, accumulator_type(s)));
    if (task->unit && has_winners) {
        s->winners = fw_task_scratch(task, bytes_of(s, winners_type(s)));
        fw_task_clear(task, s->winners, bytes_of(s, winners_type(s)), "clear");
    }
    if (has_winners) FW_TRY(take_step(s, claim_step(s), 0, "claim"));
    FW_TRY(take_step(s, copy_step(s), 0, "copy"));
    fw_axes serial = 0;
    fw_expressions *updates = update_step(s, &serial);
    FW_TRY(take_step(s, updates, serial, NULL));
    return take_step(s, s->has_accumulator ? round_step(s) : NULL, 0, "round");
}

static fw_status analyse(fw_task *task) {
    FW_TRY(fw_expect_no_epilogue(task));
    const fw_graph *body = task->body;
    const fw_tensor *inputs = fw_node_inputs(body, task->chief).items;
    scatter *s = task->analysis = FW_NEW(task->arena, scatter, 1);
    *s = (scatter){task,
                   inputs[0],
                   inputs[1],
                   inputs[2],
                   fw_node_result(body, task->chief, 0),
                   (int)fw_node_attr(body, task->chief, "axis").as.integer,
                   fw_node_chose(body, task->chief, "mode", "add")};
    fw_dtype result = fw_tensor_type(body, s->y);
    s->working_type = s->adds ? fw_compute_type(body, task->chief) : result;
    if (s->working_type == FW_I64 && result == FW_I32) s->working_type = FW_I32;
    s->has_accumulator = s->working_type != result;
    bool must_repeat = s->adds && fw_is_float(s->working_type) && task->job->options.flags & FW_DETERMINISTIC;
    s->is_serial =
        must_repeat || fw_size_most(task->sizes, fw_type_of(body, s->updates)->dims[s->axis]) <= MOST_SERIAL_UPDATES;
    if (fw_dtype_bits(result) < 8)
        return FW_FAIL(FW_UNSUPPORTED, "a scatter cannot write four-bit elements; the pass split widens them");
    return task->unit ? FW_OK : take_steps(s);
}

static fw_status emit(fw_task *task) {
    scatter *s = task->analysis;
    if (s->adds && !s->is_serial && fw_is_float(s->working_type)) task->job->plan.is_repeatable = false;
    task->unit->method = s->is_serial ? "scatter, each thread applying its column's updates in order"
                         : s->adds    ? "scatter with atomic additions"
                                      : "scatter, after finding the last update of each element";
    return take_steps(s);
}

const fw_family fw_scatter_family = {FW_OP_SCATTER, analyse, emit};
