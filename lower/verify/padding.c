/* Works back from the rows that attention may read, through views and casts, to the elements of the inputs that nothing
 * may read. */
#include "ir/attention.h"
#include "ir/evaluate/attention.h"
#include "ir/evaluate/primitives.h"
#include "lower/verify/seed.h"

#include <math.h>
#include <string.h>

/* Each keeps the search to about a second. */
enum { MOST_ELEMENTS = 1 << 25, MOST_MASKED_SCORES = 1 << 23 };
static const double most_operand_cost = 1e9;

typedef struct {
    bool is_stored;      /* an input, or made of inputs by views and casts */
    bool is_read_whole;  /* by something that has no padding */
    bool *read_elements; /* or else these; NULL if it does not reach attention */
} tensor_reads;

typedef struct {
    fw_arena *arena;
    const fw_schedule *schedule;
    const fw_stored *inputs;
    tensor_reads *tensors;
} search;

static bool passes_elements_on(const fw_scheduled_node *task) {
    return fw_op_has(task->op, FW_VIEW) || task->op == FW_OP_CAST;
}

static void find_stored_tensors(const search *self) {
    FW_EACH (input, self->schedule->inputs) self->tensors[*input].is_stored = true;
    FW_EACH (task, self->schedule->tasks)
        for (size_t i = 0; i < task->operand_count && passes_elements_on(task); i++)
            self->tensors[task->results[0]].is_stored |= self->tensors[task->operands[i]].is_stored;
}

static bool may_hold_padding(const search *self, size_t place) {
    const tensor_reads *tensor = &self->tensors[place];
    return tensor->is_stored && !tensor->is_read_whole && self->schedule->shapes.items[place].count <= MOST_ELEMENTS;
}

/* The flags to raise for the elements that are read; NULL if the tensor counts as read whole. */
static bool *flags_of(const search *self, size_t place) {
    tensor_reads *tensor = &self->tensors[place];
    tensor->is_read_whole = !may_hold_padding(self, place);
    if (tensor->is_read_whole) return NULL;
    if (!tensor->read_elements)
        tensor->read_elements = FW_NEW(self->arena, bool, self->schedule->shapes.items[place].count + 1);
    return tensor->read_elements;
}

static void read_operands_whole(const search *self, const fw_scheduled_node *task) {
    for (size_t i = 0; i < task->operand_count; i++) self->tensors[task->operands[i]].is_read_whole = true;
}

/* Attention */

enum { V_POSITION = 2 }; /* after q and k */

static bool has_rows(const fw_scheduled_node *task, size_t position) {
    return task->operands[position] && (position <= V_POSITION || fw_has_query_rows(task->op, position));
}

static bool places_sequences(fw_op op, size_t position) {
    static const char *const names[] = {"q_lengths", "kv_lengths", "q_offsets", "kv_offsets", "pages", "v_pages"};
    for (size_t i = 0; i < FW_COUNT(names); i++)
        if (fw_find_port(fw_op_info_of(op)->operands, names[i]) == (int)position) return true;
    return false;
}

/* Gives values to the operands that decide what is attended to, unless that costs too much. */
static bool evaluate_operands(const search *self, const fw_scheduled_node *task, fw_evaluation *evaluation,
                              bool heeds_masks) {
    fw_schedule schedule = *self->schedule;
    schedule.outputs.items = task->operands;
    schedule.outputs.count = task->operand_count;
    fw_array *wanted = FW_NEW(self->arena, fw_array, task->operand_count);
    for (size_t i = 0; i < task->operand_count; i++)
        if (!has_rows(task, i) && (heeds_masks || places_sequences(task->op, i))) wanted[i] = evaluation->operands[i];
    fw_demand demand = fw_find_demand(self->arena, &schedule, wanted);
    if (demand.cost > most_operand_cost) return false;
    const fw_array *values = fw_evaluate_demand(self->arena, &demand, self->inputs, 0);
    for (size_t i = 0; i < task->operand_count; i++)
        if (wanted[i].type) evaluation->operands[i] = values[i];
    return true;
}

static int64_t row_count(const fw_array *x) { return fw_array_shape(x->type, FW_FEATURE_AXIS, x->dims).count; }

static void read_rows(const search *self, size_t place, const bool *rows) {
    const fw_array *shape = &self->schedule->shapes.items[place];
    int64_t features = shape->dims[FW_FEATURE_AXIS];
    bool *elements = flags_of(self, place);
    for (int64_t i = 0; elements && i < shape->count; i += features)
        if (rows[i / features]) memset(elements + i, true, (size_t)features);
}

static void follow_attention(const search *self, const fw_scheduled_node *task) {
    fw_evaluation evaluation = fw_task_on_shapes(self->arena, self->schedule, task);
    bool heeds_masks = fw_scores_shape(&evaluation).count <= MOST_MASKED_SCORES;
    bool is_worthwhile = false;
    bool has_few_rows = true;
    for (size_t i = 0; i < task->operand_count; i++)
        if (!has_rows(task, i)) self->tensors[task->operands[i]].is_read_whole = true;
    for (size_t i = 0; i < task->operand_count; i++) {
        if (!has_rows(task, i)) continue;
        is_worthwhile |= may_hold_padding(self, task->operands[i]);
        has_few_rows &= row_count(&evaluation.operands[i]) <= MOST_ELEMENTS;
    }
    if (!is_worthwhile || !has_few_rows || !evaluate_operands(self, task, &evaluation, heeds_masks)) {
        read_operands_whole(self, task);
        return;
    }
    fw_attended_rows rows = fw_find_attended_rows(&evaluation, heeds_masks);
    const bool *const attended[] = {rows.q, rows.k, rows.v};
    bool has_padding = false;
    for (size_t i = 0; i < FW_COUNT(attended); i++)
        has_padding |= memchr(attended[i], false, (size_t)row_count(&evaluation.operands[i])) != NULL;
    if (!has_padding) read_operands_whole(self, task);
    for (size_t i = 0; i < task->operand_count; i++)
        if (has_rows(task, i)) read_rows(self, task->operands[i], i <= V_POSITION ? attended[i] : rows.q);
}

/* Back to the inputs */

static void follow_elements(const search *self, const fw_scheduled_node *task) {
    const tensor_reads *result = &self->tensors[task->results[0]];
    if (result->is_read_whole || !result->read_elements) {
        read_operands_whole(self, task);
        return;
    }
    bool **operands = FW_NEW(self->arena, bool *, task->operand_count);
    for (size_t i = 0; i < task->operand_count; i++) operands[i] = flags_of(self, task->operands[i]);
    fw_evaluation evaluation = fw_task_on_shapes(self->arena, self->schedule, task);
    if (task->op != FW_OP_CAST) fw_flag_view_sources(&evaluation, result->read_elements, operands);
    for (int64_t i = 0; task->op == FW_OP_CAST && operands[0] && i < evaluation.results[0].count; i++)
        operands[0][i] |= result->read_elements[i];
}

/* With a stride of 0, one place in memory may be both padding and an element that is read. */
static void poison_unread(fw_arena *arena, const fw_stored *input, const fw_array *shape, const bool *read_elements) {
    bool *is_read = FW_NEW(arena, bool, fw_stored_span(input));
    FW_EACH_INDEX (at, shape) is_read[fw_stored_offset(input, shape, at.index)] |= read_elements[at.offset];
    const fw_scalar nan = fw_convert((fw_scalar){.real = NAN}, FW_F64, input->type);
    for (int64_t i = 0, span = fw_stored_span(input); i < span; i++)
        if (!is_read[i]) fw_store_element(input->type, input->data, i, nan);
}

void fw_poison_attention_padding(fw_arena *arena, const fw_schedule *schedule, const fw_stored *inputs) {
    fw_arena *scratch = fw_arena_new(arena);
    const search self = {scratch, schedule, inputs, FW_NEW(scratch, tensor_reads, schedule->shapes.count)};
    find_stored_tensors(&self);
    FW_EACH (output, schedule->outputs) self.tensors[*output].is_read_whole = true;
    for (size_t position = schedule->tasks.count; position--;) {
        const fw_scheduled_node *task = &schedule->tasks.items[position];
        if (fw_is_attention(task->op))
            follow_attention(&self, task);
        else if (passes_elements_on(task))
            follow_elements(&self, task);
        else
            read_operands_whole(&self, task);
    }
    for (size_t i = 0; i < schedule->inputs.count; i++) {
        size_t place = schedule->inputs.items[i];
        const tensor_reads *input = &self.tensors[place];
        if (input->read_elements && !input->is_read_whole && fw_is_float(inputs[i].type))
            poison_unread(scratch, &inputs[i], &schedule->shapes.items[place], input->read_elements);
    }
    fw_arena_free(scratch);
}
