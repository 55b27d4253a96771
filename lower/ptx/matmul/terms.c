/* Which products a kernel holds, and in which types. Those that share A lie side by side. Others must form a sum, each
 * added to some function of the one before, so that one set of accumulators serves them all in turn. */
#include "ir/infer.h"
#include "ir/product.h"
#include "lower/ptx/matmul/product.h"

static bool is_half(fw_dtype type) { return type == FW_F16 || type == FW_BF16; }
static bool is_byte(fw_dtype type) { return type == FW_I8 || type == FW_U8; }
static bool is_fp8(fw_dtype type) { return type == FW_F8E4M3 || type == FW_F8E5M2; }

/* Tensor cores are used only where they multiply the operands' exact values, or the node allows TF32. */
static fw_mma_engine choose_types(const fw_task *task, fw_node node, fw_dtype types[2]) {
    const fw_graph *body = task->body;
    fw_dtype a = types[0] = fw_tensor_type(body, fw_node_input(body, node, 0));
    fw_dtype b = types[1] = fw_tensor_type(body, fw_node_input(body, node, 1));
    fw_dtype common = fw_compute_type(body, node);
    fw_dtype result = fw_tensor_type(body, fw_node_result(body, node, 0));
    bool stays = false;
    if (common == FW_I64) {
        bool wraps_early = fw_is_integer(result) && result != FW_I64;
        int64_t depth = fw_size_most(task->sizes, fw_product_depth(task->sizes, body, node));
        stays = is_byte(a) && is_byte(b) && (wraps_early || depth <= INT32_MAX / (UINT8_MAX * UINT8_MAX));
        if (wraps_early) common = FW_I32;
    } else if (common == FW_F32) {
        stays = (is_byte(a) && is_byte(b)) || /* they have scales, so each step's sum is taken apart */
                (is_fp8(a) && is_fp8(b) && task->target->has_wgmma && !task->is_strict);
        if (is_half(a) && (a == b || fw_fits_halves(b))) common = a;
        if (fw_fits_halves(a) && (is_half(b) || fw_fits_halves(b))) common = is_half(b) ? b : FW_F16;
    }
    if (!stays) types[0] = types[1] = common;
    return fw_mma_engine_for(task->target, types[0], fw_allows_tf32(body, node));
}

fw_dtype fw_product_anchor_type(const fw_task *task) {
    FW_EACH_NODE (node, task->body) {
        if (!fw_op_has(fw_node_op(task->body, node), FW_PRODUCT)) continue;
        fw_dtype types[2];
        choose_types(task, node, types);
        return fw_has_scales(task->body, node) ? fw_compute_type(task->body, node) : fw_accumulator_type(types[0]);
    }
    return FW_NO_TYPE;
}

static fw_term term_of(const fw_task *task, const fw_product *product, const fw_anchor *anchor) {
    fw_node node = anchor->result->node;
    fw_term term = {{*anchor},
                    fw_contraction_of(task->body, task->sizes, node, fw_least_depth(product)),
                    .results = {anchor->result}};
    if (fw_has_scales(task->body, node)) term.scale_block = (int)fw_node_attr(task->body, node, "block").as.integer;
    return term;
}

/* Every product must run on the same engine, over the same groups. */
static void check_alike(const fw_task *task, const fw_product *product, const fw_term *term) {
    fw_expressions *set = product->epilogue;
    const fw_anchor *anchor = term->anchors;
    fw_node node = term->sum.node;
    fw_dtype types[2];
    if (choose_types(task, node, types) != product->engine || types[0] != product->types[0] ||
        types[1] != product->types[1] ||
        (term->scale_block ? fw_compute_type(task->body, node) : fw_accumulator_type(types[0])) != set->product_type)
        fw_refuse(set, "its products differ in type");
    if (term->sum.grouping != product->grouping ||
        fw_named_operand(task->body, node, "offsets").id != product->offsets.id ||
        (product->grouping && anchor->index.at[0] != product->group))
        fw_refuse(set, "its products are grouped differently");
    bool is_direct = anchor->result && anchor->result->is_certain;
    for (int axis = 0; axis < FW_MAX_RANK; axis++) is_direct &= !fw_is_indirect(set, anchor->index.at[axis]);
    if (!is_direct) fw_refuse(set, "a product would be read under a condition, or at an index that is data");
}

static bool walks_alike(const fw_term *first, const fw_term *other) {
    return first->sum.k == other->sum.k && !first->sum.is_phased && !other->sum.is_phased &&
           first->sum.slabs == other->sum.slabs && first->scale_block == other->scale_block;
}

/* For each expression, the products that it depends on other than through `cut`. */
static const uint32_t *reached_around(const fw_product *product, const fw_expr *cut) {
    const fw_expressions *set = product->epilogue;
    uint32_t *reached = FW_NEW(set->arena, uint32_t, set->exprs.count);
    FW_EACH (entry, set->exprs) {
        const fw_expr *expr = *entry;
        if (expr == cut) continue;
        if (expr->kind == FW_EXPR_ANCHOR || expr->is_indirect) reached[expr->id] = expr->anchors & product->products;
        for (size_t i = 0; i < FW_COUNT(expr->operands) && expr->operands[i]; i++)
            reached[expr->id] |= reached[expr->operands[i]->id];
    }
    return reached;
}

/* Whether `root`, or every store if that is NULL, sees products only through `sum`. */
static bool sees_only(const fw_product *product, const fw_expr *root, const fw_expr *sum) {
    const uint32_t *reached = reached_around(product, sum);
    if (root) return !reached[root->id];
    FW_EACH (store, product->epilogue->stores)
        if (reached[store->value->id]) return false;
    return true;
}

static const fw_anchor *anchor_of(const fw_product *product, uint32_t bit) {
    return &product->epilogue->anchors.items[__builtin_ctz(bit)];
}

/* Appends the terms for the products in `left`, which are all that `root` depends on. */
static bool chain(const fw_task *task, fw_product *product, const fw_expr *root, uint32_t left) {
    if (!(left & (left - 1))) {
        product->terms[product->term_count++] = term_of(task, product, anchor_of(product, left));
        return true;
    }
    FW_EACH (entry, product->epilogue->exprs) {
        const fw_expr *sum = *entry;
        if (sum->kind != FW_EXPR_POINTWISE || fw_node_op(task->body, sum->node) != FW_OP_ADD) continue;
        for (int i = 1; i >= 0; i--) {
            const fw_expr *last = sum->operands[i];
            const fw_expr *start = sum->operands[1 - i];
            if (last->kind != FW_EXPR_ANCHOR || !(last->anchors & left) || start->anchors != (left & ~last->anchors) ||
                !sees_only(product, root, sum))
                continue;
            if (!chain(task, product, start, start->anchors)) return false;
            fw_term *term = &product->terms[product->term_count++];
            *term = term_of(task, product, anchor_of(product, last->anchors));
            term->start = start;
            term->results[0] = sum;
            return true;
        }
    }
    return false;
}

void fw_find_terms(const fw_task *task, fw_product *product) {
    fw_expressions *set = product->epilogue;
    const fw_anchor *leader = anchor_of(product, product->products);
    int count = __builtin_popcount(product->products);
    product->engine = choose_types(task, leader->result->node, product->types);
    fw_term together = term_of(task, product, leader);
    product->grouping = together.sum.grouping;
    product->offsets = fw_named_operand(task->body, together.sum.node, "offsets");
    product->group = leader->index.at[0];
    if (count > FW_MOST_PRODUCTS) {
        fw_refuse(set, "a matmul kernel holds at most %d products", FW_MOST_PRODUCTS);
        return;
    }
    int alike = 0;
    bool has_scales = false;
    for (uint32_t left = product->products; left; left &= left - 1) {
        const fw_term own = term_of(task, product, anchor_of(product, left));
        check_alike(task, product, &own);
        has_scales |= own.scale_block;
        if (alike && !walks_alike(&together, &own)) continue;
        together.results[alike] = own.results[0];
        together.anchors[alike++] = own.anchors[0];
    }
    /* The short accumulator of FP8 products would round whatever it started from. */
    bool may_chain = count > 1 && !has_scales && fw_dtype_bits(product->types[0]) > 8;
    product->count = 1;
    if (may_chain && chain(task, product, NULL, product->products)) return;
    if (alike < count) fw_refuse(set, "its products neither share their left operand nor form one unrounded sum");
    product->count = alike;
    product->term_count = 1;
    product->terms[0] = together;
}
