/* A product's operand as a core times a scale. The moves, products and quotients that make the operand form a tree.
 * Its leaves that repeat themselves along K make up the scale, and the others the core. */
#ifndef FW_PASSES_PRODUCTS_FACTORS_H
#define FW_PASSES_PRODUCTS_FACTORS_H

#include "passes/products/runs.h"

enum { FW_MOST_TERMS = 32 };

typedef enum { FW_TERM_CORE, FW_TERM_SCALE, FW_TERM_BOTH } fw_term_kind;

typedef struct {
    fw_tensor tensor;
    fw_term_kind kind;
    int parent;      /* -1 for the operand itself */
    int children[2]; /* of a term of both kinds; a move has only the first */
    fw_runs runs;    /* over the operand's axes */
} fw_term;

typedef struct {
    fw_term terms[FW_MOST_TERMS]; /* parents first */
    int count;
    int depth_axis;
    fw_dtype core_type; /* as the core is stored, or f32 if it is a product */
    fw_runs scale_runs;
    bool drops_rounding; /* to 16 bits */
} fw_factors;

/* Looks in operand `side` of a matmul or grouped matmul for a scale whose run along K is a multiple of `unit`, which
 * may be FW_WHOLE_AXIS, and for a core whose values fit 16 bits. Only a core of 8 bits or fewer drops a rounding. */
bool fw_find_factors(const fw_graph *graph, fw_node product, size_t side, int64_t unit, fw_factors *factors);

/* With the operand's dims. `type` must hold the values of `core_type`. */
fw_tensor fw_build_core(fw_graph *graph, const fw_factors *factors, fw_dtype type);
/* Floats of the operand's rank that broadcast to it, with K counted in steps of `block`, which divides the run. */
fw_tensor fw_build_scale(fw_graph *graph, const fw_factors *factors, int64_t block);

#endif
