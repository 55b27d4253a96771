/* The set of expressions: interning, variables, and the facts that are settled once it is whole. */
#include "lower/ptx/expression/expression.h"

#include "base/integer.h"
#include "lower/backend.h"

#include <string.h>

/* A kernel's parameters must also hold the named sizes. */
enum { MAX_EXPRESSIONS = 1024, MAX_SOURCES = FW_MAX_KERNEL_ARGUMENTS - FW_MAX_NAMED_SIZES - 8 };

/* Nothing hides the wait for a chain of loads, and LLVM takes very long over one. */
enum { MAX_LOAD_DEPTH = 6 };

typedef struct {
    int axis;       /* of a coordinate, or -1 */
    fw_expr *value; /* of a variable that stands for data */
} variable_meaning;

fw_expressions *fw_expressions_new(fw_arena *arena, fw_sizes *sizes, fw_graph *body) {
    fw_expressions *set = FW_NEW(arena, fw_expressions, 1);
    *set = (fw_expressions){arena, sizes, body};
    return set;
}

void fw_refuse(fw_expressions *set, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!set->refusal) set->refusal = fw_format_v(set->arena, format, arguments);
    va_end(arguments);
}

static fw_dim add_variable(fw_expressions *set, int64_t most, variable_meaning meaning) {
    fw_dim variable = fw_size_declare(set->sizes, "coordinate", 0, fw_greater(most, 1), 1);
    *(variable_meaning *)fw_map_insert(set->arena, &set->variables, &variable, sizeof variable, sizeof meaning) =
        meaning;
    return variable;
}

static const variable_meaning *meaning_of(const fw_expressions *set, fw_dim variable) {
    return fw_map_find(&set->variables, &variable, sizeof variable);
}

fw_dim fw_add_axis(fw_expressions *set, fw_dim extent) {
    set->extents[set->rank] = extent;
    set->coordinates[set->rank] =
        add_variable(set, fw_size_most(set->sizes, extent) - 1, (variable_meaning){set->rank});
    return set->coordinates[set->rank++];
}

fw_subscript fw_add_axes_of(fw_expressions *set, const fw_type *type) {
    fw_subscript index = {{0}};
    for (int axis = 0; axis < type->rank; axis++)
        if (type->dims[axis] != 1) index.at[axis] = fw_add_axis(set, type->dims[axis]);
    return index;
}

fw_dim fw_expr_as_index(fw_expressions *set, fw_expr *value, int64_t most) {
    const int64_t key[] = {-1, (int64_t)value->id, most};
    fw_dim *variable = fw_map_insert(set->arena, &set->interned, key, sizeof key, sizeof *variable);
    if (!*variable) *variable = add_variable(set, most, (variable_meaning){-1, value});
    return *variable;
}

/* Adds what an index depends on to `expr`. */
static void absorb_index(const fw_expressions *set, fw_dim index, fw_expr *expr) {
    if (fw_dim_is_number(index) || index == FW_NO_SIZE) return;
    fw_size_node node = fw_size_inspect(set->sizes, index);
    const variable_meaning *meaning = node.op == FW_SIZE_VARIABLE ? meaning_of(set, index) : NULL;
    if (meaning) {
        expr->axes |= meaning->value ? meaning->value->axes : 1U << meaning->axis;
        expr->anchors |= meaning->value ? meaning->value->anchors : 0;
        expr->is_indirect |= meaning->value != NULL;
        expr->load_depth = (int)fw_greater(expr->load_depth, meaning->value ? meaning->value->load_depth : 0);
    }
    absorb_index(set, node.a, expr);
    absorb_index(set, node.b, expr);
}

fw_axes fw_axes_in(const fw_expressions *set, fw_dim index) {
    fw_expr facts = {0};
    absorb_index(set, index, &facts);
    return facts.axes;
}

bool fw_is_indirect(const fw_expressions *set, fw_dim index) {
    fw_expr facts = {0};
    absorb_index(set, index, &facts);
    return facts.is_indirect;
}

fw_dim fw_index_at(const fw_expressions *set, fw_dim index, const fw_point *point, fw_data_resolver *resolve,
                   void *context) {
    if (fw_dim_is_number(index) || index == FW_NO_SIZE) return index;
    fw_size_node node = fw_size_inspect(set->sizes, index);
    if (node.op == FW_SIZE_VARIABLE) {
        const variable_meaning *meaning = meaning_of(set, index);
        if (meaning && !meaning->value) return point->at[meaning->axis];
        return meaning && resolve ? resolve(context, meaning->value, fw_size_most(set->sizes, index)) : index;
    }
    fw_dim a = fw_index_at(set, node.a, point, resolve, context);
    return fw_size_apply(set->sizes, node.op, a, fw_index_at(set, node.b, point, resolve, context));
}

bool fw_is_affine(const fw_expressions *set, fw_dim index, fw_dim *base, fw_dim strides[FW_MAX_AXES]) {
    fw_point point = {{0}};
    fw_dim rebuilt = *base = fw_index_at(set, index, &point, NULL, NULL);
    for (int axis = 0; axis < set->rank; axis++) {
        point.at[axis] = 1;
        strides[axis] = fw_size_sub(set->sizes, fw_index_at(set, index, &point, NULL, NULL), *base);
        rebuilt = fw_size_mul_add(set->sizes, strides[axis], set->coordinates[axis], rebuilt);
        point.at[axis] = 0;
    }
    return !fw_is_indirect(set, index) && rebuilt == index && index != FW_NO_SIZE;
}

fw_expr *fw_intern_expr(fw_expressions *set, fw_expr expr) {
    if (expr.index == FW_NO_SIZE || expr.guard == FW_NO_SIZE) fw_refuse(set, "its index arithmetic would be too long");
    if (set->exprs.count == MAX_EXPRESSIONS) fw_refuse(set, "it would compute too many values for each element");
    enum { FIELDS = 7 };
    int64_t key[FIELDS + FW_COUNT(expr.operands)] = {
        expr.kind,  expr.type, expr.node.id, (int64_t)(intptr_t)expr.source, expr.constant.integer,
        expr.index, expr.guard};
    size_t length = FIELDS;
    for (size_t i = 0; i < FW_COUNT(expr.operands) && expr.operands[i]; i++)
        key[length++] = (int64_t)expr.operands[i]->id;
    fw_expr **known =
        (fw_expr **)fw_map_insert(set->arena, &set->interned, key, length * sizeof *key, sizeof(fw_expr *));
    if (*known) return *known;

    expr.id = set->exprs.count;
    expr.leeway = FW_HALF_BITS;
    absorb_index(set, expr.index, &expr);
    absorb_index(set, expr.guard, &expr);
    for (size_t i = 0; i < FW_COUNT(expr.operands) && expr.operands[i] && expr.kind != FW_EXPR_ANCHOR; i++) {
        expr.axes |= expr.operands[i]->axes;
        expr.anchors |= expr.operands[i]->anchors;
        expr.load_depth = (int)fw_greater(expr.load_depth, expr.operands[i]->load_depth);
    }
    expr.load_depth += expr.kind == FW_EXPR_LOAD;
    if (expr.load_depth > MAX_LOAD_DEPTH) fw_refuse(set, "it would wait for too many loads, one after another");
    *known = FW_COPY(set->arena, fw_expr, &expr, 1);
    FW_PUSH(set->arena, set->exprs, *known);
    return *known;
}

fw_expr *fw_cast_expr(fw_expressions *set, fw_expr *value, fw_dtype type) {
    if (value->type == type) return value;
    if (value->kind == FW_EXPR_CONSTANT)
        return fw_intern_expr(
            set, (fw_expr){FW_EXPR_CONSTANT, type, .constant = fw_convert(value->constant, value->type, type)});
    return fw_intern_expr(set, (fw_expr){FW_EXPR_CAST, type, {value}});
}

fw_expr *fw_index_expr(fw_expressions *set, fw_dim index, fw_dtype type) {
    if (!fw_dim_is_number(index)) return fw_intern_expr(set, (fw_expr){FW_EXPR_INDEX, type, .index = index});
    return fw_intern_expr(set, (fw_expr){FW_EXPR_CONSTANT, type, .constant.integer = index});
}

fw_expr *fw_integer_expr(fw_expressions *set, fw_dim index) {
    bool is_wide = fw_size_most(set->sizes, index) >= INT32_MAX || fw_size_least(set->sizes, index) <= INT32_MIN;
    return fw_index_expr(set, index, is_wide ? FW_I64 : FW_I32);
}

fw_dim fw_checked_index(fw_expressions *set, fw_expr *position, fw_dim extent, fw_expr **is_valid) {
    /* A position that follows from the coordinates keeps its structure, by which accesses are shared and merged. */
    if (position->kind == FW_EXPR_INDEX && fw_size_least(set->sizes, position->index) >= 0 &&
        fw_size_less(set->sizes, position->index, extent) == 1) {
        *is_valid = fw_index_expr(set, 1, FW_BOOL);
        return position->index;
    }
    *is_valid = fw_intern_expr(set, (fw_expr){FW_EXPR_IN_RANGE, FW_BOOL, {position}, .index = extent});
    fw_expr *zero = fw_index_expr(set, 0, position->type);
    fw_expr *safe = fw_intern_expr(set, (fw_expr){FW_EXPR_CHOOSE, position->type, {*is_valid, position, zero}});
    return fw_expr_as_index(set, safe, fw_size_most(set->sizes, extent) - 1);
}

static fw_source *add_source(fw_expressions *set, fw_source source) {
    set->buffer_count += source.list.count ? source.list.count : 1;
    if (set->buffer_count > MAX_SOURCES) fw_refuse(set, "it would have more than %d inputs and outputs", MAX_SOURCES);
    FW_PUSH(set->arena, set->sources, FW_COPY(set->arena, fw_source, &source, 1));
    return FW_LAST(set->sources);
}

static fw_source describe_source(const fw_expressions *set, fw_tensor tensor, bool is_written) {
    const fw_tensor_data *data = fw_tensor_at(set->body, tensor);
    fw_dim count = fw_size_product(set->sizes, data->type.dims, (size_t)data->type.rank);
    fw_global array = {.type = data->type.dtype,
                       .alignment = (int)data->alignment,
                       .dense_count = fw_span(set->sizes, data) == count ? count : 0};
    return (fw_source){array, tensor, fw_count_tensor_bytes(set->sizes, data), is_written};
}

fw_source *fw_source_of(fw_expressions *set, fw_tensor tensor, bool is_written) {
    FW_EACH (known, set->sources)
        if ((*known)->tensor.id == tensor.id && (*known)->is_written == is_written && !(*known)->list.count)
            return *known;
    return add_source(set, describe_source(set, tensor, is_written));
}

fw_source *fw_list_source(fw_expressions *set, fw_tensors inputs) {
    FW_EACH (known, set->sources)
        if ((*known)->list.items == inputs.items) return *known;
    fw_source source = describe_source(set, inputs.items[0], false);
    source.list = inputs;
    source.bytes = fw_size_mul(set->sizes, source.bytes, (fw_dim)inputs.count);
    FW_EACH (input, inputs)
        source.array.alignment =
            (int)fw_lesser(source.array.alignment, (int64_t)fw_tensor_at(set->body, *input)->alignment);
    return add_source(set, source);
}

fw_source *fw_scratch_source(fw_expressions *set, fw_buffer buffer, fw_dtype type, fw_dim count) {
    fw_dim bytes = fw_size_mul(set->sizes, count, fw_dtype_bits(type) / 8);
    return add_source(set, (fw_source){{buffer, type, FW_VECTOR_BYTES, count}, .bytes = bytes});
}

fw_store *fw_add_store(fw_expressions *set, fw_tensor output, const fw_subscript *index, fw_expr *value) {
    const fw_tensor_data *data = fw_tensor_at(set->body, output);
    fw_store store = {fw_source_of(set, output, true), fw_cast_expr(set, value, data->type.dtype), .guard = 1};
    /* A sweep must prove that one thread holds both halves of each byte. */
    store.offset = fw_dtype_bits(data->type.dtype) < 8
                       ? fw_whole_offset_of(set->sizes, data->strides, index, data->type.rank)
                       : fw_offset_of(set, data->strides, index, data->type.rank);
    if (store.offset == FW_NO_SIZE) fw_refuse(set, "its index arithmetic would be too long");
    for (int axis = 0; axis < data->type.rank; axis++) store.axes |= fw_axes_in(set, index->at[axis]);
    FW_PUSH(set->arena, set->stores, store);
    return &FW_LAST(set->stores);
}

/* A step in such an op's value turns a small error in its operand into a large one. */
static bool has_steps(fw_op op) {
    switch (op) {
    case FW_OP_CUSTOM: /* for all that is known */
    case FW_OP_SIGN:
    case FW_OP_CEIL:
    case FW_OP_FLOOR:
    case FW_OP_TRUNC:
    case FW_OP_ROUND:
    case FW_OP_FLOOR_DIV:
    case FW_OP_TRUNC_DIV:
    case FW_OP_MOD:
    case FW_OP_REMAINDER:
    case FW_OP_POW:
    case FW_OP_RELU_BACKWARD:
    case FW_OP_ARGMAX:
    case FW_OP_ARGMIN: return true;
    default: return false;
    }
}

static fw_leeway leeway_of_operands(const fw_expressions *set, const fw_expr *expr) {
    if (!fw_is_float(expr->type) || has_steps(fw_node_op(set->body, expr->node))) return FW_EXACT;
    if (expr->kind == FW_EXPR_CAST && fw_dtype_bits(expr->type) <= 16) {
        bool has_coarse_steps = expr->type == FW_F4E2M1 || expr->type == FW_F8E8M0;
        return has_coarse_steps ? FW_EXACT : expr->type == FW_F16 ? FW_FEW_UNITS : FW_HALF_BITS;
    }
    bool keeps_relative_error =
        expr->kind == FW_EXPR_CAST || expr->kind == FW_EXPR_CHOOSE || fw_node_op(set->body, expr->node) == FW_OP_MUL;
    return keeps_relative_error || expr->leeway == FW_EXACT ? expr->leeway : FW_FEW_UNITS;
}

void fw_need_exactly(fw_expr *root) {
    root->is_certain = true;
    root->leeway = FW_EXACT;
}

void fw_finish_expressions(fw_expressions *set, fw_expr *other_root, bool is_strict) {
    if (other_root) fw_need_exactly(other_root);
    FW_EACH (store, set->stores) fw_need_exactly(store->value);
    for (size_t id = set->exprs.count; id-- > 0;) {
        fw_expr *expr = set->exprs.items[id];
        if (is_strict || !fw_is_float(expr->type)) expr->leeway = FW_EXACT;
        for (size_t i = 0; i < FW_COUNT(expr->operands) && expr->operands[i]; i++) {
            fw_expr *operand = expr->operands[i];
            bool is_choice = expr->kind == FW_EXPR_CHOOSE;
            bool may_stray = is_choice && !expr->node.id; /* a pad, concat or gather, rather than a select */
            fw_leeway leeway = is_choice && i == 0 ? FW_EXACT : leeway_of_operands(set, expr);
            if (leeway < operand->leeway) operand->leeway = leeway;
            operand->is_certain |= expr->kind == FW_EXPR_ANCHOR || (expr->is_certain && (!may_stray || i == 0));
        }
        if (expr->kind != FW_EXPR_LOAD || !expr->is_certain || !expr->source->tensor.id) continue;
        /* A kernel may still run, for another output's sake, when this input is empty. */
        const fw_type *type = fw_type_of(set->body, expr->source->tensor);
        expr->guard = 1;
        for (int axis = 0; axis < type->rank; axis++)
            expr->guard = fw_size_mul(set->sizes, expr->guard, fw_size_at_least(set->sizes, type->dims[axis], 1));
    }
}
