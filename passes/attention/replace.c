/* Builds the attention node that stands for what was recognised. */
#include "passes/attention/written.h"
#include "passes/decompose/decomposition.h"

#include <math.h>

/* Of the nodes that compute a bias or a mask, those that a region takes in. The rest stay outside it. */
enum { MOST_NODES_TAKEN_IN = 16 };

/* x, which broadcasts to the scores in `shape`, as a view that broadcasts to the frame. Both are cut into the shortest
 * runs of axes that hold as many elements, and x is spread over each run along which it varies at all. */
static fw_tensor framed(const fw_written_attention *written, fw_tensor x, const fw_type *shape) {
    fw_graph *graph = written->graph;
    const fw_type *own = fw_type_of(graph, x);
    fw_type spread = *shape, wanted = fw_with_unit_axes(written->frame, ~0U);
    unsigned done = 0, frame_done = 0, repeated = 0;
    bool varies = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        unsigned so_far = (2U << axis) - 1, frame_so_far = 2 * frame_done + 1;
        varies |= fw_dim_from_end(own, shape->rank - axis) != 1;
        fw_dim count = fw_count_along(graph, *shape, so_far);
        while (frame_so_far >> FW_ATTENTION_RANK == 0 && fw_count_along(graph, written->frame, frame_so_far) != count)
            frame_so_far = 2 * frame_so_far + 1;
        if (frame_so_far >> FW_ATTENTION_RANK) continue;
        for (int i = 0; i < FW_ATTENTION_RANK && varies; i++)
            if ((frame_so_far & ~frame_done) >> i & 1) wanted.dims[i] = written->frame.dims[i];
        if (!varies) repeated |= so_far & ~done;
        done = so_far;
        frame_done = frame_so_far;
        varies = false;
    }
    bool is_framed = own->rank <= FW_ATTENTION_RANK;
    for (int place = 1; place <= FW_ATTENTION_RANK; place++)
        is_framed &= fw_dim_from_end(own, place) == fw_dim_from_end(&wanted, place);
    if (fw_element_count(graph, x) == fw_count_along(graph, wanted, ~0U))
        return is_framed ? x : fw_reshaped(graph, x, wanted);
    /* The leading unit axes of x may outnumber the shape's. */
    fw_type trimmed = spread;
    for (int axis = 0; axis < shape->rank; axis++) trimmed.dims[axis] = fw_dim_from_end(own, shape->rank - axis);
    if (own->rank > shape->rank) x = fw_reshaped(graph, x, trimmed);
    return fw_reshaped(graph, fw_broadcasted(graph, x, fw_with_unit_axes(spread, repeated)), wanted);
}

static fw_tensor before_aligned_views(const fw_graph *graph, fw_tensor x) {
    for (fw_node view; fw_is_aligned_view(graph, view = fw_tensor_producer(graph, x));) {
        const fw_type *from = fw_type_of(graph, fw_first_input(graph, view));
        if (!from->rank || from->dtype != fw_tensor_type(graph, x)) break; /* a scalar promotes in its own way */
        x = fw_first_input(graph, view);
    }
    return x;
}

/* Whether a region would compute the tensor rather than read it. */
static bool is_computed(const fw_graph *graph, fw_tensor x) {
    x = before_aligned_views(graph, x);
    return fw_type_of(graph, x)->rank && fw_op_has(fw_node_op(graph, fw_tensor_producer(graph, x)), FW_POINTWISE);
}

/* Regions */

typedef struct {
    fw_tensor outer, inner;
    const fw_type *shape; /* that `outer` broadcasts to; NULL if it holds scores */
} counterpart;

typedef struct {
    const fw_written_attention *written;
    fw_graph *region;
    fw_tensor coordinates[FW_ATTENTION_RANK];
    FW_VEC(counterpart) known;
    int nodes_left;
} region_builder;

static region_builder begin_region(const fw_written_attention *written, fw_node node, const char *name) {
    region_builder builder = {written, fw_add_region(written->graph, node, name), .nodes_left = MOST_NODES_TAKEN_IN};
    fw_tensors parameters = fw_graph_inputs(builder.region);
    for (size_t i = 0; i < FW_ATTENTION_RANK && parameters.count; i++)
        builder.coordinates[i] = parameters.items[parameters.count - FW_ATTENTION_RANK + i];
    return builder;
}

static fw_tensor remember(region_builder *builder, counterpart pair) {
    FW_PUSH(builder->written->arena, builder->known, pair);
    return pair.inner;
}

static fw_tensor brought_in(region_builder *builder, fw_tensor x, const fw_type *shape);

static fw_tensor copied_in(region_builder *builder, fw_node node, const fw_type *shape) {
    const fw_graph *graph = builder->written->graph;
    size_t count = fw_node_inputs(graph, node).count;
    fw_tensor *inputs = FW_NEW(builder->written->arena, fw_tensor, count);
    for (size_t i = 0; i < count; i++) inputs[i] = brought_in(builder, fw_node_input(graph, node, i), shape);
    return fw_copy_node(builder->region, graph, node, (fw_tensors){inputs, count}).items[0];
}

static fw_tensor brought_in(region_builder *builder, fw_tensor x, const fw_type *shape) {
    const fw_written_attention *written = builder->written;
    const fw_graph *graph = written->graph;
    if (!x.id) return x;
    FW_EACH (pair, builder->known)
        if (pair->outer.id == x.id && (!pair->shape || fw_dims_equal(pair->shape, shape))) return pair->inner;
    fw_tensor source = before_aligned_views(graph, x);
    int axis = fw_coordinate_in(written, source, shape);
    fw_tensor inner;
    if (axis >= 0)
        inner = fw_converted(builder->region, builder->coordinates[axis], fw_tensor_type(graph, x));
    else if (is_computed(graph, source) && builder->nodes_left-- > 0)
        inner = copied_in(builder, fw_tensor_producer(graph, source), shape);
    else
        inner = fw_capture(builder->region, framed(written, source, shape));
    return remember(builder, (counterpart){x, inner, shape});
}

/* What the operands `scale` and `bias` make of the first steps. */
typedef struct {
    size_t step_count;
    fw_tensor scores; /* after those steps */
    fw_tensor scale, bias;
} opening;

static void build_score_region(const fw_written_attention *written, fw_node node, const opening *begun) {
    const fw_graph *graph = written->graph;
    region_builder builder = begin_region(written, node, "score");
    fw_graph *region = builder.region;
    if (!region) return;
    fw_tensor scores = fw_graph_inputs(region).items[0];
    if (!written->drops_roundings) scores = fw_converted(region, scores, fw_tensor_type(graph, begun->scores));
    remember(&builder, (counterpart){begun->scores, scores});
    for (size_t i = begun->step_count; i < written->steps.count; i++) {
        const fw_score_step *step = &written->steps.items[i];
        fw_tensor result = fw_only_result(graph, step->node);
        const fw_type *type = fw_type_of(graph, result);
        if (step->kind == FW_STEP_MASK || fw_keeps_rows(written->graph, step->node)) {
            fw_tensor from = step->from.id ? step->from : fw_first_input(graph, step->node);
            scores = fw_converted(region, brought_in(&builder, from, type), type->dtype);
        } else {
            scores = copied_in(&builder, step->node, type);
        }
        remember(&builder, (counterpart){result, scores});
    }
    fw_output(region, scores, NULL);
}

static void build_mask_region(const fw_written_attention *written, fw_node node, const fw_key_condition *visible) {
    region_builder builder = begin_region(written, node, "mask");
    fw_graph *region = builder.region;
    fw_tensor seen = FW_NO_TENSOR;
    FW_EACH (condition, written->conditions) {
        if (condition == visible) continue;
        fw_tensor holds = brought_in(&builder, condition->tensor, &condition->shape);
        holds = condition->is_negated ? fw_logical_not(region, holds) : fw_converted(region, holds, FW_BOOL);
        seen = seen.id ? fw_logical_and(region, seen, holds) : holds;
    }
    fw_output(region, seen, NULL);
}

/* Operands and attributes */

/* Whether no step but that one reads the scores that it reads. */
static bool is_only_reader(const fw_written_attention *written, const fw_score_step *reader) {
    FW_EACH (step, written->steps) {
        fw_tensors inputs = fw_node_inputs(written->graph, step->node);
        FW_EACH (input, inputs)
            if (step != reader && input->id == reader->from.id) return false;
    }
    return true;
}

static bool joins_opening(const fw_written_attention *written, const opening *begun, const fw_score_step *step) {
    bool is_rounded = !written->drops_roundings && fw_tensor_type(written->graph, begun->scores) != FW_F32;
    if (is_rounded || step->kind == FW_STEP_OTHER || !is_only_reader(written, step)) return false;
    if (step->kind == FW_STEP_MOVE || step->kind == FW_STEP_MASK) return true;
    if (begun->bias.id) return false;
    return step->kind == FW_STEP_BIAS ? !is_computed(written->graph, step->side)
                                      : step->kind == FW_STEP_SCALE || !begun->scale.id;
}

static opening build_opening(const fw_written_attention *written) {
    fw_graph *graph = written->graph;
    opening begun = {.scores = fw_only_result(graph, written->first)};
    double factor = written->q.scale * written->k.scale;
    bool divides = false;
    FW_EACH (step, written->steps) {
        if (!joins_opening(written, &begun, step)) break;
        begun.step_count++;
        begun.scores = fw_only_result(graph, step->node);
        if (step->kind == FW_STEP_SCALE) factor *= step->factor;
        if (step->kind == FW_STEP_BIAS)
            begun.bias = framed(written, before_aligned_views(graph, step->side), fw_type_of(graph, begun.scores));
        if (step->kind != FW_STEP_RESCALE) continue;
        begun.scale = step->side;
        divides = fw_node_op(graph, step->node) == FW_OP_DIV;
    }
    if (!begun.scale.id)
        begun.scale = fw_real(graph, factor);
    else if (divides || factor != 1)
        begun.scale = fw_as(graph, (divides ? fw_div : fw_mul)(graph, fw_real(graph, factor), begun.scale), FW_F32);
    return begun;
}

/* The condition that is a table of truth values as it stands; NULL if there is none. */
static const fw_key_condition *find_visible(const fw_written_attention *written) {
    const fw_graph *graph = written->graph;
    FW_EACH (condition, written->conditions)
        if (!condition->is_negated && fw_tensor_type(graph, condition->tensor) == FW_BOOL &&
            !is_computed(graph, condition->tensor))
            return condition;
    return NULL;
}

static const fw_attr no_attr = {""};

static fw_node begin_attention(const fw_written_attention *written, const opening *begun,
                               const fw_key_condition *visible) {
    fw_graph *graph = written->graph;
    fw_band band = written->band;
    if (band.ends_together && !band.limits_after) {
        /* `causal` places this diagonal, and then sets a bound unless another replaces it. */
        band.limits_after = true;
        band.after = fw_dim_most(graph, written->frame.dims[FW_ROW_AXIS]);
    }
    bool is_causal = band.limits_after && !band.after;
    fw_tensor qkv[3];
    fw_build_operands(written, qkv);
    fw_tensor table = visible ? framed(written, visible->tensor, &visible->shape) : FW_NO_TENSOR;
    return fw_begin_node(graph, FW_OP_ATTENTION, FW_TENSORS(qkv[0], qkv[1], qkv[2], begun->scale, begun->bias),
                         FW_ATTRS(fw_operand_attr("visible", table), fw_flag_attr("softmax", written->has_softmax),
                                  fw_text_attr("causal", band.ends_together ? "bottom_right"
                                                         : is_causal        ? "top_left"
                                                                            : "none"),
                                  band.limits_before ? fw_int_attr("keys_before", band.before) : no_attr,
                                  band.limits_after && !is_causal ? fw_int_attr("keys_after", band.after) : no_attr));
}

void fw_replace_by_attention(const fw_written_attention *written) {
    fw_graph *graph = written->graph;
    const fw_type *wanted = fw_type_of(graph, written->result);
    fw_insert_before(graph, fw_tensor_producer(graph, written->result));
    opening begun = build_opening(written);
    const fw_key_condition *visible = find_visible(written);
    fw_node node = begin_attention(written, &begun, visible);
    /* Without a softmax, the op itself rounds the last step's result. */
    bool is_rounded =
        written->has_softmax && !written->drops_roundings && fw_tensor_type(graph, begun.scores) != FW_F32;
    if (is_rounded || begun.step_count < written->steps.count) build_score_region(written, node, &begun);
    if (written->conditions.count > (visible != NULL)) build_mask_region(written, node, visible);

    /* A softmax of nothing but -inf is NaN, where the op gives zeros. */
    bool restores_nan = written->has_softmax && !fw_has_weight_in_every_row(written);
    fw_tensors results = fw_finish_node(graph, node, restores_nan ? 2 : 1);
    fw_tensor o = fw_as(graph, results.items[0], wanted->dtype);
    if (restores_nan) {
        fw_tensor has_no_weight = fw_eq(graph, results.items[1], fw_real(graph, -INFINITY));
        o = fw_as(graph, fw_select(graph, has_no_weight, fw_real(graph, NAN), o), wanted->dtype);
    }
    fw_replace(graph, written->result, fw_reshaped(graph, o, *wanted));
}
