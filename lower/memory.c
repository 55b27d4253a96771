#include "lower/memory.h"

#include "base/integer.h"

#include <assert.h>
#include <string.h>

typedef struct {
    fw_buffer buffer;
    size_t reads_left;
} home;

typedef FW_VEC(int) slot_list;

struct fw_memory {
    home *homes;            /* by the id of the graph's tensor */
    fw_tensor *outers;      /* by the id of the current body's input or output */
    int64_t *largest_later; /* by node id: the typical bytes of the largest virtual tensor that a later node makes */
    slot_list free_slots, scratch_slots;
};

static void list_tensor(fw_job *job, fw_tensor tensor, fw_role role) {
    const fw_tensor_data *data = fw_tensor_at(job->graph, tensor);
    home *homes = job->memory->homes;
    fw_plan_tensor_data entry = {data->name,
                                 data->uid,
                                 data->type.dtype,
                                 role,
                                 data->type.rank,
                                 .bytes = fw_span_bytes(job->graph->sizes, data),
                                 .alignment = (int)data->alignment,
                                 .overwrites = data->overwrites.id ? homes[data->overwrites.id].buffer.position : -1};
    memcpy(entry.dims, data->type.dims, sizeof entry.dims);
    memcpy(entry.strides, data->strides, sizeof entry.strides);
    homes[tensor.id].buffer = (fw_buffer){FW_BUFFER_TENSOR, (int)job->plan.tensors.count};
    FW_PUSH(job->arena, job->plan.tensors, entry);
}

static int64_t *find_largest_later(fw_job *job) {
    const fw_graph *graph = job->graph;
    int64_t *largest_later = FW_NEW(job->arena, int64_t, graph->nodes.count);
    int64_t largest = 0;
    for (fw_node node = graph->last; node.id; node = fw_node_at(graph, node)->previous) {
        largest_later[node.id] = largest;
        FW_EACH (result, fw_node_at(graph, node)->results) {
            const fw_tensor_data *data = fw_tensor_at(graph, *result);
            if (!data->is_output)
                largest = fw_greater(largest, fw_typical(graph->sizes, fw_span_bytes(graph->sizes, data)));
        }
    }
    return largest_later;
}

fw_memory *fw_memory_new(fw_job *job) {
    const fw_graph *graph = job->graph;
    job->memory = FW_NEW(job->arena, fw_memory, 1);
    job->memory->homes = FW_NEW(job->arena, home, graph->tensors.count);
    job->memory->largest_later = find_largest_later(job);
    FW_EACH (input, graph->inputs)
        list_tensor(job, *input,
                    fw_tensor_at(graph, *input)->kind == FW_TENSOR_SCALAR ? FW_ROLE_SCALAR : FW_ROLE_INPUT);
    FW_EACH (output, graph->outputs) list_tensor(job, *output, FW_ROLE_OUTPUT);
    return job->memory;
}

/* Takes the free slot that wastes least, or failing that grows least. A slot of over twice the size is left if a
 * tensor of over twice the size, of `largest_later` bytes, is still to come. Otherwise a new slot is made only if none
 * is free. */
static fw_buffer take_slot(fw_job *job, fw_dim bytes, int64_t largest_later) {
    fw_sizes *sizes = job->graph->sizes;
    fw_variant *variant = &FW_LAST(job->plan.variants);
    slot_list *free_slots = &job->memory->free_slots;
    int64_t wanted = fw_typical(sizes, bytes);
    int *best = NULL;
    int64_t best_size = 0;
    FW_EACH (slot, *free_slots) {
        int64_t size = fw_typical(sizes, variant->slots.items[*slot]);
        if (fw_lesser(size, largest_later) / 2 > wanted) continue;
        bool is_better = !best || (best_size < wanted ? size > best_size : size >= wanted && size < best_size);
        if (!is_better || fw_size_max(sizes, variant->slots.items[*slot], bytes) == FW_NO_SIZE) continue;
        best = slot;
        best_size = size;
    }
    if (!best) {
        FW_PUSH(job->arena, variant->slots, bytes);
        return (fw_buffer){FW_BUFFER_SLOT, (int)variant->slots.count - 1};
    }
    int slot = *best;
    *best = free_slots->items[--free_slots->count];
    variant->slots.items[slot] = fw_size_max(sizes, variant->slots.items[slot], bytes);
    return (fw_buffer){FW_BUFFER_SLOT, slot};
}

fw_buffer fw_job_constant(fw_job *job, fw_bytes contents) {
    fw_buffer buffer = {FW_BUFFER_CONSTANT};
    FW_EACH (known, job->plan.constants) {
        if (known->size == contents.size && (!contents.size || !memcmp(known->data, contents.data, contents.size)))
            return buffer;
        buffer.position++;
    }
    FW_PUSH(job->arena, job->plan.constants,
            (fw_bytes){FW_COPY(job->arena, char, contents.data, contents.size), contents.size});
    return buffer;
}

fw_buffer fw_job_table(fw_job *job, const fw_graph *graph, fw_node constant) {
    fw_attr values = fw_node_attr(graph, constant, "values");
    fw_dtype type = fw_tensor_type(graph, fw_node_result(graph, constant, 0));
    size_t size = (size_t)fw_packed_bytes(type, (int64_t)values.count);
    if (values.data_type == type) return fw_job_constant(job, (fw_bytes){values.as.data, size});
    fw_arena *scratch = fw_arena_new(job->arena);
    char *elements = FW_NEW(scratch, char, size);
    for (int64_t i = 0; i < (int64_t)values.count; i++)
        fw_store_element(type, elements, i,
                         fw_convert(fw_load_element(values.data_type, values.as.data, i), values.data_type, type));
    fw_buffer buffer = fw_job_constant(job, (fw_bytes){elements, size});
    fw_arena_free(scratch);
    return buffer;
}

bool fw_embed_constant(fw_job *job, fw_node node) {
    fw_graph *graph = job->graph;
    fw_tensor_data *result = fw_tensor_at(graph, fw_node_result(graph, node, 0));
    if (fw_node_op(graph, node) != FW_OP_CONSTANT || result->is_output ||
        (fw_dim)fw_node_attr(graph, node, "values").count != fw_element_count(graph, result->self))
        return false;
    fw_row_major_strides(graph->sizes, &result->type, result->strides);
    job->memory->homes[result->self.id].buffer = fw_job_table(job, graph, node);
    return true;
}

void fw_memory_begin_unit(fw_job *job, const fw_unit *unit, fw_tensors inputs) {
    fw_memory *memory = job->memory;
    const fw_graph *body = unit->body;
    memory->outers = FW_NEW(job->arena, fw_tensor, body->tensors.count);
    for (size_t i = 0; i < inputs.count; i++) memory->outers[body->inputs.items[i].id] = inputs.items[i];
    for (size_t i = 0; i < body->outputs.count; i++) {
        const fw_tensor_data *result = fw_tensor_at(job->graph, fw_node_result(job->graph, unit->node, i));
        memory->outers[body->outputs.items[i].id] = result->self;
        if (!result->is_output)
            memory->homes[result->self.id] =
                (home){take_slot(job, fw_span_bytes(job->graph->sizes, result), memory->largest_later[unit->node.id]),
                       result->users.count};
    }
}

static void release_if_dead(fw_job *job, const home *place) {
    if (place->buffer.kind == FW_BUFFER_SLOT && !place->reads_left)
        FW_PUSH(job->arena, job->memory->free_slots, place->buffer.position);
}

void fw_memory_end_unit(fw_job *job, const fw_unit *unit) {
    fw_memory *memory = job->memory;
    const fw_node_data *node = fw_node_at(job->graph, unit->node);
    FW_EACH (input, node->inputs) {
        memory->homes[input->id].reads_left--;
        release_if_dead(job, &memory->homes[input->id]);
    }
    FW_EACH (result, node->results) release_if_dead(job, &memory->homes[result->id]);
    FW_EACH (slot, memory->scratch_slots) FW_PUSH(job->arena, memory->free_slots, *slot);
    memory->scratch_slots.count = 0;
}

fw_buffer fw_unit_buffer(fw_job *job, const fw_unit *unit, fw_tensor tensor) {
    assert(unit == FW_LAST(job->units) && job->memory->outers[tensor.id].id);
    return job->memory->homes[job->memory->outers[tensor.id].id].buffer;
}

fw_buffer fw_unit_scratch(fw_job *job, fw_dim bytes) {
    const fw_unit *unit = FW_LAST(job->units);
    fw_dim guarded =
        unit->variants.count ? fw_size_mul(job->graph->sizes, FW_LAST(unit->variants).guard, bytes) : bytes;
    fw_buffer buffer = take_slot(job, guarded == FW_NO_SIZE ? bytes : guarded, 0);
    FW_PUSH(job->arena, job->memory->scratch_slots, buffer.position);
    return buffer;
}
