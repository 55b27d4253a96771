/* A random test as pieces of graph text, which are easy both to add to and to take away from. */
#ifndef FW_TESTS_RANDOM_RECIPE_H
#define FW_TESTS_RANDOM_RECIPE_H

#include "base/text.h"
#include "base/vec.h"

#include <fusewright/fusewright.h>

enum { MAX_RESULTS = 6, MAX_SIZES = 3, RUN_COUNT = 2 };

typedef struct {
    const char *name;
    fw_dtype type;
    const char *dims;   /* "[M,8]" */
    const char *layout; /* what follows the dims, such as "strides[1,M] align 2"; NULL for none */
    bool is_typed;      /* whether a result's type is written */
    bool is_output;
} recipe_tensor;

typedef struct {
    const char *call;   /* "add(t1, t2)"; NULL declares an input */
    const char *callee; /* the graph that it calls, if any */
    recipe_tensor results[MAX_RESULTS];
    size_t result_count;
} recipe_statement;

typedef struct {
    const char *name; /* NULL once it is gone */
    int64_t least, most, multiple_of;
    int64_t values[RUN_COUNT];
} recipe_size;

typedef struct {
    uint64_t seed;
    recipe_size sizes[MAX_SIZES];
    FW_VEC(recipe_statement) statements;
    const char *target;
    uint64_t compile_flags, verify_flags;
    bool pins_knobs; /* to values that the seed picks */
} recipe;

/* What a graph is built around. With none, some graphs pick a product or a convolution. */
typedef enum { FOCUS_NONE, FOCUS_PRODUCT, FOCUS_CONVOLUTION, FOCUS_ATTENTION, FOCUS_TRAINING } recipe_focus;

/* The same seed and focus give the same recipe. Its graph is valid. */
recipe generate_recipe(fw_arena *arena, uint64_t seed, recipe_focus focus);

/* One graph's text, without what it needs before it. */
const char *recipe_graph_text(fw_arena *arena, const recipe *self, const char *name);
/* The whole graph file. */
const char *recipe_text(fw_arena *arena, const recipe *self);
/* Parses and checks it. The graph is freed with `arena`. */
FW_MUST_USE fw_status recipe_graph(fw_arena *arena, const recipe *self, fw_graph **out);
/* The values in one run of the sizes that its graph has. */
fw_size_values recipe_sizes(fw_arena *arena, const recipe *self, const fw_graph *graph, int run);

/* The first place where a name or a number stands alone in `text`, or NULL. */
const char *find_word(const char *text, const char *word);
/* Whether a statement reads the tensor or is written over it. */
bool recipe_reads(const recipe *self, const char *name);

/* Without that statement: its results become inputs, and what only it read becomes outputs. */
recipe without_statement(fw_arena *arena, recipe self, size_t position);

/* The least recipe found that is valid and that `still_fails`, which is asked until `seconds` have passed. */
recipe shrink_recipe(fw_arena *arena, recipe failing, int seconds, bool (*still_fails)(const recipe *, void *),
                     void *context);

#endif
