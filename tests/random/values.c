/* Random types, dims, layouts and operands. */
#include "base/integer.h"
#include "tests/random/generator.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

int64_t below(generator *g, int64_t limit) { return fw_random_below(&g->random, fw_greater(limit, 1)); }
int64_t between(generator *g, int64_t least, int64_t most) { return least + below(g, most - least + 1); }
bool one_in(generator *g, int64_t count) { return below(g, count) == 0; }

const char *one_of(generator *g, const char *words) {
    int64_t count = 1;
    for (const char *c = words; *c; c++) count += *c == '|';
    for (int64_t skipped = below(g, count); skipped; skipped--) words += strcspn(words, "|") + 1;
    return fw_copy_chars(g->arena, words, strcspn(words, "|"));
}

extent number(generator *g, int64_t size) { return (extent){fw_format(g->arena, "%" PRId64, size), size}; }

extent named_extent(generator *g, int64_t wanted) {
    size_t position = (size_t)below(g, MAX_SIZES);
    recipe_size *size = &g->recipe.sizes[position];
    if (!size->name) {
        int64_t step = wanted % 8 == 0 && !one_in(g, 3) ? 8 : 1;
        int64_t least = one_in(g, 8) ? 0 : fw_lesser(wanted, one_in(g, 2) ? step : 8);
        int64_t most = one_in(g, 2) ? wanted + step * between(g, 1, 20)
                                    : fw_greater(2 * wanted, one_in(g, 4) ? INT64_C(1) << 24 : 4096);
        int64_t other = one_in(g, 3) ? least : between(g, least / step, wanted / step) * step;
        *size = (recipe_size){fw_copy_chars(g->arena, &"MNK"[position], 1), least, most, step, {wanted, other}};
    }
    return size->values[0] <= 2 * wanted ? (extent){size->name, size->values[0]} : number(g, wanted);
}

extent some_extent(generator *g, int64_t most) {
    if (one_in(g, 120)) return number(g, 0);
    if (one_in(g, 10)) return number(g, 1);
    int64_t size = between(g, fw_lesser(2, most), most);
    if (most >= 8 && g->prefers_multiples_of_8 != one_in(g, 6))
        size = one_in(g, 2) ? fw_power_of_two_above(fw_greater(size / 2, 8)) : fw_round_up(size, 8);
    return one_in(g, 5) ? named_extent(g, size) : number(g, size);
}

bool is_number(extent dim) { return isdigit((unsigned char)dim.text[0]); }

extent plus(generator *g, extent dim, int64_t term) {
    if (is_number(dim)) return number(g, dim.value + term);
    return term ? (extent){fw_format(g->arena, "(%s%+" PRId64 ")", dim.text, term), dim.value + term} : dim;
}

extent divided_up(generator *g, extent dim, int64_t divisor) {
    int64_t quotient = fw_divide_up(dim.value, divisor);
    if (is_number(dim)) return number(g, quotient);
    return (extent){fw_format(g->arena, "ceil_div(%s,%" PRId64 ")", dim.text, divisor), quotient};
}

fw_dtype some_narrowing(generator *g) { return one_in(g, 3) ? FW_NO_TYPE : (fw_dtype)between(g, FW_F16, FW_BF16); }

fw_dtype some_type(generator *g) {
    if (!one_in(g, 3)) return g->usual_type;
    return (fw_dtype)(one_in(g, 2) ? between(g, FW_F32, FW_BF16) : between(g, FW_F64, FW_BOOL));
}

fw_dtype some_index_type(generator *g) { return (fw_dtype)between(g, FW_I64, one_in(g, 5) ? FW_U8 : FW_I32); }

int64_t element_count(const value *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) count *= shape->dims[axis].value;
    return count;
}

const char *dims_text(generator *g, const value *shape) {
    fw_text text = {.arena = g->arena};
    for (int axis = 0; axis < shape->rank; axis++)
        fw_text_printf(&text, "%s%s", axis ? "," : "", shape->dims[axis].text);
    return fw_format(g->arena, "[%s]", fw_text_string(&text));
}

const char *some_axes(generator *g, int rank, unsigned *mask) {
    value list = {0};
    *mask = one_in(g, 2) ? 1U << rank >> 1 : (unsigned)between(g, 1, (1 << rank) - 1);
    for (int axis = 0; axis < rank; axis++)
        if (*mask >> axis & 1) list.dims[list.rank++] = number(g, one_in(g, 4) ? axis - rank : axis);
    return dims_text(g, &list);
}

void shuffle_axes(generator *g, int *order, int rank) {
    for (int axis = 0; axis < rank; axis++) {
        int other = (int)below(g, axis + 1);
        order[axis] = order[other];
        order[other] = axis;
    }
}

/* Strides stay expressions of the dims, so that they follow when shrinking changes one. */
static const char *some_strides(generator *g, const value *shape, bool may_repeat) {
    int rank = shape->rank;
    assert(rank >= 0 && rank <= FW_MAX_RANK);
    int order[FW_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    if (one_in(g, 2)) shuffle_axes(g, order, rank);
    value strides = {.rank = rank};
    const char *span = one_in(g, 8) ? one_of(g, "2|3") : "1";
    for (int i = rank - 1, pads = 0; i >= 0; i--) {
        bool repeats = may_repeat && one_in(g, 8);
        strides.dims[order[i]].text = repeats ? "0" : span;
        if (repeats) continue;
        const char *dim = shape->dims[order[i]].text;
        span = strcmp(span, "1") ? fw_format(g->arena, "%s*%s", span, dim) : dim;
        if (pads < 2 && one_in(g, 3)) {
            span = fw_format(g->arena, "(%s+%s)", span, one_of(g, g->prefers_multiples_of_8 ? "8|16|8|2" : "1|2|3|8"));
            pads++;
        }
    }
    return fw_format(g->arena, "strides%s", dims_text(g, &strides));
}

const char *dense_layout(generator *g, const value *shape, const int *order) {
    value strides = {.rank = shape->rank};
    const char *span = "1";
    for (int i = shape->rank - 1; i >= 0; i--) {
        strides.dims[order[i]].text = span;
        const char *dim = shape->dims[order[i]].text;
        span = strcmp(span, "1") ? fw_format(g->arena, "%s*%s", span, dim) : dim;
    }
    return fw_format(g->arena, "strides%s", dims_text(g, &strides));
}

const char *some_layout(generator *g, const value *shape, bool is_input) {
    if (g->is_callee) return NULL;
    if (is_input && !shape->rank && one_in(g, 2)) return "by_value";
    const char *strides = shape->rank && one_in(g, 3) ? some_strides(g, shape, is_input) : NULL;
    if (!one_in(g, 8)) return strides;
    int64_t alignment = fw_greater(fw_dtype_bits(shape->type) / 8, INT64_C(1) << below(g, 8));
    return fw_format(g->arena, "%s%salign %" PRId64, strides ? strides : "", strides ? " " : "", alignment);
}

value new_input(generator *g, value shape) {
    shape.name = fw_format(g->arena, "x%d", g->names_made++);
    if (!shape.type) shape.type = some_type(g);
    recipe_tensor tensor = {shape.name, shape.type, dims_text(g, &shape), some_layout(g, &shape, true)};
    FW_PUSH(g->arena, g->recipe.statements, (recipe_statement){.results = {tensor}, .result_count = 1});
    FW_PUSH(g->arena, g->values, shape);
    return shape;
}

value ordered_input(generator *g, value shape, const int *order) {
    value input = new_input(g, shape);
    if (!one_in(g, 8)) FW_LAST(g->recipe.statements).results[0].layout = dense_layout(g, &input, order);
    return input;
}

static value some_shape(generator *g, int least_rank) {
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 6, 7, 8};
    value shape = {.rank = (int)fw_greater(least_rank, ranks[below(g, FW_COUNT(ranks))])};
    int order[FW_MAX_RANK] = {0};
    shuffle_axes(g, order, shape.rank);
    /* A graph that may be large has one long axis: long rows, or tall columns. */
    bool has_long_axis = g->most_elements > USUAL_MOST_ELEMENTS;
    static const int64_t longest_by_rank[] = {0, 3000, 140, 28, 12, 6, 4, 4, 3};
    int64_t room = g->most_elements / 2;
    for (int i = 0; i < shape.rank; i++) {
        int64_t longest = has_long_axis ? fw_lesser(longest_by_rank[shape.rank], 9) : longest_by_rank[shape.rank];
        bool takes_the_rest = i == shape.rank - 1 && (has_long_axis || one_in(g, 3));
        extent *dim = &shape.dims[order[i]];
        *dim = some_extent(g, fw_greater(1, takes_the_rest ? room : fw_lesser(room, longest)));
        room /= fw_greater(dim->value, 1);
    }
    return shape;
}

static value pick(generator *g, int least_rank, bool needs_floats) {
    for (int attempt = 0; attempt < 6 && g->values.count; attempt++) {
        value found =
            !attempt && !one_in(g, 4) ? FW_LAST(g->values) : g->values.items[below(g, (int64_t)g->values.count)];
        if (found.rank >= least_rank && (!needs_floats || fw_is_float(found.type))) return found;
    }
    value shape = some_shape(g, least_rank);
    shape.type = some_type(g);
    if (needs_floats && !fw_is_float(shape.type)) shape.type = FW_F32;
    return new_input(g, shape);
}

value some_value(generator *g, int least_rank) { return pick(g, least_rank, false); }
value some_floats(generator *g, int least_rank) { return pick(g, least_rank, true); }

bool same_dims(const value *a, const value *b) {
    for (int axis = 0; axis < a->rank && axis < b->rank; axis++)
        if (strcmp(a->dims[axis].text, b->dims[axis].text) != 0) return false;
    return a->rank == b->rank;
}

value value_shaped(generator *g, value shape) {
    FW_EACH (old, g->values)
        if (same_dims(old, &shape) && (!shape.type || shape.type == old->type) && one_in(g, 3)) return *old;
    return new_input(g, shape);
}

value narrowed(generator *g, value shape) {
    int dropped = one_in(g, 3) ? (int)between(g, 0, shape.rank) : 0;
    shape.rank -= dropped;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = one_in(g, 3) ? number(g, 1) : shape.dims[axis + dropped];
    return shape;
}

void argument(generator *g, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fw_text_printf(&g->arguments, "%s%s", g->arguments.size ? ", " : "", fw_format_v(g->arena, format, arguments));
    va_end(arguments);
}

void maybe_attribute(generator *g, const char *name, const char *words) {
    if (!one_in(g, 3)) argument(g, "%s=%s", name, one_of(g, words));
}

void operand(generator *g, value tensor) { argument(g, "%s", tensor.name); }

void write_result_type(generator *g, size_t position, fw_dtype type) {
    g->statement.results[position] = (recipe_tensor){.type = type, .is_typed = true};
}
