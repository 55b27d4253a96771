/* Interning expressions, with their bounds, and evaluating them. */
#include "base/size_pool.h"

#include "base/integer.h"
#include "base/map.h"
#include "base/vec.h"

#include <assert.h>
#include <string.h>

/* These keep the recursive walks of an expression short. */
enum { MAX_DEPTH = 400, MAX_TREE_SIZE = 1 << 14 };
/* Steps past an operation's own come out of the pool's reserve. Those of real kernels stay within their own. */
enum { OWN_STEPS = 2048, RESERVE_STEPS = 1 << 19, MAX_OPEN_OPERATIONS = 128 };

typedef struct {
    fw_size_node node;
    int64_t least, most, divisor;
    int depth, tree_size;
} entry;

struct fw_sizes {
    fw_arena *arena;
    const fw_sizes *parent;
    size_t inherited_entries, inherited_variables;
    FW_VEC(entry) entries;
    FW_VEC(fw_size_variable *) variables;
    fw_map handles;
    int open_operations;
    int64_t steps, reserve_used; /* `steps` are those of the outermost operation */
};

static size_t entry_count(const fw_sizes *sizes) { return sizes->inherited_entries + sizes->entries.count; }
static size_t position_of(fw_dim dim) { return (size_t)(dim - FW_NO_SIZE - 1); }

static const entry *entry_of(const fw_sizes *sizes, fw_dim dim) {
    assert(!fw_dim_is_number(dim) && fw_size_is_valid(sizes, dim));
    while (position_of(dim) < sizes->inherited_entries) sizes = sizes->parent;
    return &sizes->entries.items[position_of(dim) - sizes->inherited_entries];
}

bool fw_size_is_valid(const fw_sizes *sizes, fw_dim dim) {
    return fw_dim_is_number(dim) || (dim != FW_NO_SIZE && position_of(dim) < entry_count(sizes));
}

fw_size_node fw_size_inspect(const fw_sizes *sizes, fw_dim dim) { return entry_of(sizes, dim)->node; }

int fw_size_tree_size(const fw_sizes *sizes, fw_dim dim) {
    return fw_dim_is_number(dim) || dim == FW_NO_SIZE ? 0 : entry_of(sizes, dim)->tree_size;
}

bool fw_size_is(const fw_sizes *sizes, fw_dim dim, fw_size_op op) {
    return !fw_dim_is_number(dim) && dim != FW_NO_SIZE && entry_of(sizes, dim)->node.op == op;
}

int64_t fw_size_least(const fw_sizes *sizes, fw_dim dim) {
    return fw_dim_is_number(dim) || dim == FW_NO_SIZE ? dim : entry_of(sizes, dim)->least;
}

int64_t fw_size_most(const fw_sizes *sizes, fw_dim dim) {
    if (dim == FW_NO_SIZE) return INT64_MAX;
    return fw_dim_is_number(dim) ? dim : entry_of(sizes, dim)->most;
}

int64_t fw_size_divisor(const fw_sizes *sizes, fw_dim dim) {
    if (dim == FW_NO_SIZE) return 1;
    return fw_dim_is_number(dim) ? fw_gcd(dim, 0) : entry_of(sizes, dim)->divisor;
}

static bool is_saturated(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }

/* `loose` is the end of int64_t that is safe for this bound when nothing is known. */
static int64_t add_bounds(int64_t a, int64_t b, int64_t loose) {
    int64_t sum = 0;
    if (a == loose || b == loose) return loose;
    return __builtin_add_overflow(a, b, &sum) ? (a < 0 ? INT64_MIN : INT64_MAX) : sum;
}

static int64_t multiply_bounds(int64_t a, int64_t b) {
    int64_t product = 0;
    if (!a || !b) return 0;
    if (!is_saturated(a) && !is_saturated(b) && !__builtin_mul_overflow(a, b, &product)) return product;
    return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

static int64_t divide_bounds(int64_t a, int64_t b) { return is_saturated(a) ? a : fw_divide_down(a, fw_greater(b, 1)); }

static void bound_by_corners(entry *e, int64_t (*apply)(int64_t, int64_t), const int64_t a[2], const int64_t b[2]) {
    e->least = INT64_MAX;
    e->most = INT64_MIN;
    for (int corner = 0; corner < 4; corner++) {
        int64_t value = apply(a[corner / 2], b[corner % 2]);
        e->least = fw_lesser(e->least, value);
        e->most = fw_greater(e->most, value);
    }
}

static entry analyse(const fw_sizes *sizes, fw_size_node node) {
    const int64_t a[] = {fw_size_least(sizes, node.a), fw_size_most(sizes, node.a)};
    const int64_t b[] = {fw_size_least(sizes, node.b), fw_size_most(sizes, node.b)};
    int64_t a_divisor = fw_size_divisor(sizes, node.a);
    int64_t b_divisor = fw_size_divisor(sizes, node.b);
    entry e = {node, .divisor = fw_gcd(a_divisor, b_divisor), .depth = 1, .tree_size = 1};
    switch (node.op) {
    case FW_SIZE_VARIABLE: {
        const fw_size_variable *variable = fw_size_variable_at(sizes, (size_t)node.a);
        e.least = fw_divide_up(variable->least, variable->multiple_of);
        e.most = fw_divide_down(variable->most, variable->multiple_of);
        e.divisor = 1;
        break;
    }
    case FW_SIZE_ADD:
        e.least = add_bounds(a[0], b[0], INT64_MIN);
        e.most = add_bounds(a[1], b[1], INT64_MAX);
        if (e.least <= 0) e.least = fw_greater(e.least, fw_least_of_rising_sum(sizes, node.a, node.b));
        break;
    case FW_SIZE_MUL:
        bound_by_corners(&e, multiply_bounds, a, b);
        if (__builtin_mul_overflow(a_divisor, b_divisor, &e.divisor)) e.divisor = a_divisor;
        break;
    case FW_SIZE_DIV:
        bound_by_corners(&e, divide_bounds, a, b);
        if (b[0] <= 0) e.least = fw_lesser(e.least, 0);
        if (b[0] <= 0) e.most = fw_greater(e.most, 0);
        e.divisor = 1;
        break;
    case FW_SIZE_MOD: e.most = fw_greater(a[0] >= 0 ? fw_lesser(a[1], b[1] - 1) : b[1] - 1, 0); break;
    case FW_SIZE_MIN:
        e.least = fw_lesser(a[0], b[0]);
        e.most = fw_lesser(a[1], b[1]);
        break;
    case FW_SIZE_MAX:
        e.least = fw_greater(a[0], b[0]);
        e.most = fw_greater(a[1], b[1]);
        break;
    case FW_SIZE_AT_LEAST: e.most = e.divisor = 1; break;
    }
    const fw_dim operands[] = {node.a, node.b};
    for (int i = 0; i < 2; i++) {
        if (fw_dim_is_number(operands[i])) continue;
        e.depth = (int)fw_greater(e.depth, entry_of(sizes, operands[i])->depth + 1);
        e.tree_size += entry_of(sizes, operands[i])->tree_size;
    }
    return e;
}

static bool has_steps_left(const fw_sizes *sizes) {
    return sizes->steps - OWN_STEPS <= RESERVE_STEPS - sizes->reserve_used;
}

bool fw_size_begin_operation(fw_sizes *sizes) {
    if (!sizes->open_operations++) sizes->steps = 0;
    sizes->steps += sizes->open_operations > MAX_OPEN_OPERATIONS ? OWN_STEPS + RESERVE_STEPS : 1;
    return has_steps_left(sizes);
}

fw_dim fw_size_end_operation(fw_sizes *sizes, fw_dim result) {
    if (!has_steps_left(sizes)) result = FW_NO_SIZE;
    if (!--sizes->open_operations && sizes->steps > OWN_STEPS)
        sizes->reserve_used = fw_lesser(sizes->reserve_used + sizes->steps - OWN_STEPS, RESERVE_STEPS);
    return result;
}

fw_dim fw_size_intern(fw_sizes *sizes, fw_size_op op, fw_dim a, fw_dim b) {
    sizes->steps++;
    if (a == FW_NO_SIZE || b == FW_NO_SIZE) return FW_NO_SIZE;
    const int64_t key[] = {op, a, b};
    size_t visible = entry_count(sizes);
    for (const fw_sizes *pool = sizes; pool; visible = pool->inherited_entries, pool = pool->parent) {
        const fw_dim *known = fw_map_find(&pool->handles, key, sizeof key);
        if (known && position_of(*known) < visible) return *known;
    }
    entry e = analyse(sizes, (fw_size_node){op, a, b});
    if (e.depth > MAX_DEPTH || e.tree_size > MAX_TREE_SIZE) return FW_NO_SIZE;
    fw_dim dim = FW_NO_SIZE + 1 + (int64_t)entry_count(sizes);
    FW_PUSH(sizes->arena, sizes->entries, e);
    *(fw_dim *)fw_map_insert(sizes->arena, &sizes->handles, key, sizeof key, sizeof dim) = dim;
    return dim;
}

int fw_size_compare(const fw_sizes *sizes, fw_dim a, fw_dim b) {
    while (a != b) {
        if (fw_dim_is_number(a) != fw_dim_is_number(b)) return fw_dim_is_number(a) ? -1 : 1;
        if (fw_dim_is_number(a)) return a < b ? -1 : 1;
        fw_size_node x = fw_size_inspect(sizes, a);
        fw_size_node y = fw_size_inspect(sizes, b);
        if (x.op != y.op) return x.op < y.op ? -1 : 1;
        a = x.a != y.a ? x.a : x.b;
        b = x.a != y.a ? y.a : y.b;
    }
    return 0;
}

fw_sizes *fw_sizes_new(fw_arena *arena) {
    fw_sizes *sizes = FW_NEW(arena, fw_sizes, 1);
    sizes->arena = arena;
    return sizes;
}

fw_sizes *fw_sizes_extend(fw_arena *arena, const fw_sizes *parent) {
    fw_sizes *sizes = fw_sizes_new(arena);
    sizes->parent = parent;
    sizes->inherited_entries = entry_count(parent);
    sizes->inherited_variables = fw_size_variable_count(parent);
    return sizes;
}

static fw_size_variable *add_variable(fw_sizes *sizes, fw_size_variable variable) {
    variable.name = fw_copy_string(sizes->arena, variable.name);
    fw_size_variable *copy = FW_COPY(sizes->arena, fw_size_variable, &variable, 1);
    FW_PUSH(sizes->arena, sizes->variables, copy);
    return copy;
}

/* A variable stands for its value over its multiple, so that divisibility is plain in the coefficients. */
fw_dim fw_size_declare(fw_sizes *sizes, const char *name, int64_t least, int64_t most, int64_t multiple_of) {
    fw_dim number = (fw_dim)fw_size_variable_count(sizes);
    fw_size_variable *variable = add_variable(sizes, (fw_size_variable){name, least, most, multiple_of});
    variable->value = fw_size_mul(sizes, multiple_of, fw_size_intern(sizes, FW_SIZE_VARIABLE, number, 0));
    return variable->value;
}

size_t fw_size_variable_count(const fw_sizes *sizes) { return sizes->inherited_variables + sizes->variables.count; }

const fw_size_variable *fw_size_variable_at(const fw_sizes *sizes, size_t number) {
    while (number < sizes->inherited_variables) sizes = sizes->parent;
    return sizes->variables.items[number - sizes->inherited_variables];
}

int64_t fw_size_nearest_value(const fw_size_variable *size, int64_t value) {
    int64_t last = size->most - size->most % size->multiple_of;
    return fw_lesser(fw_round_up(fw_greater(value, size->least), size->multiple_of), last);
}

void fw_size_set_typical(fw_sizes *sizes, size_t number, int64_t value) {
    sizes->variables.items[number - sizes->inherited_variables]->typical = value;
}

int fw_size_find(const fw_sizes *sizes, const char *name) {
    for (size_t i = 0; name && i < fw_size_variable_count(sizes); i++)
        if (!strcmp(fw_size_variable_at(sizes, i)->name, name)) return (int)i;
    return -1;
}

static int64_t value_of_variable(const fw_sizes *sizes, fw_size_node node, const int64_t *values) {
    int64_t value = values[node.a], multiple = fw_size_variable_at(sizes, (size_t)node.a)->multiple_of;
    return value == FW_NO_SIZE || multiple == 1 ? value : value / multiple;
}

static inline int64_t operate(fw_size_op op, int64_t a, int64_t b) {
    int64_t result = 0;
    if (a == FW_NO_SIZE || b == FW_NO_SIZE) return FW_NO_SIZE;
    switch (op) {
    case FW_SIZE_ADD: return __builtin_add_overflow(a, b, &result) ? FW_NO_SIZE : result;
    case FW_SIZE_MUL: return __builtin_mul_overflow(a, b, &result) ? FW_NO_SIZE : result;
    case FW_SIZE_DIV: return b > 0 ? fw_divide_down(a, b) : b ? FW_NO_SIZE : 0;
    case FW_SIZE_MOD: return b > 0 ? fw_modulo(a, b) : b ? FW_NO_SIZE : 0;
    case FW_SIZE_MIN: return fw_lesser(a, b);
    case FW_SIZE_MAX: return fw_greater(a, b);
    default: return a >= b;
    }
}

int64_t fw_size_evaluate(const fw_sizes *sizes, fw_dim dim, const int64_t *values) {
    if (fw_dim_is_number(dim) || dim == FW_NO_SIZE) return dim;
    fw_size_node node = fw_size_inspect(sizes, dim);
    if (node.op == FW_SIZE_VARIABLE) return value_of_variable(sizes, node, values);
    return operate(node.op, fw_size_evaluate(sizes, node.a, values), fw_size_evaluate(sizes, node.b, values));
}

void fw_size_memo_start(fw_size_memo *memo, const fw_sizes *sizes, const int64_t *values) {
    assert(!sizes->parent);
    memo->sizes = sizes;
    memo->values = values;
    memset(memo->tags, 0, sizeof memo->tags);
}

/* A guard that fails is the first factor of what it guards, and the first operand of a conjunction. */
static bool decides(const fw_sizes *sizes, fw_size_node node, int64_t a) {
    if (a || (node.op != FW_SIZE_MUL && node.op != FW_SIZE_MIN)) return false;
    return node.op == FW_SIZE_MUL ||
           (fw_dim_is_number(node.b) ? node.b : sizes->entries.items[position_of(node.b)].least) >= 0;
}

int64_t fw_size_work_out(fw_size_memo *memo, size_t position) {
    fw_size_node node = memo->sizes->entries.items[position].node;
    bool is_variable = node.op == FW_SIZE_VARIABLE;
    int64_t result = is_variable ? value_of_variable(memo->sizes, node, memo->values) : fw_size_recall(memo, node.a);
    if (!is_variable && !decides(memo->sizes, node, result))
        result = operate(node.op, result, fw_size_recall(memo, node.b));
    memo->tags[position % FW_SIZE_MEMO_PLACES] = (uint32_t)position + 1;
    return memo->results[position % FW_SIZE_MEMO_PLACES] = result;
}

fw_dim fw_size_substitute(fw_sizes *sizes, const fw_sizes *source, fw_dim dim, const fw_dim *values) {
    if (fw_dim_is_number(dim) || dim == FW_NO_SIZE) return dim;
    fw_size_node node = fw_size_inspect(source, dim);
    if (node.op == FW_SIZE_VARIABLE)
        return fw_size_div(sizes, values[node.a], fw_size_variable_at(source, (size_t)node.a)->multiple_of);
    fw_dim a = fw_size_substitute(sizes, source, node.a, values);
    return fw_size_apply(sizes, node.op, a, fw_size_substitute(sizes, source, node.b, values));
}
