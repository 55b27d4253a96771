/* What proposals of statements are written with. A proposal need only be valid most of the time: one that the parser
 * or the verifier refuses, or that is too large, is dropped along with the inputs it made. */
#ifndef FW_TESTS_RANDOM_GENERATOR_H
#define FW_TESTS_RANDOM_GENERATOR_H

#include "base/dtype.h"
#include "base/random.h"
#include "tests/random/recipe.h"

#include <stdlib.h>

enum { USUAL_MOST_ELEMENTS = 30000, PATTERN_MOST_ELEMENTS = 300000, LARGE_MOST_ELEMENTS = 800000 };

typedef struct {
    const char *text; /* binds as tightly as a number does */
    int64_t value;    /* in the first run, which is the larger */
} extent;

typedef struct {
    const char *name;
    fw_dtype type;
    int rank;
    extent dims[FW_MAX_RANK];
} value;

typedef struct {
    fw_arena *arena;
    fw_random random;
    recipe recipe;
    FW_VEC(value) values;
    int names_made;
    bool is_callee;
    /* The character of this graph */
    fw_dtype usual_type;
    bool prefers_multiples_of_8, prefers_channels_last;
    bool trains; /* its attention has both directions */
    int64_t most_elements;
    bool has_pattern; /* whose tensors may be larger than that */
    bool is_pattern_refused;

    /* The statement being proposed */
    fw_op op;
    const char *callee_name, *regions;
    fw_text arguments;
    recipe_statement statement;
} generator;

int64_t below(generator *g, int64_t limit);
int64_t between(generator *g, int64_t least, int64_t most);
bool one_in(generator *g, int64_t count);
/* One of several words with `|` between them. */
const char *one_of(generator *g, const char *words);
static inline int64_t number_among(generator *g, const char *numbers) { return strtoll(one_of(g, numbers), NULL, 10); }
static inline fw_dtype type_among(generator *g, const char *names) { return fw_dtype_from_name(one_of(g, names)); }

extent number(generator *g, int64_t size);
/* A named size that is `wanted` if it is new; an old one is at most twice that, or else a number is given. */
extent named_extent(generator *g, int64_t wanted);
/* Odd, round, unit, empty or named, and at most about `most`. */
extent some_extent(generator *g, int64_t most);
bool is_number(extent dim);
extent plus(generator *g, extent dim, int64_t term);
extent divided_up(generator *g, extent dim, int64_t divisor);
fw_dtype some_type(generator *g);
fw_dtype some_index_type(generator *g);
int64_t element_count(const value *shape);
const char *dims_text(generator *g, const value *shape);
/* Axes from the first on, as "[0,2]"; never none unless the rank is 0. */
const char *some_axes(generator *g, int rank, unsigned *mask);

void shuffle_axes(generator *g, int *order, int rank);
bool same_dims(const value *a, const value *b);
/* Strides, alignment and the like, or NULL for the defaults. */
const char *some_layout(generator *g, const value *shape, bool is_input);
/* Without gaps. `order` lists the axes from the outermost in. */
const char *dense_layout(generator *g, const value *shape, const int *order);
/* NULL for a rank that no convolution has. */
const int *channels_last_order(int rank);

/* A new input with those dims, in some layout, and of some type if the shape has none. */
value new_input(generator *g, value shape);
/* The same, but most often dense in that order. */
value ordered_input(generator *g, value shape, const int *order);
/* A tensor of at least that rank, most often the latest. */
value some_value(generator *g, int least_rank);
value some_floats(generator *g, int least_rank);
/* A tensor, old or new, with exactly those dims, and of that type unless it is FW_NO_TYPE. */
value value_shaped(generator *g, value shape);
/* The shape with some axes cut to 1 and some leading ones dropped. */
value narrowed(generator *g, value shape);

/* Appends an operand or attribute to the statement. */
FW_PRINTF(2, 3) void argument(generator *g, const char *format, ...);
/* Appends `name=` one of the words, or else leaves the default. */
void maybe_attribute(generator *g, const char *name, const char *words);
void operand(generator *g, value tensor);
void write_result_type(generator *g, size_t position, fw_dtype type);

/* Each fills in the statement for `g->op`. NULL if the op has none. */
typedef void (*proposal)(generator *g);
proposal primitive_proposal(fw_op op);
proposal composite_proposal(fw_op op);
/* Gives `seed` and `offset`, and then `shape`, which it returns. */
value propose_random_operands(generator *g);
/* A tensor or literal that broadcasts to the shape. */
const char *some_partner(generator *g, value shape);
void propose_convolution(generator *g);

/* A pattern is several statements that a backend may fuse, and that chance would seldom put together. If one of them
 * is refused, all are dropped. */
void append_product(generator *g);
void append_convolution(generator *g);
void append_attention(generator *g);

/* Adds a statement to the pattern and returns its result, which has `type` written unless that is FW_NO_TYPE. */
FW_PRINTF(3, 4) value append(generator *g, fw_dtype type, const char *format, ...);
/* The same for `count` results, which are then the last of `g->values` unless the pattern is refused. */
void append_many(generator *g, const fw_dtype *types, size_t count, const char *call);
void append_pair(generator *g, fw_dtype first, fw_dtype second, const char *call);
/* A bias of that shape, perhaps a residual, and an activation. */
value append_epilogue(generator *g, value y, value bias);
/* A 16-bit type, or none. */
fw_dtype some_narrowing(generator *g);

#endif
