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

/* Tensor cores are used only where they multiply the operands' exact values. */
static void choose_types(const fw_task *task, fw_dim depth, fw_dtype types[2]) {
    fw_dtype a = types[0];
    fw_dtype b = types[1];
    fw_dtype common = fw_compute_type(task->body, task->chief);
    fw_dtype result = fw_tensor_type(task->body, fw_node_result(task->body, task->chief, 0));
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

/* The set's first two axes are the matrix's. Either may be the contiguous one, or with `keeps_order` only the first. */
static fw_strided find_strided(const fw_expressions *set, const fw_source *source, fw_dim offset, bool keeps_order) {
    fw_sizes *sizes = set->sizes;
    fw_strided strided = {0};
    fw_dim strides[FW_MAX_AXES];
    int bits = fw_dtype_bits(source->array.type);
    if (!fw_is_affine(set, offset, &strided.base, strides) || bits < 8) return strided;
    int inner = strides[0] == 1 || keeps_order || (set->extents[0] == 1 && strides[1] != 1) ? 0 : 1;
    if (strides[inner] != 1 && set->extents[inner] != 1) return strided;
    int64_t alignment = fw_gcd(fw_gcd(FW_VECTOR_BYTES, source->array.alignment),
                               fw_size_divisor(sizes, strided.base) % 16 * (bits / 8));
    for (int i = 0; i < set->rank; i++) {
        int axis = i < 2 ? i ^ inner : i;
        if (i >= 2 && strides[axis] == 0) continue;
        fw_dim stride = i && set->extents[axis] == 1 ? FW_VECTOR_BYTES : strides[axis];
        if (i && (stride == 0 || fw_size_least(sizes, stride) < 0)) return strided;
        if (i) alignment = fw_gcd(alignment, fw_size_divisor(sizes, stride) % 16 * (bits / 8));
        strided.axes[strided.rank] = axis;
        strided.extents[strided.rank] = set->extents[axis];
        strided.strides[strided.rank++] = i ? stride : 1;
    }
    strided.source = source;
    strided.alignment = (int)alignment;
    return strided;
}

static bool suits_tma(const fw_task *task, const fw_strided *strided) {
    if (!task->target->has_wgmma || !strided->source || strided->alignment < FW_VECTOR_BYTES ||
        strided->rank > FW_MAX_MAP_RANK)
        return false;
    for (int i = 0; i < strided->rank; i++) {
        /* An empty tensor may be bound to NULL, which a map cannot name. */
        if (fw_size_most(task->sizes, strided->extents[i]) > INT32_MAX / 2 || strided->extents[i] == 0) return false;
        if (strided->axes[i] == FW_DEPTH && fw_size_least(task->sizes, strided->extents[i]) < 1) return false;
        if (fw_dim_is_number(strided->strides[i]) && strided->strides[i] >= INT64_C(1) << 36) return false;
    }
    return true;
}

kb_value fw_strided_map(fw_kernel *kernel, const fw_strided *strided, int box_columns, int box_rows, int swizzle) {
    const fw_array *array = &strided->source->array;
    int bytes = fw_dtype_bits(array->type) / 8;
    fw_tensor_map map = {array->type, strided->rank, .swizzle_bytes = swizzle, .l2_promotion_bytes = 128};
    for (int i = 0; i < strided->rank; i++) {
        map.dims[i] = strided->extents[i];
        map.strides[i] = fw_size_mul(kernel->sizes, strided->strides[i], bytes);
        map.box[i] = i == 0 ? box_columns : i == 1 ? box_rows : 1;
    }
    fw_buffer buffer = array->buffer;
    buffer.offset = fw_size_mul_add(kernel->sizes, strided->base, bytes, buffer.offset);
    return fw_map_argument(kernel, buffer, &map);
}

void fw_map_coordinates(fw_kernel *kernel, const fw_strided *strided, const fw_point *point,
                        kb_value coordinates[FW_MAX_MAP_RANK]) {
    for (int i = 0; i < strided->rank; i++) coordinates[i] = fw_index(kernel, point->at[strided->axes[i]], KB_I32);
}

static int total_weight(const fw_expressions *set) {
    int weight = 0;
    FW_EACH (expr, set->exprs) weight += fw_expr_weight(set, *expr);
    return weight;
}

/* `folded` of the result's innermost batch axes count as part of M. */
static fw_operand_plan read_operand(const fw_task *task, const fw_product *product, size_t side, int folded,
                                    fw_dtype type) {
    fw_tensor tensor = fw_node_input(task->body, task->chief, side);
    const fw_type *result = fw_type_of(task->body, fw_node_result(task->body, task->chief, 0));
    fw_expressions *set = fw_expressions_new(task->arena, task->sizes, task->body);
    fw_dim depth = fw_add_axis(set, product->k);
    fw_dim outer = fw_add_axis(set, side ? product->n : product->m);
    fw_subscript index = {{0}};
    fw_dim rest = side ? 0 : outer;
    for (int axis = result->rank - 2, last = axis - folded; axis >= 0; axis--) {
        if (axis < last && result->dims[axis] != 1) index.at[axis] = fw_add_axis(set, result->dims[axis]);
        if (axis >= last) index.at[axis] = axis == last ? rest : fw_size_mod(task->sizes, rest, result->dims[axis]);
        rest = fw_size_div(task->sizes, rest, result->dims[axis]);
    }
    index.at[result->rank - 1 - side] = depth;
    if (side) index.at[result->rank - 1] = outer;
    index = fw_broadcast_index(fw_type_of(task->body, tensor), &index, result->rank);

    fw_operand_plan operand = {set, fw_cast_expr(set, fw_element(set, tensor, &index), type),
                               .loader = FW_LOAD_BY_COMPUTING};
    fw_finish_expressions(set, operand.value, task->is_strict);
    fw_forbid_overwritten_loads(set);
    if (total_weight(set) > MOST_PROLOGUE_WEIGHT)
        fw_refuse(set, "its operand takes too long to compute for every tile");
    if (operand.value->kind == FW_EXPR_LOAD)
        operand.strided = find_strided(set, operand.value->source, operand.value->index, false);

    const fw_tiling order = fw_order_axes(task, set);
    FW_EACH (access, order.accesses)
        if (access->is_heavy)
            operand.runs_along_outer = access->strides[FW_OUTER] == 1 && access->strides[FW_DEPTH] != 1;
    if (operand.strided.source) operand.runs_along_outer = operand.strided.axes[0] == FW_OUTER;
    operand.is_transposed = operand.runs_along_outer && fw_mma_can_transpose(type);
    if (operand.strided.source && operand.is_transposed == operand.runs_along_outer && operand.strided.alignment >= 4)
        operand.loader = suits_tma(task, &operand.strided) ? FW_LOAD_BY_TMA : FW_LOAD_BY_COPY;
    return operand;
}

static void read_operands(const fw_task *task, fw_product *product, int folded, const fw_dtype types[2]) {
    const fw_type *result = fw_type_of(task->body, fw_node_result(task->body, task->chief, 0));
    product->m = fw_size_product(task->sizes, &result->dims[result->rank - 2 - folded], (size_t)folded + 1);
    for (size_t side = 0; side < 2; side++)
        product->operands[side] = read_operand(task, product, side, folded, types[side]);
    const fw_expressions *set = product->operands[0].set;
    product->batch_rank = set->rank - FW_FIRST_BATCH;
    for (int i = 0; i < product->batch_rank; i++) product->batch_extents[i] = set->extents[FW_FIRST_BATCH + i];
    product->batches = fw_size_product(task->sizes, product->batch_extents, (size_t)product->batch_rank);
}

/* Batches that share B are one taller product, which fills tiles better, if A's rows stay evenly spaced. */
static int fold_batches(const fw_task *task, fw_product *product, const fw_dtype types[2]) {
    const fw_type *b = fw_type_of(task->body, fw_node_input(task->body, task->chief, 1));
    int rank = fw_type_of(task->body, fw_node_result(task->body, task->chief, 0))->rank;
    int folded = 0;
    while (folded < rank - 2 && (folded >= b->rank - 2 || b->dims[b->rank - 3 - folded] == 1)) folded++;
    read_operands(task, product, 0, types);
    for (fw_product taller = *product; folded; folded--) {
        read_operands(task, &taller, folded, types);
        if (taller.operands[0].loader > product->operands[0].loader || taller.m == 0) continue;
        *product = taller;
        break;
    }
    return folded;
}

/* The epilogue's axes that make up one index of the result, innermost first. */
static void add_members(const fw_expressions *set, fw_dim index, fw_tile_axis *axis) {
    fw_dim base = 0;
    fw_dim strides[FW_MAX_AXES];
    fw_is_affine(set, index, &base, strides);
    fw_dim step = 1;
    for (fw_axes left = fw_axes_in(set, index); left;) {
        int next = __builtin_ctz(left);
        FW_EACH_AXIS (candidate, left)
            if (strides[candidate] == step) next = candidate;
        axis->members[axis->member_count++] = next;
        axis->mask |= 1U << next;
        step = fw_size_mul(set->sizes, step, set->extents[next]);
        left &= ~(1U << next);
    }
}

/* A unit M or N has no axis in the space, but a tile still needs one to tell its padding by. */
static void complete_axis(fw_expressions *set, fw_tile_axis *axis) {
    if (axis->member_count) return;
    fw_add_axis(set, 1);
    *axis = (fw_tile_axis){{set->rank - 1}, 1, 1U << (set->rank - 1)};
}

static fw_strided strided_output(const fw_task *task, const fw_product *product, const fw_store *store) {
    const fw_tiling *axes = &product->result_axes;
    fw_expressions *flat = fw_expressions_new(task->arena, task->sizes, task->body);
    fw_point point = {{0}};
    bool is_whole = true;
    for (int axis = 0; axis < axes->rank; axis++) {
        fw_dim extent = axis == 0 ? product->n : axis == 1 ? product->m : product->batch_extents[axis - 2];
        point.at[axis] = fw_add_axis(flat, extent);
        is_whole &= extent == 1 || !(axes->axes[axis].mask & ~store->axes);
    }
    fw_to_space(axes, &point, 1);
    fw_strided strided =
        find_strided(flat, store->target, fw_index_at(product->epilogue, store->offset, &point, NULL, NULL), true);
    /* TMA writes 16 bytes at a time, even past the end of a row, so it is given only the whole ones. */
    int vector = FW_VECTOR_BYTES * 8 / fw_dtype_bits(store->target->array.type);
    strided.extents[0] = fw_size_mul(task->sizes, fw_size_div(task->sizes, product->n, vector), vector);
    bool is_staged = is_whole && product->engine == FW_MMA_WARPGROUP &&
                     fw_dtype_bits(store->target->array.type) <= 32 && suits_tma(task, &strided);
    return is_staged ? strided : (fw_strided){0};
}

static void read_epilogue(const fw_task *task, fw_product *product, int folded) {
    fw_tensor y = fw_node_result(task->body, task->chief, 0);
    const fw_type *result = fw_type_of(task->body, y);
    fw_expressions *set = product->epilogue = fw_expressions_new(task->arena, task->sizes, task->body);
    fw_space *space = fw_space_new(set, y);
    fw_subscript index = fw_space_index(space, y);
    product->accumulator =
        fw_add_anchor(set, y, &index, fw_accumulator_type(product->operands[0].value->type), NULL)->result;
    fw_space_add_roots(space);
    fw_finish_expressions(set, NULL, task->is_strict);
    fw_check_overwrites(set);
    if (total_weight(set) > MOST_EPILOGUE_WEIGHT) fw_refuse(set, "its epilogue would be too long");

    fw_tiling *axes = &product->result_axes;
    *axes = (fw_tiling){set, .rank = 2};
    for (int axis = result->rank - 1; axis >= 0; axis--) {
        bool is_batch = axis < result->rank - 2 - folded;
        if (result->dims[axis] != 1)
            add_members(set, index.at[axis], &axes->axes[is_batch ? axes->rank++ : axis < result->rank - 1]);
    }
    complete_axis(set, &axes->axes[0]);
    complete_axis(set, &axes->axes[1]);
    product->outputs = FW_NEW(task->arena, fw_strided, set->stores.count);
    for (size_t i = 0; i < set->stores.count && !set->refusal; i++) {
        const fw_store *store = &set->stores.items[i];
        if (fw_dtype_bits(store->target->array.type) < 8)
            fw_refuse(set, "a matmul kernel cannot write four-bit elements");
        FW_EACH_AXIS (axis, fw_all_axes(set) & ~store->axes)
            if (fw_size_least(set->sizes, set->extents[axis]) < 1)
                fw_refuse(set, "an output must be written even when the product is empty");
        product->outputs[i] = strided_output(task, product, store);
    }
}

fw_status fw_find_product(fw_task *task, fw_product *product) {
    const fw_type *a = fw_type_of(task->body, fw_node_input(task->body, task->chief, 0));
    const fw_type *b = fw_type_of(task->body, fw_node_input(task->body, task->chief, 1));
    *product = (fw_product){.n = b->dims[b->rank - 1], .k = a->dims[a->rank - 1]};
    fw_dtype types[] = {a->dtype, b->dtype};
    choose_types(task, product->k, types);
    product->engine = fw_mma_engine_for(task->target, types[0], types[1]);
    int folded = fold_batches(task, product, types);
    FW_TRY(fw_refusal_of(product->operands[0].set));
    FW_TRY(fw_refusal_of(product->operands[1].set));
    read_epilogue(task, product, folded);
    size_t sources = product->epilogue->sources.count + product->operands[0].set->sources.count +
                     product->operands[1].set->sources.count;
    if (sources > FW_MOST_MATMUL_TENSORS)
        fw_refuse(product->epilogue, "a matmul kernel takes at most %d tensors", FW_MOST_MATMUL_TENSORS);
    return fw_refusal_of(product->epilogue);
}
