#include "tests/cudnn/fake/graph.h"

#include "base/vec.h"

static const operation_kind *const kinds[] = {
    &pointwise_kind,
    &matmul_kind,
    &grouped_matmul_kind,
    &convolution_kind,
    &convolution_data_gradient_kind,
    &convolution_filter_gradient_kind,
    &reduction_kind,
    &resample_kind,
    &norm_inference_kind,
    &norm_gradient_kind,
    &channel_sums_kind,
    &finalize_statistics_kind,
    &dequantize_kind,
    &reshape_kind,
    &random_kind,
    &paged_load_kind,
};

static const operation_kind *kind_of(const descriptor *d) {
    /* The phase decides whether a norm reads its statistics or writes them. */
    if (GET(d, OPERATION_NORM_FWD_PHASE)->integer == CUDNN_NORM_FWD_TRAINING) return &norm_training_kind;
    for (size_t i = 0; i < FW_COUNT(kinds); i++)
        if (kinds[i]->schema.type == d->type) return kinds[i];
    REFUSE("descriptor type %d is not a known operation", d->type);
}

static void check_ragged_offsets(const tensor *t) {
    const tensor *offsets = t->ragged_offsets;
    int64_t count = t->shape.dims[0] + 1;
    REQUIRE((offsets->type == FW_I32 || offsets->type == FW_I64) && !offsets->is_virtual &&
                offsets->shape.rank == t->shape.rank && offsets->shape.dims[0] == count &&
                element_count(&offsets->shape) == count,
            "the ragged offsets of tensor %lld must be one integer more than it has batch entries", t->uid);
}

static tensor *intern_tensor(operation_graph *g, const descriptor *d) {
    tensor t = describe_tensor(d);
    if (COUNT(d, TENSOR_RAGGED_OFFSET_DESC)) {
        t.ragged_offsets = intern_tensor(g, GET(d, TENSOR_RAGGED_OFFSET_DESC)->other);
        check_ragged_offsets(&t);
    }
    for (tensor *known = g->tensors; known < g->tensors + g->tensor_count; known++) {
        if (known->uid != t.uid) continue;
        REQUIRE(same_layout(known, &t) && known->type == t.type && known->alignment == t.alignment &&
                    known->is_virtual == t.is_virtual && known->is_by_value == t.is_by_value &&
                    known->ragged_offsets == t.ragged_offsets,
                "UID %lld has two different descriptions", t.uid);
        return known;
    }
    g->tensors[g->tensor_count] = t;
    return &g->tensors[g->tensor_count++];
}

static operation read_operation(operation_graph *g, const descriptor *d) {
    operation op = {kind_of(d), d};
    check_descriptor(d, &op.kind->schema);
    const field *fields = op.kind->schema.fields;
    for (int i = 0; fields[i].text; i++) {
        const attribute *given = find_attribute(d, fields[i].name);
        if (fields[i].nested == &tensor_schema && given->count && given->type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
            op.tensors[i] = intern_tensor(g, given->elements->other);
    }
    return op;
}

bool uses_as(const operation *op, const tensor *t, field_traits traits) {
    const field *fields = op->kind->schema.fields;
    for (int i = 0; fields[i].text; i++)
        if (op->tensors[i] == t && fields[i].traits & traits) return true;
    return false;
}

static bool waits_for_any(const operation *op, const operation *others, int count) {
    const field *fields = op->kind->schema.fields;
    for (int i = 0; fields[i].text; i++)
        for (int other = 0; other < count && op->tensors[i] && fields[i].traits & READ; other++)
            if (uses_as(&others[other], op->tensors[i], WRITTEN)) return true;
    return false;
}

static void sort_operations(operation_graph *g) {
    for (int placed = 0; placed < g->operation_count; placed++) {
        operation *rest = &g->operations[placed];
        int ready = 0, count = g->operation_count - placed;
        while (ready < count && waits_for_any(&rest[ready], rest, count)) ready++;
        REQUIRE(ready < count, "the operations form a cycle");
        operation first = rest[ready];
        rest[ready] = rest[0];
        rest[0] = first;
    }
}

static void connect_tensors(const operation *op) {
    const field *fields = op->kind->schema.fields;
    for (int i = 0; fields[i].text; i++) {
        tensor *t = op->tensors[i];
        if (t && fields[i].traits & READ) t->pending_reads++;
        if (!t || !(fields[i].traits & WRITTEN)) continue;
        REQUIRE(!t->writer, "tensor %lld is written twice", t->uid);
        REQUIRE(!t->is_by_value, "tensor %lld is written, but passed by value", t->uid);
        for (int axis = 0; axis < t->shape.rank; axis++)
            REQUIRE(t->is_virtual || t->strides[axis] || t->shape.dims[axis] == 1,
                    "tensor %lld is written with a stride of 0", t->uid);
        t->writer = op;
    }
}

static void check_source(const operation_graph *g, const tensor *t) {
    REQUIRE(t->writer || !t->is_virtual, "nothing writes virtual tensor %lld", t->uid);
    for (int i = 0; i < g->operation_count; i++)
        REQUIRE(!t->writer || !uses_as(&g->operations[i], t, PEEKED), "tensor %lld must be an input of the graph",
                t->uid);
}

/* cuDNN knows composite attention by its pattern, of which this is the least: a softmax, and products with heads. */
static bool is_attention(const operation_graph *g) {
    int products = 0, exponentials = 0;
    for (const operation *op = g->operations; op < g->operations + g->operation_count; op++) {
        products += op->kind == &matmul_kind && TENSOR(op, MATMUL_CDESC)->shape.rank == 4;
        exponentials +=
            op->kind == &pointwise_kind &&
            GET(SETTING(op, POINTWISE_PW_DESCRIPTOR)->other, POINTWISE_MODE)->integer == CUDNN_POINTWISE_EXP;
    }
    return products >= 2 && exponentials;
}

static void spread_lengths(const operation_graph *g) {
    for (bool changed = true; changed;) {
        changed = false;
        for (const operation *op = g->operations; op < g->operations + g->operation_count; op++)
            changed |= op->kind->spread_lengths && op->kind->spread_lengths(op);
    }
}

operation_graph read_graph(fw_arena *arena, const descriptor *d) {
    const attribute *given = find_attribute(d, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    REQUIRE(d->is_final && given->count && given->type == CUDNN_TYPE_BACKEND_DESCRIPTOR, "the graph has no operations");
    operation_graph g = {
        .operations = FW_NEW(arena, operation, given->count),
        .tensors = FW_NEW(arena, tensor, given->count * 2 * MOST_ATTRIBUTES), /* each may bring ragged offsets */
        .operation_count = (int)given->count,
    };
    for (int i = 0; i < g.operation_count; i++) g.operations[i] = read_operation(&g, given->elements[i].other);
    sort_operations(&g);
    bool is_in_attention = is_attention(&g);
    for (int i = 0; i < g.operation_count; i++) {
        g.operations[i].is_in_attention = is_in_attention;
        connect_tensors(&g.operations[i]);
    }
    for (int i = 0; i < g.tensor_count; i++) check_source(&g, &g.tensors[i]);
    spread_lengths(&g);
    return g;
}
