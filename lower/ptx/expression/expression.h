/* A fusion's body as scalar expressions over the coordinates of one iteration space.
 *
 * Asking for a tensor's element at an index walks back through the body. Views change the index and vanish, pointwise
 * ops and roundings become expressions, and inputs become loads at an address. Reductions and products are anchors,
 * whose values the kernel family supplies, and which can be read only at the index where it computes them.
 *
 * This is symbolic and cheap, so it also decides what may fuse and what that costs. batch.h emits it. */
#ifndef FW_LOWER_PTX_EXPRESSION_EXPRESSION_H
#define FW_LOWER_PTX_EXPRESSION_EXPRESSION_H

#include "ir/custom.h"
#include "lower/ptx/tile/global.h"
#include "lower/ptx/tile/layout.h"
#include "lower/ptx/tile/reducer.h"

typedef enum {
    FW_EXPR_CONSTANT,
    FW_EXPR_INDEX,     /* the value of `index` */
    FW_EXPR_SCALAR,    /* the by-value input `source` */
    FW_EXPR_LOAD,      /* of `source` at offset `index`, under `guard` */
    FW_EXPR_CAST,      /* a rounding point */
    FW_EXPR_POINTWISE, /* the op of `node`, on operands in its compute type */
    FW_EXPR_CHOOSE,    /* the second operand if the first is not zero, else the third */
    FW_EXPR_IN_RANGE,  /* whether the operand is at least 0 and below `index` */
    FW_EXPR_RANDOM,    /* word `index` of the stream that the seed and offset name */
    FW_EXPR_ANCHOR,    /* the result of `node`; a reduction's operand is what it reduces */
} fw_expr_kind;

/* How much error in a value the roundings after it hide. */
typedef enum {
    FW_EXACT,     /* none: accurate functions */
    FW_FEW_UNITS, /* a few units in the last place of an f32 */
    FW_HALF_BITS, /* 2^-11, because it is next rounded to bf16 or narrower */
} fw_leeway;

typedef struct {
    fw_global array;
    fw_tensor tensor; /* an input, output or table of the body; empty for scratch, whose buffer is set already */
    fw_dim bytes;
    bool is_written;
    fw_tensors list; /* inputs of one shape that are read as one array; `tensor` is the first */
} fw_source;

typedef struct fw_expr {
    fw_expr_kind kind;
    fw_dtype type;
    struct fw_expr *operands[FW_MAX_CUSTOM_OPERANDS];
    fw_node node;
    fw_source *source;
    fw_scalar constant;
    fw_dim index, guard;

    size_t id;        /* operands have lower ones */
    fw_axes axes;     /* the coordinates that it depends on */
    uint32_t anchors; /* a bit for each anchor that it depends on directly, not through another */
    int load_depth;   /* the most loads that it waits for, one after another */
    bool is_indirect; /* its index depends on data */
    bool is_certain;  /* it is needed at every point, so its index is in range */
    fw_leeway leeway;
} fw_expr;

typedef struct {
    fw_source *target;
    fw_expr *value;
    fw_dim offset, guard;
    fw_axes axes;       /* it is written once for each point of these, where the other coordinates are 0 */
    const char *atomic; /* "add" or "max"; NULL for a plain store */
} fw_store;

typedef struct {
    fw_dim at[FW_MAX_RANK];
} fw_subscript;

enum { FW_MAX_ANCHORS = 32, FW_LONGEST_LIST = 256 };

typedef struct {
    fw_expr *result;
    fw_subscript index;
    /* For a reduction */
    fw_reducer reducer;
    fw_axes axes;
    fw_dim position, count; /* of an element among those reduced, and their number */
} fw_anchor;

typedef struct {
    fw_arena *arena;
    fw_sizes *sizes; /* extends the body's */
    fw_graph *body;
    int rank;
    fw_dim extents[FW_MAX_AXES], coordinates[FW_MAX_AXES];
    FW_VEC(fw_expr *) exprs;
    FW_VEC(fw_source *) sources;
    size_t buffer_count; /* of those, with each buffer of a list counted */
    FW_VEC(fw_store) stores;
    FW_VEC(fw_anchor) anchors;
    fw_dtype product_type;   /* if set, a product becomes an anchor of that type at each index where it is read */
    bool reduces_first_axis; /* a reduction along axis 0 alone becomes an anchor where it is first read */
    const char *refusal;     /* why these cannot be one kernel; once it is set, results are meaningless but safe */
    fw_map elements, interned, variables;
} fw_expressions;

fw_expressions *fw_expressions_new(fw_arena *arena, fw_sizes *sizes, fw_graph *body);
/* Returns the new axis's coordinate. */
fw_dim fw_add_axis(fw_expressions *set, fw_dim extent);
/* An axis for each of the type's dims that is not 1. */
fw_subscript fw_add_axes_of(fw_expressions *set, const fw_type *type);
static inline fw_axes fw_all_axes(const fw_expressions *set) { return (1U << set->rank) - 1; }
static inline bool fw_has_products(const fw_expressions *set) {
    FW_EACH (anchor, set->anchors)
        if (!anchor->reducer.op) return true;
    return false;
}
FW_PRINTF(2, 3) void fw_refuse(fw_expressions *set, const char *format, ...);

fw_expr *fw_element(fw_expressions *set, fw_tensor tensor, const fw_subscript *index);
/* Makes `tensor` at `index` an anchor whose value has `type` before it is rounded to the tensor's own. */
fw_anchor *fw_add_anchor(fw_expressions *set, fw_tensor tensor, const fw_subscript *index, fw_dtype type,
                         fw_expr *operand);
/* Writes `value` to an output of the body. The pointer dies at the next store. */
fw_store *fw_add_store(fw_expressions *set, fw_tensor output, const fw_subscript *index, fw_expr *value);
/* Marks a value that is used other than by a store. */
void fw_need_exactly(fw_expr *root);
/* After the last store: settles the loads' guards and every leeway. */
void fw_finish_expressions(fw_expressions *set, fw_expr *other_root, bool is_strict);

/* For families that add work of their own */

fw_expr *fw_intern_expr(fw_expressions *set, fw_expr expr);
fw_expr *fw_cast_expr(fw_expressions *set, fw_expr *value, fw_dtype type);
fw_expr *fw_index_expr(fw_expressions *set, fw_dim index, fw_dtype type);
/* In the narrower of i32 and i64 that holds it. */
fw_expr *fw_integer_expr(fw_expressions *set, fw_dim index);
fw_source *fw_source_of(fw_expressions *set, fw_tensor tensor, bool is_written);
/* `value` where the predicate holds, and zero elsewhere, where its index may stray. */
fw_expr *fw_zero_unless(fw_expressions *set, fw_dim predicate, fw_expr *value);
fw_expr *fw_zero_unless_valid(fw_expressions *set, fw_expr *is_valid, fw_expr *value);
fw_source *fw_list_source(fw_expressions *set, fw_tensors inputs);
fw_source *fw_scratch_source(fw_expressions *set, fw_buffer buffer, fw_dtype type, fw_dim count);
/* A variable for the value of an integer expression that lies in 0..most. */
fw_dim fw_expr_as_index(fw_expressions *set, fw_expr *value, int64_t most);
/* A variable for `position` where that is in range, and 0 elsewhere; `is_valid` tells which. */
fw_dim fw_checked_index(fw_expressions *set, fw_expr *position, fw_dim extent, fw_expr **is_valid);
/* The subscript of an operand that is broadcast to a result of that rank. */
fw_subscript fw_broadcast_index(const fw_type *operand, const fw_subscript *index, int rank);
/* The subscript in `from` of the element that has `index` once that is reshaped to `to`. */
fw_subscript fw_reshaped_index(fw_sizes *sizes, const fw_type *from, const fw_type *to, const fw_subscript *index);
/* The same value. One that has grown long is computed apart and becomes a variable, so that what is built on it stays
 * short. */
fw_dim fw_shorten_index(fw_expressions *set, fw_dim index);
fw_dim fw_offset_of(fw_expressions *set, const fw_dim *strides, const fw_subscript *index, int rank);
/* With no part computed apart, so that all of it can be reasoned about. */
fw_dim fw_whole_offset_of(fw_sizes *sizes, const fw_dim *strides, const fw_subscript *index, int rank);

/* Reading indices */

fw_axes fw_axes_in(const fw_expressions *set, fw_dim index);
/* Whether it depends on data. */
bool fw_is_indirect(const fw_expressions *set, fw_dim index);
typedef fw_dim fw_data_resolver(void *context, fw_expr *value, int64_t most);
/* An index at a point. `resolve` gives the variables that stand for data; without it they stay as they are. */
fw_dim fw_index_at(const fw_expressions *set, fw_dim index, const fw_point *point, fw_data_resolver *resolve,
                   void *context);
/* Whether the index is `*base` plus a multiple of each coordinate, with no part that depends on data. */
bool fw_is_affine(const fw_expressions *set, fw_dim index, fw_dim *base, fw_dim strides[FW_MAX_AXES]);
/* Whether an index grows by `step` from each point to the next, within every aligned run along an axis. If so, and
 * `first` is not NULL, gives the index at the start of any run. */
bool fw_steps_within_runs(fw_expressions *set, fw_dim index, int axis, int run, int step, fw_dim *first);
/* Whether a value is the same throughout every such run. */
bool fw_is_uniform_within_runs(fw_expressions *set, const fw_expr *expr, int axis, int run);
/* Roughly the instructions that one evaluation takes. */
int fw_expr_weight(const fw_expressions *set, const fw_expr *expr);

#endif
