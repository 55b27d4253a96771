/* Attention as a graph writes it out, and the parts of the pass that recognises it. docs/passes.md says what they take.
 *
 * Every tensor from the first product to the second holds the scores in one row-major order, with the keys last. Only
 * the way that the other axes are cut varies. */
#ifndef FW_PASSES_ATTENTION_WRITTEN_H
#define FW_PASSES_ATTENTION_WRITTEN_H

#include "ir/attention.h"
#include "passes/match.h"

enum { FW_MOST_OPERAND_VIEWS = 16 };

typedef enum {
    FW_STEP_OTHER,
    FW_STEP_MOVE,    /* a cast or a reshape */
    FW_STEP_SCALE,   /* by the positive constant `factor` */
    FW_STEP_RESCALE, /* a product or quotient with `side`, of one element */
    FW_STEP_BIAS,    /* adds `side` */
    FW_STEP_MASK,    /* hides keys, which the conditions or the band now do */
} fw_step_kind;

/* A node between the first product and the softmax. */
typedef struct {
    fw_node node;
    fw_step_kind kind;
    fw_tensor from, side; /* `from` is the operand that holds the scores */
    double factor;
} fw_score_step;

/* A key is seen only where `tensor`, which broadcasts to the scores in `shape`, is not zero; or is, if it is negated.
 */
typedef struct {
    fw_tensor tensor;
    fw_type shape;
    bool is_negated;
} fw_key_condition;

/* An operand of a product is `scale` times these views, the last first, of `source`. */
typedef struct {
    fw_tensor source;
    fw_node views[FW_MOST_OPERAND_VIEWS];
    int view_count;
    double scale;
} fw_traced_operand;

typedef struct {
    fw_arena *arena;
    fw_graph *graph;
    fw_node first, second; /* the products */
    fw_tensor scores;      /* what the softmax reads, or without one the second product */
    fw_tensor result;
    bool has_softmax, has_other_axis;
    FW_VEC(fw_node) softmax;     /* its nodes, with the casts and views around them */
    FW_VEC(fw_score_step) steps; /* producers first */
    fw_type frame;               /* the scores as [B,H,Sq,Skv] */
    FW_VEC(fw_key_condition) conditions;
    fw_band band;
    fw_traced_operand q, k, v;
    bool drops_roundings; /* of the scores */
} fw_written_attention;

static inline fw_tensor fw_first_input(const fw_graph *graph, fw_node node) { return fw_node_input(graph, node, 0); }
static inline fw_tensor fw_only_result(const fw_graph *graph, fw_node node) { return fw_node_result(graph, node, 0); }

/* The extent of an axis counted from the end, where 1 is the last. Missing axes are units. */
static inline fw_dim fw_dim_from_end(const fw_type *type, int place) {
    return place <= type->rank ? type->dims[type->rank - place] : 1;
}

/* values.c */

/* A tensor that takes two values, by a condition that broadcasts to it. */
typedef struct {
    fw_tensor condition;
    double if_true, if_false;
} fw_choice;

/* Whether the operand broadcasts to the node's result, and so the node adds nothing but unit axes and repeats. */
bool fw_is_aligned_view(const fw_graph *graph, fw_node node);
/* Whether it is a cast, or a view that keeps every element, their order and the last axis. */
bool fw_keeps_rows(fw_graph *graph, fw_node node);
/* These two see through the arithmetic that `fold` has yet to do. A choice's condition is never the tensor itself. */
bool fw_is_constant(const fw_graph *graph, fw_tensor tensor, double *value);
bool fw_is_choice(const fw_graph *graph, fw_tensor tensor, fw_choice *choice);
/* Whether the node multiplies or divides its operand at `position` by a positive constant; if so, gives the factor. */
bool fw_scales_operand(fw_graph *graph, fw_node node, size_t position, double *factor);
bool fw_dim_divides(fw_graph *graph, fw_dim part, fw_dim whole);

/* softmax.c */

/* From `second`, finds the softmax if there is one, and sets `scores` and `result`. */
void fw_find_softmax(fw_written_attention *written);

/* steps.c */

/* The products that a tensor is computed from, element by element. */
fw_nodes fw_products_behind(fw_arena *arena, fw_graph *graph, fw_tensor scores);
/* Lists the steps from `first` to `scores`. Returns false if there are too many. */
bool fw_find_steps(fw_written_attention *written);
/* Turns the last steps that hide keys into the conditions and the band. Needs the frame. */
void fw_find_masks(fw_written_attention *written);
/* Whether every row is proved to have a score above -inf that it sees. */
bool fw_has_weight_in_every_row(const fw_written_attention *written);

/* conditions.c */

/* Adds a condition, in as many parts as it is a conjunction of. */
void fw_add_condition(fw_written_attention *written, fw_key_condition condition);
/* Moves the conditions that bound a key's distance from the diagonal into the band. */
void fw_find_band(fw_written_attention *written);
/* FW_ROW_AXIS or FW_KEY_AXIS if the tensor, which broadcasts to `shape`, holds that coordinate; else -1. */
int fw_coordinate_in(const fw_written_attention *written, fw_tensor tensor, const fw_type *shape);

/* operands.c */

typedef enum { FW_NO_SCALES, FW_EXACT_SCALES, FW_ALL_SCALES } fw_scales_taken;

/* Looks back through views, widening casts and scales for the earliest source of `type`. It is empty if there is none.
 */
fw_traced_operand fw_trace_operand(fw_graph *graph, fw_tensor operand, fw_dtype type, fw_scales_taken scales);
/* Whether the frame's rows and heads can stand for those of a product. */
bool fw_frame_fits(fw_graph *graph, const fw_type *frame, fw_node product);
/* Builds q, k and v as the op takes them. */
void fw_build_operands(const fw_written_attention *written, fw_tensor qkv[3]);

/* replace.c */

void fw_replace_by_attention(const fw_written_attention *written);

#endif
