#include "lower/ptx/matmul/window.h"

#include "ir/product.h"

#include <assert.h>

enum { LONGEST_STEP = 8 };

/* The tensor's axis that is the map's `position`th. */
static int tensor_axis(int rank, int position) {
    assert(position >= 0 && position < rank && rank <= FW_MAX_RANK);
    return position == 0 ? FW_CHANNEL_AXIS : position == rank - 1 ? 0 : rank - position;
}

/* The load must be the same function of the factor's index everywhere, whatever views lie between. */
static fw_strided find_image(const fw_task *task, fw_expressions *set, const fw_factor *factor, const fw_expr *load) {
    const fw_type *type = fw_type_of(set->body, factor->tensor);
    fw_expressions *anywhere = fw_expressions_new(task->arena, task->sizes, task->body);
    fw_subscript index = {{0}};
    for (int i = 0; i < type->rank; i++)
        index.at[tensor_axis(type->rank, i)] = fw_add_axis(anywhere, type->dims[tensor_axis(type->rank, i)]);
    fw_finish_expressions(anywhere, fw_element(anywhere, factor->tensor, &index), task->is_strict);
    FW_EACH (entry, anywhere->exprs) {
        const fw_expr *own = *entry;
        if (own->kind != FW_EXPR_LOAD || !own->is_certain || own->source->tensor.id != load->source->tensor.id)
            continue;
        fw_strided image = fw_find_whole_strided(task, anywhere, load->source, own->index);
        fw_dim strides[FW_MAX_RANK] = {0};
        for (int i = 0; i < image.rank; i++) strides[tensor_axis(type->rank, i)] = image.strides[i];
        const fw_subscript read = fw_broadcast_index(type, &factor->index, type->rank);
        if (image.source &&
            fw_size_add(set->sizes, image.base, fw_offset_of(set, strides, &read, type->rank)) == load->index)
            return image;
    }
    return (fw_strided){0};
}

static bool fits_map(const fw_sliding *sliding) {
    int64_t limit = INT64_C(1) << (fw_im2col_bits(sliding->axes + 2) - 1);
    for (int i = 0; i < sliding->axes; i++) {
        const fw_slide *slide = &sliding->along[i];
        if (slide->step > LONGEST_STEP || slide->reach >= 2 * limit || slide->first < -limit || slide->first >= limit ||
            !fw_dim_is_number(slide->last) || slide->last < -limit || slide->last >= limit)
            return false;
    }
    return true;
}

/* No map describes an empty image, so windows must not have places that lie wholly in its padding. */
static bool may_slide_over_nothing(const fw_sizes *sizes, const fw_windowed *w) {
    for (int i = 0; i < w->sliding.axes; i++) {
        const fw_slide *slide = &w->sliding.along[w->sliding.axes - 1 - i];
        if (fw_size_least(sizes, w->image.extents[1 + i]) <= 0 && slide->last > slide->first) return true;
    }
    return false;
}

/* The pixel axis must count the window's places in the order that TMA walks them, and move nothing else. */
static bool follow_pixels(fw_expressions *set, const fw_factor *factor, fw_windowed *w) {
    fw_sizes *sizes = set->sizes;
    const fw_sliding *sliding = &w->sliding;
    int rank = w->image.rank;
    assert(sliding->axes > 0 && rank == sliding->axes + 2 && rank <= FW_MAX_MAP_RANK);
    fw_dim pixel = set->coordinates[w->pixel_axis];
    fw_dim extents[FW_MAX_MAP_RANK];
    fw_dim digits[FW_MAX_MAP_RANK];
    for (int i = 0; i < sliding->axes; i++) extents[i] = sliding->along[sliding->axes - 1 - i].places;
    fw_dim places = fw_size_product(sizes, extents, (size_t)sliding->axes);
    extents[sliding->axes] = set->extents[w->pixel_axis] == places ? 1 : w->image.extents[rank - 1];
    if (fw_size_mul(sizes, places, extents[sliding->axes]) != set->extents[w->pixel_axis]) return false;
    fw_deal_out(sizes, pixel, extents, sliding->axes + 1, digits);

    fw_dim sample = fw_size_sub(sizes, factor->index.at[0], digits[sliding->axes]);
    fw_axes moved = fw_axes_in(set, sample) | fw_axes_in(set, factor->index.at[FW_CHANNEL_AXIS]);
    w->channel = factor->index.at[FW_CHANNEL_AXIS];
    w->sample = sample;
    for (int i = 0; i < sliding->axes; i++) {
        const fw_slide *slide = &sliding->along[sliding->axes - 1 - i];
        fw_dim start = fw_size_mul_add(sizes, digits[i], slide->step, slide->first);
        w->taps[i] = fw_size_sub(sizes, factor->index.at[rank - 1 - i], start);
        moved |= fw_axes_in(set, w->taps[i]);
        if (w->taps[i] == FW_NO_SIZE) return false;
    }
    return !fw_has_axis(moved, w->pixel_axis) && !fw_has_axis(fw_axes_in(set, sample), 1 - w->pixel_axis);
}

/* A box's columns must be neighbouring channels at one tap. */
static bool follow_channels(fw_expressions *set, const fw_windowed *w) {
    int axis = 1 - w->pixel_axis;
    int bits = fw_dtype_bits(w->image.source->array.type);
    int box = FW_WIDEST_SWIZZLE * 8 / bits;
    fw_dim first = 0;
    bool follows = bits >= 8 && fw_steps_within_runs(set, w->channel, axis, box, 1, &first) &&
                   fw_size_divisor(set->sizes, first) % (FW_VECTOR_BYTES * 8 / bits) == 0;
    for (int i = 0; i < w->sliding.axes; i++)
        follows = follows && fw_steps_within_runs(set, w->taps[i], axis, box, 0, NULL);
    return follows;
}

fw_windowed *fw_find_windowed(const fw_task *task, fw_expressions *set, const fw_factor *factor, const fw_expr *load) {
    if (!factor->sliding.axes || !fits_map(&factor->sliding)) return NULL;
    fw_windowed w = {find_image(task, set, factor, load), factor->sliding, factor->sliding.runs_along_depth ? 0 : 1,
                     set};
    if (!w.image.source || may_slide_over_nothing(set->sizes, &w) || !follow_pixels(set, factor, &w) ||
        !follow_channels(set, &w))
        return NULL;
    return FW_COPY(task->arena, fw_windowed, &w, 1);
}

bool fw_windowed_fits(const fw_windowed *windowed, const fw_shared_tile *tile) {
    const fw_expressions *set = windowed->set;
    /* Past the end of K a tile must hold zeros, and not the channels of another group or tap. */
    if (windowed->pixel_axis == 1)
        return (set->extents[0] == windowed->image.extents[0] && windowed->channel == set->coordinates[0]) ||
               fw_size_divisor(set->sizes, set->extents[0]) % tile->columns == 0;
    bool has_one_tap = true;
    for (int i = 0; i < windowed->sliding.axes; i++) has_one_tap &= !fw_has_axis(fw_axes_in(set, windowed->taps[i]), 1);
    return has_one_tap || tile->columns % fw_box_columns(tile) == 0;
}

kb_value fw_windowed_map(fw_kernel *kernel, const fw_windowed *windowed, const fw_shared_tile *tile, int rows) {
    fw_tensor_map map = fw_describe_map(kernel->sizes, &windowed->image, tile, rows);
    map.is_im2col = true;
    for (int i = 0; i < windowed->sliding.axes; i++) {
        const fw_slide *slide = &windowed->sliding.along[windowed->sliding.axes - 1 - i];
        map.lower_corner[i] = (int)slide->first;
        map.upper_corner[i] = (int)slide->last;
        map.steps[i] = (int)slide->step;
    }
    return fw_map_argument(kernel, fw_strided_start(kernel->sizes, &windowed->image), &map);
}

/* A corner in a tile's padding must still name a place and a tap that exist. */
ptx_box fw_windowed_box(fw_kernel *kernel, const fw_windowed *windowed, const fw_point *corner) {
    fw_sizes *sizes = kernel->sizes;
    const fw_sliding *sliding = &windowed->sliding;
    ptx_box box = {windowed->image.rank, .tap_count = sliding->axes};
    fw_dim pixel = corner->at[windowed->pixel_axis];
    box.coordinates[0] = fw_index(kernel, fw_index_at(windowed->set, windowed->channel, corner, NULL, NULL), KB_I32);
    for (int i = 0; i < sliding->axes; i++) {
        const fw_slide *slide = &sliding->along[sliding->axes - 1 - i];
        box.coordinates[1 + i] = fw_index(
            kernel, fw_size_mul_add(sizes, fw_size_mod(sizes, pixel, slide->places), slide->step, slide->first),
            KB_I32);
        pixel = fw_size_div(sizes, pixel, slide->places);
        fw_dim tap = fw_index_at(windowed->set, windowed->taps[i], corner, NULL, NULL);
        box.taps[i] = kb_convert(
            kernel->k, fw_index(kernel, fw_size_min(sizes, fw_size_max(sizes, tap, 0), slide->reach), KB_I32), KB_I16);
    }
    fw_dim sample = fw_index_at(windowed->set, windowed->sample, corner, NULL, NULL);
    box.coordinates[box.rank - 1] = fw_index(kernel, fw_size_add(sizes, sample, pixel), KB_I32);
    return box;
}
