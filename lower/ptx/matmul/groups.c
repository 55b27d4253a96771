#include "lower/ptx/matmul/groups.h"

#include "base/integer.h"

enum { FIRST, END, START, GROUP /* -1 for none */, FIELDS };

/* One warp takes 32 stretches at a time. Stretch s ends at offset s; the first and the last are in no group. */
typedef struct {
    fw_kernel *kernel;
    const fw_group_table *table;
    fw_expressions *set;
    fw_expr *offset;
    int height;
    kb_type type;
} tabulator;

static void write_entry(const tabulator *t, kb_value entry, const kb_value fields[FIELDS]) {
    fw_dim number = fw_bind_below(t->kernel, entry, t->table->count);
    fw_place places[FIELDS];
    for (int i = 0; i < FIELDS; i++) places[i] = (fw_place){fw_size_mul_add(t->kernel->sizes, number, FIELDS, i), 1};
    fw_store_elements(t->kernel, &t->table->entries, places, FIELDS, fields, false);
}

/* Combines each lane's value with those of the lanes before it, and with what `carry` holds of earlier trips. */
static kb_value scan_lanes(const tabulator *t, kb_value (*combine)(kb *, kb_value, kb_value), kb_value value,
                           kb_variable carry) {
    kb *k = t->kernel->k;
    for (int distance = 1; distance < PTX_WARP; distance *= 2) {
        kb_value more = combine(k, value, ptx_shuffle(k, "up", value, distance));
        value =
            kb_select(k, fw_index(t->kernel, fw_size_at_least(t->kernel->sizes, t->kernel->thread, distance), KB_PRED),
                      more, value);
    }
    value = combine(k, value, kb_get(k, carry));
    kb_set(k, carry, ptx_shuffle(k, "idx", value, PTX_WARP - 1));
    return value;
}

static kb_value clamped_offset(const tabulator *t, fw_dim stretch) {
    fw_kernel *kernel = t->kernel;
    kb *k = kernel->k;
    fw_batch *batch = fw_batch_new(kernel, t->set, FW_COPY(kernel->arena, fw_point, &(fw_point){{stretch}}, 1), 1);
    kb_value offset = kb_with(k, kb_max, *fw_batch_values(batch, t->offset), 0);
    kb_value length = fw_index(kernel, t->table->length, KB_I64);
    offset = kb_min(k, offset, length);
    return kb_convert(k, kb_select(k, fw_index(kernel, fw_batch_is_inside(batch, 1, 0), KB_PRED), offset, length),
                      t->type);
}

static void tabulate_stretch(const tabulator *t, fw_dim stretch, kb_variable reached, kb_variable entries) {
    fw_kernel *kernel = t->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    fw_dim group = fw_size_sub(sizes, stretch, 1);
    fw_dim is_in_group =
        fw_size_mul(sizes, fw_size_at_least(sizes, group, 0), fw_size_less(sizes, group, t->table->groups));
    kb_value fields[FIELDS] = {[FIRST] = kb_get(k, reached)};
    fields[END] = scan_lanes(t, kb_max, clamped_offset(t, stretch), reached);
    kb_value neighbour = ptx_shuffle(k, "up", fields[END], 1);
    fields[FIRST] = kb_select(k, fw_index(kernel, kernel->thread, KB_PRED), neighbour, fields[FIRST]);
    fields[START] = fields[FIRST];
    fields[GROUP] = fw_index(kernel, fw_size_mul_add(sizes, stretch, is_in_group, -1), t->type);
    if (!t->height) {
        KB_IF (k, fw_index(kernel, is_in_group, KB_PRED)) {
            write_entry(t, fields[GROUP], fields);
        }
        return;
    }
    kb_value rows = kb_sub(k, fields[END], fields[FIRST]);
    kb_value tiles = kb_with(k, kb_div_unsigned, kb_with(k, kb_add, rows, t->height - 1), t->height);
    kb_value before = kb_sub(k, scan_lanes(t, kb_add, tiles, entries), tiles);
    KB_FOR (k, tile, kb_number(k, t->type, 0), tiles, kb_number(k, t->type, 1)) {
        fields[FIRST] = kb_mul_add(k, tile, kb_number(k, t->type, t->height), fields[START]);
        write_entry(t, kb_add(k, before, tile), fields);
    }
}

static void tabulate(const tabulator *t) {
    fw_kernel *kernel = t->kernel;
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    kb_value zero = kb_number(k, t->type, 0);
    kb_variable reached = kb_variable_new(k, zero);
    kb_variable entries = kb_variable_new(k, zero);
    fw_dim trips = fw_size_ceil_div(sizes, fw_size_add(sizes, t->table->groups, 2), PTX_WARP);
    KB_FOR (k, trip, zero, fw_index(kernel, trips, t->type), kb_number(k, t->type, 1)) {
        tabulate_stretch(t, fw_size_mul_add(sizes, fw_bind_below(kernel, trip, trips), PTX_WARP, kernel->thread),
                         reached, entries);
    }
    if (!t->height) return;
    kb_value length = fw_index(kernel, t->table->length, t->type);
    kb_value count = fw_index(kernel, t->table->count, t->type);
    kb_value lane = fw_index(kernel, kernel->thread, t->type);
    KB_FOR (k, entry, kb_add(k, kb_get(k, entries), lane), count, kb_number(k, t->type, PTX_WARP)) {
        write_entry(t, entry, (kb_value[FIELDS]){length, length, length, kb_number(k, t->type, -1)});
    }
}

static tabulator read_offsets(const fw_task *task, fw_tensor offsets) {
    tabulator t = {.set = fw_expressions_new(task->arena, task->sizes, task->body)};
    const fw_subscript index = {{fw_add_axis(t.set, fw_type_of(task->body, offsets)->dims[0])}};
    t.offset = fw_cast_expr(t.set, fw_element(t.set, offsets, &index), FW_I64);
    fw_finish_expressions(t.set, t.offset, task->is_strict);
    return t;
}

fw_status fw_check_offsets(const fw_task *task, fw_tensor offsets) {
    return fw_refusal_of(read_offsets(task, offsets).set);
}

fw_status fw_tabulate_groups(fw_task *task, fw_tensor offsets, fw_dim length, int height, const char *suffix,
                             fw_group_table *out) {
    fw_sizes *sizes = task->sizes;
    tabulator t = read_offsets(task, offsets);
    fw_dim boundaries = t.set->extents[0];
    t.table = out;
    t.height = height;
    *out = (fw_group_table){.groups = fw_size_sub(sizes, boundaries, 1), .length = length};
    /* Each of the stretches may end in a partial tile. */
    out->count = height ? fw_size_add(sizes, fw_size_ceil_div(sizes, length, height), boundaries) : out->groups;

    t.kernel = fw_task_kernel(task, t.set, PTX_WARP, 1);
    t.type = fw_index_type(t.kernel, fw_size_add(sizes, length, out->count));
    fw_dim bytes = fw_size_mul(sizes, out->count, (int64_t)FIELDS * fw_register_bytes(t.type));
    out->entries = (fw_global){fw_task_scratch(task, bytes), fw_type_of_register(t.type), FW_VECTOR_BYTES};
    out->counter = (fw_global){fw_task_scratch(task, sizeof(int32_t)), FW_I32, sizeof(int32_t)};
    fw_await_inputs(t.kernel);
    fw_store_elements(t.kernel, &out->counter, &(fw_place){0, fw_size_less(sizes, t.kernel->thread, 1)}, 1,
                      (kb_value[]){kb_i32(t.kernel->k, 0)}, false);
    tabulate(&t);
    return fw_task_launch(task, t.kernel, suffix);
}

fw_group_span fw_read_group_span(fw_kernel *kernel, const fw_group_table *table, fw_dim entry) {
    kb *k = kernel->k;
    fw_sizes *sizes = kernel->sizes;
    fw_place places[FIELDS];
    kb_value fields[FIELDS];
    fw_dim has_entries = fw_size_at_least(sizes, table->count, 1);
    for (int i = 0; i < FIELDS; i++) places[i] = (fw_place){fw_size_mul_add(sizes, entry, FIELDS, i), has_entries};
    fw_load_elements(kernel, &table->entries, places, FIELDS, fields);
    int64_t most = fw_greater(fw_size_most(sizes, table->length), 1);
    fw_group_span span = {fw_bind_index(kernel, fields[FIRST], most)};
    span.end = fw_bind_index(kernel, fields[END], most);
    span.start = fw_bind_index(kernel, fields[START], most);
    span.is_in_group = fw_bind_index(kernel, kb_convert(k, kb_with(k, kb_ge, fields[GROUP], 0), KB_I32), 1);
    span.group = fw_bind_below(kernel, kb_with(k, kb_max, fields[GROUP], 0), table->groups);
    return span;
}
