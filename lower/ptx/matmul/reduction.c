#include "lower/ptx/matmul/reduction.h"

/* The second launch holds only one point for each result, and the reductions that keep the same axes. */
static bool can_finish_later(const fw_expressions *set, const fw_anchor *anchor) {
    uint32_t alike = 0;
    FW_EACH (other, set->anchors) {
        if (other->reducer.op && other->result->operands[0]->anchors & anchor->result->anchors) return false;
        if (other->reducer.op && other->axes == anchor->axes) alike |= other->result->anchors;
    }
    FW_EACH (store, set->stores)
        if (store->value->anchors & anchor->result->anchors &&
            (store->axes & anchor->axes || store->value->anchors & ~alike))
            return false;
    return true;
}

/* The extent of the inner members that are reduced, or FW_NO_SIZE if an outer one is too. */
static fw_dim reduced_run(const fw_expressions *set, const fw_tile_axis *axis, fw_axes reduced) {
    fw_dim run = 1;
    fw_axes left = axis->mask & reduced;
    for (const int *member = axis->members; left && fw_has_axis(left, *member); left &= ~(1U << *member++))
        run = fw_size_mul(set->sizes, run, set->extents[*member]);
    return left ? FW_NO_SIZE : run;
}

const char *fw_plan_tile_reduction(const fw_product *product, const fw_anchor *anchor, const fw_layout *tile,
                                   fw_tile_reduction *out) {
    const fw_expressions *set = product->epilogue;
    *out = (fw_tile_reduction){*tile, 1U << FW_ROW | 1U << FW_COLUMN};
    fw_axes whole = fw_tile_axes_of(&product->axes, anchor->axes) & ~0U << FW_FIRST_RESULT_BATCH;
    bool spans_tiles = whole;
    for (int side = 0; side < 2; side++) {
        const fw_tile_axis *axis = &product->axes.axes[fw_axis_of_side(side)];
        fw_dim run = reduced_run(set, axis, anchor->axes);
        if (!(axis->mask & ~anchor->axes)) {
            whole |= 1U << fw_axis_of_side(side);
            spans_tiles |=
                side == fw_grouped_side(product) || fw_size_most(set->sizes, axis->extent) > tile->shape[side];
        } else if (!fw_dim_is_number(run) || run < 1 || (axis->padding && run > 1) || run > tile->shape[side] ||
                   !fw_layout_split(&out->layout, side, (int)run)) {
            return "a reduction's blocks would straddle tiles";
        }
    }
    out->spread = spans_tiles ? whole : 0;
    return spans_tiles && !can_finish_later(set, anchor) ? "a reduction that the epilogue reads would span tiles"
                                                         : NULL;
}
