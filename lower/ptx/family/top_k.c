/* Top-k, by k rounds of argmax over the elements that rank below the last one taken. A short row stays in registers. */
#include "base/integer.h"
#include "lower/ptx/family/rows.h"

enum { MOST_HELD = 16 }; /* elements for each thread */

typedef struct {
    fw_rows rows;
    fw_reducer reducer; /* an argmax of keys, with tags as positions */
    fw_dim k;
    bool seeks_largest, is_held;
} top_k;

/* Flipping a negative float's other bits makes floats order as integers do, and flipping them again undoes it. */
static kb_value mirror_negatives(kb *k, kb_value bits) {
    kb_value sign = kb_with(k, kb_shift_right, bits, bits.type == KB_I64 ? 63 : 31);
    return kb_xor(k, bits, kb_with(k, kb_shift_right_unsigned, sign, 1));
}

/* An integer that is greater for an element that is taken earlier. NaN is the greatest value, and zeros are equal. */
static kb_value key_of(kb *k, const top_k *t, kb_value value) {
    kb_value key = value;
    if (kb_is_float(value.type)) {
        key = mirror_negatives(k, kb_bit_cast(k, kb_with(k, kb_add, value, 0), t->reducer.type));
        key = kb_select(k, kb_ne(k, value, value), kb_number(k, key.type, key.type == KB_I64 ? INT64_MAX : INT32_MAX),
                        key);
    }
    return t->seeks_largest ? key : kb_not(k, key);
}

/* Twice the position, plus the sign bit, which the key of a zero loses. */
static kb_value tag_of(kb *k, const top_k *t, kb_value value, kb_value position) {
    kb_value bits = kb_bit_cast(k, value, t->reducer.type);
    kb_value sign = kb_convert(k, kb_with(k, kb_lt, bits, 0), position.type);
    return kb_or(k, kb_with(k, kb_shift_left, position, 1), sign);
}

/* The value and position that a key and a tag stand for. */
static fw_state decode(kb *k, const top_k *t, fw_state taken) {
    kb_type type = fw_register_type(t->rows.value->type);
    kb_value value = t->seeks_largest ? taken.fields[0] : kb_not(k, taken.fields[0]);
    if (kb_is_float(type)) {
        kb_value sign = kb_convert(k, taken.fields[1], value.type);
        sign = kb_with(k, kb_shift_left, sign, value.type == KB_I64 ? 63 : 31);
        value = kb_bit_cast(k, kb_or(k, mirror_negatives(k, value), sign), type);
    }
    return (fw_state){{value, kb_with(k, kb_shift_right, taken.fields[1], 1)}};
}

static fw_state *load_candidates(fw_kernel *kernel, const top_k *t, fw_dim position) {
    int count = t->rows.layout.count[FW_REGISTERS];
    fw_batch *batch = fw_row_batch(kernel, &t->rows, fw_row_tile(kernel, &t->rows, position), count);
    const kb_value *values = fw_batch_values(batch, t->rows.value);
    fw_state *states = FW_NEW(kernel->arena, fw_state, count);
    for (int r = 0; r < count; r++) {
        kb_value own = fw_index(kernel, batch->points[r].at[FW_ALONG], t->reducer.position_type);
        fw_state element = {{key_of(kernel->k, t, values[r])}};
        element.fields[1] = tag_of(kernel->k, t, values[r], own);
        kb_value is_inside = fw_index(kernel, fw_batch_is_inside(batch, 1U << FW_ALONG, r), KB_PRED);
        states[r] = fw_select_state(kernel, is_inside, element, fw_identity_state(kernel, &t->reducer));
    }
    return states;
}

static fw_state *best_below(fw_kernel *kernel, const top_k *t, const fw_state *candidates, fw_state taken) {
    kb *k = kernel->k;
    int count = t->rows.layout.count[FW_REGISTERS];
    fw_state *left = FW_NEW(kernel->arena, fw_state, count);
    for (int r = 0; r < count; r++) {
        kb_value is_later = kb_gt(k, candidates[r].fields[1], taken.fields[1]);
        kb_value is_next_tie = kb_and(k, is_later, kb_eq(k, candidates[r].fields[0], taken.fields[0]));
        kb_value is_left = kb_or(k, is_next_tie, kb_lt(k, candidates[r].fields[0], taken.fields[0]));
        left[r] = fw_select_state(kernel, is_left, candidates[r], fw_identity_state(kernel, &t->reducer));
    }
    return fw_fold_registers(kernel, &t->rows.layout, 1U << FW_ALONG, &t->reducer, left).states;
}

static fw_state find_next(fw_kernel *kernel, const top_k *t, const fw_state *held, fw_state taken) {
    kb *k = kernel->k;
    const fw_team team = fw_whole_block(kernel);
    int tile = t->rows.layout.shape[FW_ALONG];
    fw_dim trips = held ? 1 : fw_size_ceil_div(kernel->sizes, t->rows.length, tile);
    fw_running_states running = fw_start_running(kernel, &t->reducer, 1);
    KB_FOR (k, trip, kb_number(k, KB_I64, 0), fw_index(kernel, trips, KB_I64), kb_number(k, KB_I64, 1)) {
        const fw_state *candidates =
            held ? held
                 : load_candidates(kernel, t, fw_size_mul(kernel->sizes, fw_bind_below(kernel, trip, trips), tile));
        fw_add_to_running(kernel, &running, best_below(kernel, t, candidates, taken));
    }
    fw_partial best = {t->reducer, fw_read_running(kernel, &running)};
    fw_exchange_partials(kernel, &team, &t->rows.layout, 1U << FW_ALONG, &best, 1);
    return best.states[0];
}

static fw_status analyse(fw_task *task) {
    const fw_graph *body = task->body;
    top_k *t = task->analysis = FW_NEW(task->arena, top_k, 1);
    FW_TRY(fw_find_rows(task, (int)fw_node_attr(body, task->chief, "axis").as.integer, &t->rows));
    t->k = fw_node_attr(body, task->chief, "k").as.integer;
    t->seeks_largest = fw_node_attr(body, task->chief, "largest").as.flag;
    int64_t longest = fw_size_most(task->sizes, t->rows.length);
    fw_dtype key = fw_dtype_bits(t->rows.value->type) == 64 ? FW_I64 : FW_I32;
    t->reducer = (fw_reducer){FW_OP_ARGMAX, key, fw_register_type(key), longest < INT32_MAX / 2 ? KB_I32 : KB_I64};
    fw_tensors results = fw_node_results(body, task->chief);
    for (size_t i = 0; i < results.count; i++)
        fw_add_row_result(&t->rows, results.items[i],
                          i ? fw_type_of_register(t->reducer.position_type) : t->rows.value->type);
    fw_finish_expressions(t->rows.set, t->rows.value, task->is_strict);

    int lanes = (int)fw_lesser(fw_power_of_two_above(fw_divide_up(fw_lesser(longest, INT32_MAX), 8)), 512);
    t->is_held = longest <= (int64_t)lanes * MOST_HELD;
    fw_lay_out_rows(&t->rows, lanes, 1, t->is_held ? (int)fw_greater(fw_divide_up(longest, lanes), 1) : 8);
    task->microseconds =
        FW_LAUNCH_MICROSECONDS + fw_transfer_microseconds(task) * (t->is_held ? 2 : (double)fw_planned(task, t->k) + 1);
    return fw_refusal_of(t->rows.set);
}

static fw_status emit(fw_task *task) {
    const top_k *t = task->analysis;
    fw_kernel *kernel = fw_start_rows(task, &t->rows, t->rows.count);
    kb *k = kernel->k;
    kb_type type = t->reducer.position_type;
    const fw_state *held = t->is_held ? load_candidates(kernel, t, 0) : NULL;
    kb_variable last_key =
        kb_variable_new(k, fw_element_constant(kernel, t->reducer.input_type, fw_highest(t->reducer.input_type)));
    kb_variable last_tag = kb_variable_new(k, kb_number(k, type, -1));
    KB_FOR (k, round, kb_number(k, type, 0), fw_index(kernel, t->k, type), kb_number(k, type, 1)) {
        fw_state taken = {{kb_get(k, last_key)}};
        taken.fields[1] = kb_get(k, last_tag);
        taken = find_next(kernel, t, held, taken);
        kb_set(k, last_key, taken.fields[0]);
        kb_set(k, last_tag, taken.fields[1]);
        fw_point point = *fw_row_tile(kernel, &t->rows, 0);
        KB_IF (k, fw_index(kernel, fw_size_less(task->sizes, point.at[FW_ALONG], 1), KB_PRED)) {
            point.at[FW_ALONG] = fw_bind_below(kernel, round, t->k);
            fw_batch *batch = fw_row_batch(kernel, &t->rows, &point, 1);
            taken = decode(k, t, taken);
            for (size_t i = 0; i < t->rows.set->anchors.count; i++) fw_store_row_result(batch, i, &taken.fields[i]);
        }
    }
    task->unit->method = t->is_held ? "top-k in k rounds over a row held on chip"
                                    : "top-k in k passes over memory, a general way that is slow for large k";
    return fw_task_launch(task, kernel, NULL);
}

static double predict(fw_task *task) {
    const top_k *t = task->analysis;
    return fw_model_rows(task, &t->rows, (double)fw_planned(task, t->rows.count),
                         (double)fw_planned(task, t->rows.length), (double)fw_planned(task, t->k));
}

const fw_family fw_top_k_family = {FW_OP_TOP_K, analyse, emit, predict};
