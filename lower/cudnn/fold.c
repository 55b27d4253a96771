/* cuDNN's engines take tensors of rank 3, with contiguous rows wherever pointwise work reads or writes them. */
#include "lower/cudnn/fusion.h"

#include <assert.h>
#include <string.h>

/* Shorter rows are joined where they can be. Longer ones are kept, since cuDNN spreads its work over both axes. */
enum { SHORT_ROW = 64 };
/* Fusion engines give an axis to the y or z of a grid, which hold no more, and find that out only at the launch. */
enum { GRID_LIMIT = 65535 };
/* The operands of a product come first among the accesses. Each has stride 0 along the other's own axis. */
enum { LEFT, RIGHT };

/* One way in which the space is walked. */
typedef struct {
    fw_tensor tensor;
    fw_cudnn_layout *layout;
    int64_t alignment;
} access;

typedef struct {
    fw_dim dim;
    fw_dim *strides; /* by access */
} axis;

typedef struct {
    fw_cudnn_fusion *fusion;
    fw_sizes *sizes;
    FW_VEC(access) accesses;
    size_t first_pointwise; /* the access that stores the first output */
    int rank;
    axis axes[FW_MAX_RANK + FW_CUDNN_RANK];
    fw_dim depth, depth_strides[2]; /* of a product */
} space;

fw_cudnn_layout fw_cudnn_packed(fw_sizes *sizes, const fw_dim dims[FW_CUDNN_RANK]) {
    fw_dim plane = fw_size_mul(sizes, dims[FW_CUDNN_ROWS], dims[FW_CUDNN_COLUMNS]);
    return (fw_cudnn_layout){{dims[0], dims[1], dims[2]}, {plane, dims[FW_CUDNN_COLUMNS], 1}};
}

static void insert_axis(space *s, int position, fw_dim dim) {
    size_t most_accesses = 2 * s->fusion->body->tensors.count + 2; /* each read and stored, and two multiplied */
    memmove(&s->axes[position + 1], &s->axes[position], (size_t)(s->rank++ - position) * sizeof(axis));
    s->axes[position] = (axis){dim, FW_NEW(s->fusion->arena, fw_dim, most_accesses)};
}

static void remove_axis(space *s, int position) {
    memmove(&s->axes[position], &s->axes[position + 1], (size_t)(--s->rank - position) * sizeof(axis));
}

static void swap_axes(space *s, int outer) {
    axis held = s->axes[outer];
    s->axes[outer] = s->axes[outer + 1];
    s->axes[outer + 1] = held;
}

static void add_access(space *s, fw_tensor tensor, const fw_cudnn_view *view, fw_cudnn_layout *layout) {
    const fw_type *type = fw_type_of(s->fusion->body, tensor);
    for (int i = 0; i < type->rank; i++) {
        fw_dim *strides = s->axes[s->rank - type->rank + i].strides;
        assert(strides && "a tensor broadcasts to the space");
        strides[s->accesses.count] = type->dims[i] == 1 ? 0 : view->strides[i];
    }
    FW_PUSH(s->fusion->arena, s->accesses, (access){view->source, layout, fw_cudnn_alignment(s->fusion, view)});
}

static void add_product(space *s) {
    assert(s->rank >= 2);
    fw_cudnn_product *product = &s->fusion->product;
    for (int side = LEFT; side <= RIGHT; side++) {
        fw_tensor operand = product->operands[side];
        add_access(s, operand, &s->fusion->tensors[operand.id].read, &product->layouts[side]);
        fw_dim *stride = &s->axes[s->rank - 1 - side].strides[side];
        s->depth_strides[side] = *stride;
        *stride = 0;
    }
    const fw_type *left = fw_type_of(s->fusion->body, product->operands[LEFT]);
    s->depth = left->dims[left->rank - 1];
}

static space gather_accesses(fw_cudnn_fusion *fusion) {
    space s = {fusion, fusion->body->sizes};
    const fw_type *type = fw_type_of(fusion->body, fusion->stored.items[0]);
    for (int i = 0; i < type->rank; i++) insert_axis(&s, i, type->dims[i]);
    if (fusion->product.node.id) add_product(&s);
    s.first_pointwise = s.accesses.count;
    FW_EACH (value, fusion->stored) {
        fw_cudnn_view *written = &fusion->tensors[value->id].written;
        add_access(&s, *value, written, &written->layout);
    }
    for (fw_tensor tensor = {1}; tensor.id < fusion->body->tensors.count; tensor.id++) {
        fw_cudnn_tensor *loaded = &fusion->tensors[tensor.id];
        if (loaded->is_loaded && (loaded->origin == FW_CUDNN_MEMORY || loaded->origin == FW_CUDNN_INDEX))
            add_access(&s, tensor, &loaded->read, &loaded->read.layout);
    }
    return s;
}

static bool can_merge(const space *s, int outer) {
    const axis *inner = &s->axes[outer + 1];
    for (size_t i = 0; i < s->accesses.count; i++)
        if (s->axes[outer].strides[i] != fw_size_mul(s->sizes, inner->strides[i], inner->dim)) return false;
    fw_dim merged = fw_size_mul(s->sizes, s->axes[outer].dim, inner->dim);
    if (merged == FW_NO_SIZE) return false;
    if (!s->fusion->product.node.id) return fw_size_most(s->sizes, merged) <= GRID_LIMIT;
    return !(fw_dim_is_number(merged) && merged > INT32_MAX);
}

static void merge(space *s, int outer) {
    assert(outer >= 0 && outer < FW_MAX_RANK);
    s->axes[outer + 1].dim = fw_size_mul(s->sizes, s->axes[outer].dim, s->axes[outer + 1].dim);
    remove_axis(s, outer);
}

static void drop_unit_axes(space *s, int kept_at_end) {
    assert(s->rank >= 0 && s->rank <= FW_MAX_RANK);
    for (int i = s->rank - 1 - kept_at_end; i >= 0; i--)
        if (s->axes[i].dim == 1) remove_axis(s, i);
}

/* All but the innermost. */
static void merge_outer_axes(space *s) {
    for (int outer = s->rank - 3; outer >= 0; outer--)
        if (can_merge(s, outer)) merge(s, outer);
}

/* The first access of pointwise work that does not step by one or stand still along the axis; NULL if none. */
static const access *find_scattered(const space *s, const axis *along) {
    for (size_t i = s->first_pointwise; i < s->accesses.count; i++)
        if (along->strides[i] != 0 && along->strides[i] != 1) return &s->accesses.items[i];
    return NULL;
}

static int64_t output_stride(const space *s, int position) {
    return fw_typical(s->sizes, s->axes[position].strides[s->first_pointwise]);
}

/* Cuts an axis that is too long for a grid in two, if a number always divides it. */
static void split_long_axis(space *s, int position) {
    fw_dim dim = s->axes[position].dim;
    if (s->rank >= FW_CUDNN_RANK || fw_size_most(s->sizes, dim) <= GRID_LIMIT) return;
    int64_t divisor = fw_size_divisor(s->sizes, dim), inner = GRID_LIMIT;
    while (divisor % inner) inner--;
    if (inner == 1) return;
    insert_axis(s, position, fw_size_div(s->sizes, dim, inner));
    s->axes[position + 1].dim = inner;
    for (size_t i = 0; i < s->accesses.count; i++)
        s->axes[position].strides[i] = fw_size_mul(s->sizes, s->axes[position + 1].strides[i], inner);
}

static void fold_pointwise(space *s) {
    drop_unit_axes(s, 0);
    for (int sorted = 1; sorted < s->rank; sorted++)
        for (int i = sorted - 1; i >= 0 && output_stride(s, i) < output_stride(s, i + 1); i--) swap_axes(s, i);
    s->fusion->is_scattered = s->rank > 0 && find_scattered(s, &s->axes[s->rank - 1]);
    if (s->fusion->is_scattered) insert_axis(s, s->rank, 1);
    merge_outer_axes(s);
    for (int i = s->rank - 1; i >= 0; i--) split_long_axis(s, i);
    if (s->rank < 2 || s->fusion->is_scattered) return;
    bool is_short = fw_typical(s->sizes, s->axes[s->rank - 1].dim) < SHORT_ROW;
    if ((is_short || s->rank > FW_CUDNN_RANK) && can_merge(s, s->rank - 2)) merge(s, s->rank - 2);
}

#define SWAP(type, pair)                                                                                               \
    do {                                                                                                               \
        type held_ = (pair)[LEFT];                                                                                     \
        (pair)[LEFT] = (pair)[RIGHT];                                                                                  \
        (pair)[RIGHT] = held_;                                                                                         \
    } while (0)

/* A result stored by columns is the product of the transposed operands in the other order, stored by rows. */
static void transpose_product(space *s) {
    swap_axes(s, s->rank - 2);
    for (int i = 0; i < s->rank; i++) SWAP(fw_dim, s->axes[i].strides);
    SWAP(fw_dim, s->depth_strides);
    SWAP(fw_tensor, s->fusion->product.operands);
}

/* Batch axes that the right operand does not have merge into the rows. */
static fw_status fold_product(space *s) {
    assert(s->rank >= 2);
    if (find_scattered(s, &s->axes[s->rank - 1]) && !find_scattered(s, &s->axes[s->rank - 2])) transpose_product(s);
    const access *scattered = find_scattered(s, &s->axes[s->rank - 1]);
    if (scattered)
        return fw_cudnn_refuse(s->fusion, fw_cudnn_node_at(s->fusion, scattered->tensor),
                               "cuDNN needs the rows of %s to be contiguous",
                               fw_cudnn_label(s->fusion, scattered->tensor));
    drop_unit_axes(s, 1);
    merge_outer_axes(s);
    if (s->rank < 2 || s->axes[s->rank - 2].strides[RIGHT] != 0) insert_axis(s, s->rank - 1, 1);
    return FW_OK;
}

/* cuDNN tells layouts apart by their strides, so even an axis of one element needs a fitting one. */
static fw_status lay_out_operand(const space *s, int side) {
    int own_place = side == LEFT ? FW_CUDNN_ROWS : FW_CUDNN_COLUMNS;
    int depth_place = side == LEFT ? FW_CUDNN_COLUMNS : FW_CUDNN_ROWS;
    const axis *batch = &s->axes[FW_CUDNN_BATCH], *own = &s->axes[own_place];
    fw_dim *dims = s->accesses.items[side].layout->dims, *strides = s->accesses.items[side].layout->strides;
    dims[FW_CUDNN_BATCH] = batch->strides[side] == 0 ? 1 : batch->dim;
    dims[own_place] = own->dim;
    dims[depth_place] = s->depth;
    strides[own_place] = own->strides[side];
    strides[depth_place] = s->depth_strides[side];

    fw_dim *row_stride = &strides[FW_CUDNN_ROWS], *column_stride = &strides[FW_CUDNN_COLUMNS];
    if (dims[FW_CUDNN_COLUMNS] == 1) *column_stride = 1;
    if (dims[FW_CUDNN_ROWS] == 1) *row_stride = *column_stride == 1 ? dims[FW_CUDNN_COLUMNS] : 1;
    int slow = *column_stride == 1 ? FW_CUDNN_ROWS : FW_CUDNN_COLUMNS;
    strides[FW_CUDNN_BATCH] =
        dims[FW_CUDNN_BATCH] == 1 ? fw_size_mul(s->sizes, dims[slow], strides[slow]) : batch->strides[side];

    const fw_cudnn_product *product = &s->fusion->product;
    bool repeats = *row_stride == 0 || *column_stride == 0 ||
                   (batch->dim != 1 && batch->strides[LEFT] == 0 && batch->strides[RIGHT] == 0);
    if (!repeats && (*row_stride == 1 || *column_stride == 1)) return FW_OK;
    return fw_cudnn_refuse(s->fusion, product->node, "cuDNN needs %s to have contiguous rows or columns, none repeated",
                           fw_cudnn_label(s->fusion, product->operands[side]));
}

/* The pointwise engine gives wrong results for a repeated column. It is trusted only with one row of several elements
 * for the rows of one matrix, and with one element for one row. */
static bool is_trusted_broadcast(const space *s, const fw_cudnn_layout *layout) {
    if (s->axes[FW_CUDNN_BATCH].dim != 1 || layout->dims[FW_CUDNN_ROWS] != 1) return false;
    return s->axes[FW_CUDNN_ROWS].dim == 1 || fw_size_least(s->sizes, layout->dims[FW_CUDNN_COLUMNS]) > 1;
}

static fw_status check_pointwise_broadcast(const space *s, const access *a) {
    const fw_cudnn_fusion *fusion = s->fusion;
    if (fusion->tensors[a->tensor.id].origin == FW_CUDNN_INDEX) return FW_OK;
    fw_node node = fw_cudnn_node_at(fusion, a->tensor);
    if (fw_tensor_type(fusion->body, a->tensor) == FW_U8)
        return fw_cudnn_refuse(fusion, node, "cuDNN's kernel to broadcast %s, which is u8, does not compile",
                               fw_cudnn_label(fusion, a->tensor));
    if (is_trusted_broadcast(s, a->layout)) return FW_OK;
    return fw_cudnn_refuse(
        fusion, node, "without a product, cuDNN reliably broadcasts only a row over a matrix, not %s as %s over %s",
        fw_cudnn_label(fusion, a->tensor), fw_size_list_text(fusion->arena, s->sizes, a->layout->dims, FW_CUDNN_RANK),
        fw_size_list_text(fusion->arena, s->sizes, fusion->dims, FW_CUDNN_RANK));
}

static fw_status lay_out(const space *s, size_t position) {
    const access *a = &s->accesses.items[position];
    fw_cudnn_layout *layout = a->layout;
    bool is_broadcast = false;
    for (int i = FW_CUDNN_RANK - 1; i >= 0; i--) {
        fw_dim stride = s->axes[i].strides[position];
        fw_dim packed = i == FW_CUDNN_COLUMNS ? 1 : fw_size_mul(s->sizes, layout->dims[i + 1], layout->strides[i + 1]);
        layout->dims[i] = stride == 0 ? 1 : s->axes[i].dim;
        layout->strides[i] = stride == 0 ? packed : stride;
        is_broadcast |= layout->dims[i] != s->axes[i].dim;
    }
    if (is_broadcast && !s->fusion->product.node.id) FW_TRY(check_pointwise_broadcast(s, a));
    fw_cudnn_layout packed = fw_cudnn_packed(s->sizes, layout->dims);
    if (!is_broadcast || !memcmp(layout, &packed, sizeof packed)) return FW_OK;
    return fw_cudnn_refuse(s->fusion, fw_cudnn_node_at(s->fusion, a->tensor),
                           "cuDNN is given only packed tensors to broadcast, and %s is not",
                           fw_cudnn_label(s->fusion, a->tensor));
}

static fw_status check_indices(const fw_cudnn_fusion *fusion) {
    for (fw_tensor tensor = {1}; tensor.id < fusion->body->tensors.count; tensor.id++) {
        const fw_cudnn_tensor *index = &fusion->tensors[tensor.id];
        if (index->origin != FW_CUDNN_INDEX || !index->is_loaded) continue;
        bool counts_one_axis = index->read.offset == 0;
        for (int i = 0, axes = 0; i < FW_CUDNN_RANK; i++)
            if (index->read.layout.dims[i] != 1) counts_one_axis &= !axes++ && index->read.layout.strides[i] == 1;
        if (!counts_one_axis)
            return fw_cudnn_refuse(fusion, fw_cudnn_node_at(fusion, tensor), "cuDNN counts only along a whole axis");
    }
    return FW_OK;
}

static fw_status check_extents(const space *s, fw_node node) {
    if (s->rank > FW_CUDNN_RANK)
        return fw_cudnn_refuse(s->fusion, node, "cuDNN takes three axes, and these strides and broadcasts need %d",
                               s->rank);
    bool is_too_long = fw_size_least(s->sizes, s->depth) > INT32_MAX;
    for (int i = 0; i < s->rank; i++) is_too_long |= fw_size_least(s->sizes, s->axes[i].dim) > INT32_MAX;
    if (is_too_long) return fw_cudnn_refuse(s->fusion, node, "cuDNN takes no axis longer than %d", INT32_MAX);
    if (s->fusion->product.node.id && fw_size_least(s->sizes, s->depth) < 1)
        return fw_cudnn_refuse(s->fusion, node, "the inner size can be 0, which cuDNN does not take");
    return FW_OK;
}

/* A product that is stored at once is not the work of a fusion engine, and takes any batch. */
static fw_status check_grid(const space *s, fw_node node) {
    const fw_cudnn_fusion *fusion = s->fusion;
    int limited_axes = FW_CUDNN_RANK;
    if (fusion->product.node.id) {
        fw_tensor product = fw_node_result(fusion->body, node, 0);
        bool is_plain = fusion->stored.count == 1 && fusion->stored.items[0].id == product.id &&
                        !fw_cudnn_is_fp8(fw_tensor_type(fusion->body, product));
        limited_axes = is_plain ? 0 : FW_CUDNN_BATCH + 1;
    }
    for (int i = 0; i < limited_axes; i++)
        if (fw_size_most(s->sizes, fusion->dims[i]) > GRID_LIMIT)
            return fw_cudnn_refuse(fusion, node, "cuDNN may not launch over an axis longer than %d, and one is %s",
                                   GRID_LIMIT, fw_size_text(fusion->arena, s->sizes, fusion->dims[i]));
    return FW_OK;
}

/* cuDNN may hand a product to cuBLASLt, which fails at the launch on a pointer that is less aligned than its rows. */
static fw_status check_product_alignment(const space *s) {
    FW_EACH (a, s->accesses) {
        if (a->alignment >= FW_CUDNN_FULL_ALIGNMENT || s->fusion->tensors[a->tensor.id].origin == FW_CUDNN_INDEX)
            continue;
        return fw_cudnn_refuse(s->fusion, s->fusion->product.node, "cuDNN needs %s to be aligned to %d bytes",
                               fw_cudnn_label(s->fusion, a->tensor), FW_CUDNN_FULL_ALIGNMENT);
    }
    return FW_OK;
}

fw_status fw_cudnn_fold(fw_cudnn_fusion *fusion) {
    space s = gather_accesses(fusion);
    fw_node product = fusion->product.node;
    if (product.id)
        FW_TRY(fold_product(&s));
    else
        fold_pointwise(&s);
    fw_node anchor = product.id ? product : fusion->body->last;
    FW_TRY(check_extents(&s, anchor));
    while (s.rank < FW_CUDNN_RANK) insert_axis(&s, 0, 1);
    for (int i = 0; i < FW_CUDNN_RANK; i++) fusion->dims[i] = s.axes[i].dim;
    FW_TRY(check_grid(&s, anchor));
    if (product.id) FW_TRY(check_product_alignment(&s));
    for (int side = LEFT; product.id && side <= RIGHT; side++) FW_TRY(lay_out_operand(&s, side));
    for (size_t i = s.first_pointwise; i < s.accesses.count; i++) FW_TRY(lay_out(&s, i));
    return check_indices(fusion);
}
