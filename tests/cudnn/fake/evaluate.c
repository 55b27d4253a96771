/* Runs an operation graph on the host, one whole operation after another.
 *
 * A fused kernel interleaves its reads and writes, so the outputs are poisoned before the inputs are read: an input
 * that shares memory with an output is then lost, as it might be on a GPU, and what is left undefined stays NaN. */
#include "tests/cudnn/fake/graph.h"

static const schema pack_schema = {
    SCHEMA_OF(VARIANT_PACK),
    {
        FIELD(VARIANT_PACK_UNIQUE_IDS, INT64, REQUIRED | LIST),
        FIELD(VARIANT_PACK_DATA_POINTERS, VOID_PTR, REQUIRED | LIST),
        FIELD(VARIANT_PACK_WORKSPACE, VOID_PTR, REQUIRED),
    },
};

static double factor_of(const operation *op, field_traits which, double otherwise) {
    for (const field *f = op->kind->schema.fields; f->text; f++) {
        const attribute *given = find_attribute(op->descriptor, f->name);
        if (f->traits & which && given->count) return given->elements->real;
    }
    return otherwise;
}

static void make_room(tensor *t, fw_arena *arena) {
    t->storage = fw_arena_new(arena);
    t->values = FW_NEW(t->storage, double, element_count(&t->shape));
}

static void load_input(tensor *t, fw_arena *arena) {
    if (t->values) return;
    make_room(t, arena);
    load_values(t, t->storage);
}

static bool is_updated_in_place(const operation_graph *g, const tensor *input) {
    for (const operation *op = g->operations; op < g->operations + g->operation_count; op++)
        if (uses_as(op, input, READ) && !op->kind->works_in_place) return false;
    for (const tensor *t = g->tensors; t < g->tensors + g->tensor_count; t++)
        if (t->writer && t->data == input->data && same_layout(t, input)) return true;
    return false;
}

static void poison_outputs(const operation_graph *g, fw_arena *arena) {
    for (tensor *t = g->tensors; t < g->tensors + g->tensor_count; t++)
        if (!t->writer && t->pending_reads && is_updated_in_place(g, t)) load_input(t, arena);
    for (const tensor *t = g->tensors; t < g->tensors + g->tensor_count; t++)
        if (t->writer && !t->is_virtual && factor_of(t->writer, BETA, 0) == 0 && !t->writer->kind->keeps_what_it_skips)
            poison_memory(t, arena);
}

static void finish_output(const tensor *t, fw_arena *scratch) {
    double alpha = factor_of(t->writer, ALPHA, 1), beta = factor_of(t->writer, BETA, 0);
    REQUIRE(beta == 0 || !t->is_virtual, "beta must be 0 for virtual tensor %lld", t->uid);
    if (alpha != 1 || beta != 0) {
        position p = {0};
        for (int64_t i = 0, count = element_count(&t->shape); i < count; i++, advance(&t->shape, &p))
            t->values[i] = alpha * t->values[i] + (beta != 0 ? beta * peek_real(t, p) : 0);
    }
    if (!t->is_virtual) store_values(t, scratch);
}

static void run(const operation *op, fw_arena *arena) {
    const field *fields = op->kind->schema.fields;
    for (int i = 0; fields[i].text; i++) {
        if (op->tensors[i] && fields[i].traits & READ) load_input(op->tensors[i], arena);
        if (op->tensors[i] && fields[i].traits & WRITTEN)
            (op->kind->keeps_what_it_skips ? load_input : make_room)(op->tensors[i], arena);
    }
    fw_arena *scratch = fw_arena_new(arena);
    op->kind->evaluate(op, scratch);
    for (int i = 0; fields[i].text; i++) {
        tensor *t = op->tensors[i];
        if (t && fields[i].traits & WRITTEN) finish_output(t, scratch);
        if (t && fields[i].traits & READ && --t->pending_reads == 0) fw_arena_free(t->storage);
    }
    fw_arena_free(scratch);
}

void evaluate_graph(const descriptor *graph, const descriptor *pack) {
    check_descriptor(pack, &pack_schema);
    REQUIRE(COUNT(pack, VARIANT_PACK_UNIQUE_IDS) == COUNT(pack, VARIANT_PACK_DATA_POINTERS),
            "the variant pack needs a pointer for each UID");
    fw_arena *arena = fw_arena_new(NULL);
    operation_graph g = read_graph(arena, graph);
    for (int i = 0; i < g.tensor_count; i++) bind_tensor(&g.tensors[i], pack);
    poison_outputs(&g, arena);
    for (int i = 0; i < g.operation_count; i++) run(&g.operations[i], arena);
    fw_arena_free(arena);
}
