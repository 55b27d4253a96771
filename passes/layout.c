/* Chooses the strides of virtual tensors, and where to convert an input's, by asking the backend what the nodes that
 * write and read them would then cost. Run it after fusion, when only tensors that reach memory are left. */
#include "base/integer.h"
#include "passes/runner.h"

#include <fusewright/backend.h>

#include <assert.h>
#include <math.h>
#include <string.h>

enum {
    VECTOR_BYTES = 16, /* to which rows are padded, so that vectors and TMA can address them */
    LINE_BYTES = 128,  /* of L2, to which long rows are padded, so that a tile's row is one request */
    LONG_ROW_BYTES = 8 * LINE_BYTES,
    MOST_READERS = 8,   /* that are asked about one tensor */
    SMALL_BYTES = 4096, /* below which layout cannot matter */
    LARGE_COPY_BYTES = 64 << 20,
};

/* Estimates are rough, so a change must gain this share. A large copy must also be worth its workspace. */
static const double least_gain = 0.02, least_gain_of_large_copy = 0.2;

typedef struct {
    fw_dim strides[FW_MAX_RANK];
} layout;

typedef struct {
    fw_pass_context *context;
    fw_graph *graph;
    FW_VEC(layout) candidates;
} chooser;

/* Infinite if the backend refuses the node. */
static fw_status add_cost(const chooser *c, fw_node node, double *total) {
    double microseconds = 0;
    fw_status status =
        fw_estimate_fusion(c->context, c->graph, (fw_nodes){&node, 1}, fw_node_results(c->graph, node), &microseconds);
    *total += status ? INFINITY : microseconds;
    if (fw_status_code(status) != FW_UNSUPPORTED) return status;
    fw_status_free(status);
    return FW_OK;
}

static fw_status cost_around(const chooser *c, fw_tensor tensor, double *total) {
    *total = 0;
    fw_node producer = fw_tensor_producer(c->graph, tensor);
    if (producer.id) FW_TRY(add_cost(c, producer, total));
    fw_nodes readers = fw_tensor_users(c->graph, tensor);
    for (size_t i = 0; i < readers.count && i < MOST_READERS; i++) FW_TRY(add_cost(c, readers.items[i], total));
    return FW_OK;
}

static bool is_same_layout(fw_dims dims, const fw_dim *a, const fw_dim *b) {
    for (size_t axis = 0; axis < dims.count; axis++)
        if (a[axis] != b[axis] && dims.items[axis] != 1) return false;
    return true;
}

/* `order` lists the axes, outermost first, and a pitch of 0 pads nothing. The first candidate is row-major, which needs
 * no stating. */
static void propose(chooser *c, fw_tensor tensor, const int *order, int pitch_bytes) {
    fw_dims dims = fw_tensor_dims(c->graph, tensor);
    int pitch = pitch_bytes ? pitch_bytes * 8 / fw_dtype_bits(fw_tensor_type(c->graph, tensor)) : 1;
    layout proposed = {{0}};
    if (!fw_ordered_strides(c->graph, tensor, order, pitch, proposed.strides) && c->candidates.count) return;
    FW_EACH (known, c->candidates)
        if (is_same_layout(dims, known->strides, proposed.strides)) return;
    FW_PUSH(c->context->scratch, c->candidates, proposed);
}

/* The first candidate wins ties. One tensor's gain from another layout often shows only once its neighbours have it
 * too, so the layout that earlier passes gave it goes first. */
static void favour_present_layout(const chooser *c, fw_tensor tensor) {
    FW_EACH (candidate, c->candidates) {
        if (!is_same_layout(fw_tensor_dims(c->graph, tensor), candidate->strides,
                            fw_tensor_at(c->graph, tensor)->strides))
            continue;
        const layout present = *candidate;
        *candidate = c->candidates.items[0];
        c->candidates.items[0] = present;
        return;
    }
}

/* Row-major, and each axis moved innermost or swapped with the one after it. */
static void list_candidates(chooser *c, fw_tensor tensor) {
    fw_dims dims = fw_tensor_dims(c->graph, tensor);
    int rank = (int)dims.count;
    int element_bytes = fw_dtype_bits(fw_tensor_type(c->graph, tensor)) / 8;
    c->candidates.count = 0;
    for (int moved = rank - 1; moved >= 0; moved--) {
        int innermost[FW_MAX_RANK];
        int swapped[FW_MAX_RANK];
        for (int i = 0; i < rank; i++) {
            innermost[i] = i == rank - 1 ? moved : i + (i >= moved);
            swapped[i] = moved == rank - 1 ? i : i == moved ? i + 1 : i - (i == moved + 1);
        }
        propose(c, tensor, innermost, 0);
        fw_dim row = dims.items[moved];
        if (element_bytes && fw_dim_most(c->graph, row) > VECTOR_BYTES) propose(c, tensor, innermost, VECTOR_BYTES);
        if (element_bytes && fw_dim_is_number(row) && row >= LONG_ROW_BYTES / element_bytes)
            propose(c, tensor, innermost, LINE_BYTES);
        propose(c, tensor, swapped, 0);
    }
    favour_present_layout(c, tensor);
}

static void apply(const chooser *c, fw_tensor tensor, const layout *chosen) {
    memcpy(fw_tensor_at(c->graph, tensor)->strides, chosen->strides, sizeof chosen->strides);
}

static double bytes_of(const chooser *c, fw_tensor tensor, int64_t (*size_of)(const fw_graph *, fw_dim)) {
    double elements = (double)size_of(c->graph, fw_element_count(c->graph, tensor));
    return elements * fw_dtype_bits(fw_tensor_type(c->graph, tensor)) / 8;
}

static bool is_small(const chooser *c, fw_tensor tensor) { return bytes_of(c, tensor, fw_dim_most) < SMALL_BYTES; }

static fw_status choose_layout(chooser *c, fw_tensor tensor, double *best_cost) {
    list_candidates(c, tensor);
    const layout *best = c->candidates.items;
    *best_cost = INFINITY;
    FW_EACH (candidate, c->candidates) {
        double cost = 0;
        apply(c, tensor, candidate);
        FW_TRY(cost_around(c, tensor, &cost));
        if (cost >= *best_cost * (1 - least_gain)) continue;
        best = candidate;
        *best_cost = cost;
    }
    if (best) apply(c, tensor, best);
    return FW_OK;
}

static void redirect(const chooser *c, fw_nodes readers, fw_tensor from, fw_tensor to) {
    FW_EACH (reader, readers)
        for (size_t i = 0; i < fw_node_inputs(c->graph, *reader).count; i++)
            if (fw_node_input(c->graph, *reader, i).id == from.id) fw_set_input(c->graph, *reader, i, to);
}

/* One converted copy serves all the readers, and is kept only if it pays for itself. */
static fw_status consider_converting(chooser *c, fw_tensor input) {
    fw_nodes readers = fw_tensor_users(c->graph, input);
    if (!readers.count || readers.count > MOST_READERS || is_small(c, input)) return FW_OK;
    readers.items = FW_COPY(c->context->scratch, fw_node, readers.items, readers.count);
    double direct = 0;
    double converted = 0;
    FW_TRY(cost_around(c, input, &direct));
    fw_insert_before(c->graph, readers.items[0]);
    fw_tensor copy = fw_cast(c->graph, input);
    redirect(c, readers, input, copy);
    FW_TRY(choose_layout(c, copy, &converted));
    bool is_large = bytes_of(c, copy, fw_dim_typical) > LARGE_COPY_BYTES;
    if (converted < direct * (1 - (is_large ? least_gain_of_large_copy : least_gain))) {
        fw_remark(c->context, c->graph, readers.items[0],
                  "reads a copy of %s with other strides: about %.0f us rather than %.0f",
                  fw_tensor_name(c->graph, input), converted, direct);
        return FW_OK;
    }
    redirect(c, readers, copy, input);
    fw_erase(c->graph, fw_tensor_producer(c->graph, copy));
    return FW_OK;
}

static bool is_laid_out_freely(const fw_graph *graph, fw_tensor tensor) {
    return !fw_tensor_is_output(graph, tensor) && fw_tensor_dims(graph, tensor).count &&
           fw_node_op(graph, fw_tensor_producer(graph, tensor)) != FW_OP_CONSTANT;
}

fw_status fw_pass_layout(fw_pass_context *context, fw_graph *graph) {
    chooser c = {context, graph};
    FW_EACH_NODE (node, graph) {
        fw_tensors results = fw_node_results(graph, node);
        FW_EACH (result, results) {
            if (!is_laid_out_freely(graph, *result)) continue;
            list_candidates(&c, *result);
            assert(c.candidates.items);
            apply(&c, *result, c.candidates.items);
            if (c.candidates.count > 1 && !is_small(&c, *result)) FW_TRY(choose_layout(&c, *result, &(double){0}));
        }
    }
    fw_tensors inputs = fw_graph_inputs(graph);
    FW_EACH (input, inputs) FW_TRY(consider_converting(&c, *input));
    return FW_OK;
}
