#include "lower/ptx/matmul/product.h"

#include "base/integer.h"
#include "ir/infer.h"
#include "lower/ptx/expression/space.h"

/* Of a producer thread's instructions for each element of an operand, and a consumer's for each result. */
enum { MOST_PROLOGUE_WEIGHT = 64, MOST_EPILOGUE_WEIGHT = 160 };

static bool is_half(fw_dtype type) { return type == FW_F16 || type == FW_BF16; }
static bool is_byte(fw_dtype type) { return type == FW_I8 || type == FW_U8; }
static bool is_fp8(fw_dtype type) { return type == FW_F8E4M3 || type == FW_F8E5M2; }
/* Whether f16 and bf16 both hold every value. */
static bool fits_half(fw_dtype type) { return fw_dtype_bits(type) <= 8 && type != FW_F8E8M0; }

static const fw_type *operand_type(const fw_task *task, fw_node matmul, size_t side) {
    return fw_type_of(task->body, fw_node_input(task->body, matmul, side));
}
static fw_dim depth_of(const fw_task *task, fw_node matmul) {
    return operand_type(task, matmul, 0)->dims[operand_type(task, matmul, 0)->rank - 1];
}

/* Tensor cores are used only where they multiply the operands' exact values. */
static void choose_types(const fw_task *task, fw_node matmul, fw_dtype types[2]) {
    fw_dtype a = types[0] = operand_type(task, matmul, 0)->dtype;
    fw_dtype b = types[1] = operand_type(task, matmul, 1)->dtype;
    fw_dim depth = depth_of(task, matmul);
    fw_dtype common = fw_compute_type(task->body, matmul);
    fw_dtype result = fw_tensor_type(task->body, fw_node_result(task->body, matmul, 0));
    if (common == FW_I64) {
        bool wraps_early = fw_is_integer(result) && result != FW_I64;
        if (is_byte(a) && is_byte(b) &&
            (wraps_early || fw_size_most(task->sizes, depth) <= INT32_MAX / (UINT8_MAX * UINT8_MAX)))
            return;
        if (wraps_early) common = FW_I32;
    } else if (common == FW_F32) {
        if (is_fp8(a) && is_fp8(b) && task->target->has_wgmma && !task->is_strict) return;
        if (is_half(a) && (a == b || fits_half(b))) common = a;
        if (fits_half(a) && (is_half(b) || fits_half(b))) common = is_half(b) ? b : FW_F16;
    }
    types[0] = types[1] = common;
}

static int total_weight(const fw_expressions *set) {
    int weight = 0;
    FW_EACH (expr, set->exprs) weight += fw_expr_weight(set, *expr);
    return weight;
}

static int rank_of(const fw_task *task, const fw_anchor *anchor) {
    return fw_type_of(task->body, fw_node_result(task->body, anchor->result->node, 0))->rank;
}

/* Where one side of a product is read, in the epilogue's coordinates and `depth`. */
static fw_subscript operand_index(const fw_task *task, const fw_anchor *anchor, size_t side, fw_dim depth) {
    int rank = rank_of(task, anchor);
    fw_subscript index = anchor->index;
    index.at[rank - 1 - side] = depth;
    return fw_broadcast_index(fw_type_of(task->body, fw_node_input(task->body, anchor->result->node, side)), &index,
                              rank);
}

static fw_axes axes_of_side(const fw_task *task, const fw_product *product, size_t side) {
    fw_axes axes = 0;
    FW_EACH (anchor, product->epilogue->anchors) {
        const fw_subscript index = operand_index(task, anchor, side, 0);
        for (int axis = 0; axis < FW_MAX_RANK; axis++) axes |= fw_axes_in(product->epilogue, index.at[axis]);
    }
    return axes;
}

static fw_expr *operand_element(const fw_task *task, const fw_product *product, fw_expressions *set,
                                const fw_anchor *anchor, size_t side) {
    fw_point point = {{0}};
    point.at[1 - side] = set->coordinates[FW_OUTER];
    for (int axis = FW_FIRST_BATCH; axis < set->rank; axis++) point.at[axis] = set->coordinates[axis];
    fw_to_space(&product->result_axes, &point, 1);
    fw_subscript index = operand_index(task, anchor, side, set->coordinates[FW_DEPTH]);
    for (int axis = 0; axis < FW_MAX_RANK; axis++)
        index.at[axis] = fw_index_at(product->epilogue, index.at[axis], &point, NULL, NULL);
    return fw_element(set, fw_node_input(task->body, anchor->result->node, side), &index);
}

/* Operand 0 is A, and the others are each product's B. */
static fw_operand_plan read_operand(const fw_task *task, const fw_product *product, int number, fw_dtype type) {
    const fw_anchor *anchors = product->epilogue->anchors.items;
    fw_expressions *set = fw_expressions_new(task->arena, task->sizes, task->body);
    fw_add_axis(set, product->k);
    fw_add_axis(set, number ? product->n : product->m);
    for (int i = 0; i < product->batch_rank; i++) fw_add_axis(set, product->batch_extents[i]);
    fw_expr *element = operand_element(task, product, set, &anchors[number ? number - 1 : 0], number > 0);
    for (int i = 1; i < product->count && !number; i++)
        if (operand_element(task, product, set, &anchors[i], 0) != element)
            fw_refuse(set, "its products do not share their left operand");

    fw_operand_plan operand = {set, fw_cast_expr(set, element, type), .loader = FW_LOAD_BY_COMPUTING};
    fw_finish_expressions(set, operand.value, task->is_strict);
    fw_forbid_overwritten_loads(set);
    if (total_weight(set) > MOST_PROLOGUE_WEIGHT)
        fw_refuse(set, "its operand takes too long to compute for every tile");
    if (operand.value->kind == FW_EXPR_LOAD)
        operand.strided = fw_find_strided(set, operand.value->source, operand.value->index, false);

    const fw_tiling order = fw_order_axes(task, set);
    FW_EACH (access, order.accesses)
        if (access->is_heavy)
            operand.runs_along_outer = access->strides[FW_OUTER] == 1 && access->strides[FW_DEPTH] != 1;
    if (operand.strided.source) operand.runs_along_outer = operand.strided.axes[0] == FW_OUTER;
    operand.is_transposed = operand.runs_along_outer && fw_mma_can_transpose(type);
    if (operand.strided.source && operand.is_transposed == operand.runs_along_outer && operand.strided.alignment >= 4)
        operand.loader = fw_suits_tma(task, &operand.strided) ? FW_LOAD_BY_TMA : FW_LOAD_BY_COPY;
    return operand;
}

/* Merges axes of the epilogue's space into one of the result, in the order that the first product's result has them. */
static fw_tile_axis merged_axis(const fw_task *task, const fw_product *product, fw_axes axes) {
    const fw_expressions *set = product->epilogue;
    const fw_anchor *first = set->anchors.items;
    const fw_type *result = fw_type_of(task->body, fw_node_result(task->body, first->result->node, 0));
    fw_dim row_major[FW_MAX_RANK];
    fw_dim strides[FW_MAX_AXES] = {0};
    fw_row_major_strides(task->sizes, result, row_major);
    fw_is_affine(set, fw_offset_of(product->epilogue, row_major, &first->index, result->rank), &(fw_dim){0}, strides);
    fw_tile_axis merged = {.mask = axes, .extent = 1};
    while (axes) {
        int next = __builtin_ctz(axes);
        FW_EACH_AXIS (axis, axes)
            if (fw_planned(task, strides[axis]) <= fw_planned(task, strides[next])) next = axis;
        merged.members[merged.member_count++] = next;
        merged.extent = fw_size_mul(task->sizes, merged.extent, set->extents[next]);
        axes &= ~(1U << next);
    }
    return merged;
}

static void arrange(const fw_task *task, fw_product *product, fw_axes m_axes, fw_axes n_axes, const fw_dtype types[2]) {
    fw_tiling *axes = &product->result_axes;
    *axes = (fw_tiling){product->epilogue, .rank = 2,
                        .axes = {merged_axis(task, product, n_axes), merged_axis(task, product, m_axes)}};
    product->n = axes->axes[0].extent;
    product->m = axes->axes[1].extent;
    const fw_tile_axis batch = merged_axis(task, product, fw_all_axes(product->epilogue) & ~m_axes & ~n_axes);
    product->batch_rank = batch.member_count;
    product->batches = batch.extent;
    for (int i = 0; i < batch.member_count; i++) {
        axes->axes[axes->rank++] = merged_axis(task, product, 1U << batch.members[i]);
        product->batch_extents[i] = product->epilogue->extents[batch.members[i]];
    }
    for (int i = 0; i <= product->count; i++) product->operands[i] = read_operand(task, product, i, types[i > 0]);
}

/* A tile needs an axis to tell its padding by, even where M or N is 1. */
static fw_axes or_unit_axis(fw_expressions *set, fw_axes axes) {
    if (!axes) fw_add_axis(set, 1);
    return axes ? axes : 1U << (set->rank - 1);
}

/* M and N are the axes that only A, or only B, depends on. Batch axes that share B also join M, which fills tiles
 * better, as long as A's rows stay evenly spaced. */
static void choose_axes(const fw_task *task, fw_product *product, const fw_dtype types[2]) {
    fw_expressions *set = product->epilogue;
    const fw_anchor *first = set->anchors.items;
    fw_axes a_axes = axes_of_side(task, product, 0);
    fw_axes b_axes = axes_of_side(task, product, 1);
    fw_axes own_rows = fw_axes_in(set, first->index.at[rank_of(task, first) - 2]) & ~b_axes;
    const fw_tile_axis foldable = merged_axis(task, product, a_axes & ~b_axes & ~own_rows);
    fw_axes m_axes = or_unit_axis(set, own_rows);
    fw_axes n_axes = or_unit_axis(set, fw_axes_in(set, first->index.at[rank_of(task, first) - 1]) & ~a_axes);
    arrange(task, product, m_axes, n_axes, types);
    for (int i = 0; i < foldable.member_count; i++) {
        fw_product taller = *product;
        arrange(task, &taller, m_axes |= 1U << foldable.members[i], n_axes, types);
        if (taller.operands[0].loader > product->operands[0].loader || taller.m == 0) break;
        *product = taller;
    }
}

static void check_epilogue(const fw_task *task, const fw_product *product, const fw_dtype types[2]) {
    enum { ADDED_AXES = 3 }; /* a unit M and N, and the splits */
    fw_expressions *set = product->epilogue;
    fw_check_overwrites(set);
    if (total_weight(set) > MOST_EPILOGUE_WEIGHT || set->rank > FW_MAX_AXES - ADDED_AXES - 1)
        fw_refuse(set, "its epilogue would be too long");
    if (product->count > FW_MOST_PRODUCTS)
        fw_refuse(set, "a matmul kernel holds at most %d products", FW_MOST_PRODUCTS);
    FW_EACH (anchor, set->anchors) {
        fw_node node = anchor->result->node;
        fw_dtype own[2];
        choose_types(task, node, own);
        if (own[0] != types[0] || own[1] != types[1] || depth_of(task, node) != product->k)
            fw_refuse(set, "its products differ in type or in inner size");
        bool is_direct = anchor->result->is_certain;
        for (int axis = 0; axis < FW_MAX_RANK; axis++) is_direct &= !fw_is_indirect(set, anchor->index.at[axis]);
        if (!is_direct) fw_refuse(set, "a product would be read under a condition, or at an index that is data");
    }
    FW_EACH (store, set->stores) {
        if (fw_dtype_bits(store->target->array.type) < 8)
            fw_refuse(set, "a matmul kernel cannot write four-bit elements");
        FW_EACH_AXIS (axis, fw_all_axes(set) & ~store->axes)
            if (fw_size_least(set->sizes, set->extents[axis]) < 1)
                fw_refuse(set, "an output must be written even when the product is empty");
    }
}

fw_status fw_find_product(fw_task *task, fw_product *product) {
    fw_dtype types[2];
    choose_types(task, task->chief, types);
    fw_expressions *set = fw_expressions_new(task->arena, task->sizes, task->body);
    set->product_type = fw_accumulator_type(types[0]);
    fw_space_add_roots(fw_space_new(set));
    fw_finish_expressions(set, NULL, task->is_strict);
    *product = (fw_product){.k = depth_of(task, task->chief),
                            .splits = 1,
                            .count = (int)set->anchors.count,
                            .engine = fw_mma_engine_for(task->target, types[0], types[1]),
                            .epilogue = set};
    if (!product->count) return fw_refusal_of(set);
    check_epilogue(task, product, types);
    FW_TRY(fw_refusal_of(set));

    choose_axes(task, product, types);
    size_t sources = set->sources.count;
    for (int i = 0; i <= product->count; i++) {
        FW_TRY(fw_refusal_of(product->operands[i].set));
        sources += product->operands[i].set->sources.count;
        if (i && product->operands[i].is_transposed != product->operands[1].is_transposed)
            fw_refuse(set, "its right operands are laid out differently");
    }
    if (sources > FW_MOST_MATMUL_TENSORS)
        fw_refuse(set, "a matmul kernel takes at most %d tensors", FW_MOST_MATMUL_TENSORS);
    fw_find_outputs(task, product);
    return fw_refusal_of(set);
}

int fw_count_loaders(const fw_product *product, fw_loader loader) {
    int count = 0;
    for (int i = 0; i <= product->count; i++) count += product->operands[i].loader == loader;
    return count;
}
