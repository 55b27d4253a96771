/* Grows a graph a statement at a time. The parser judges each one, and gives its results' types. */
#include "base/integer.h"
#include "ir/evaluate/schedule.h"
#include "lower/verify/sizes.h"
#include "tests/random/generator.h"

#include <string.h>

static const double most_evaluation_cost = 1e8; /* in nanoseconds */

static fw_op some_op_with(generator *g, fw_trait trait) {
    for (;;) {
        fw_op op = (fw_op)below(g, FW_OP_COUNT);
        if (fw_op_has(op, trait)) return op;
    }
}

static fw_op some_op(generator *g) {
    switch (below(g, 16)) {
    case 0:
    case 1:
    case 2: return fw_op_from_name(one_of(g, "add|add|sub|mul|mul|div|max|select|cast|cast"));
    case 3:
    case 4:
    case 5:
    case 6: return some_op_with(g, FW_POINTWISE);
    case 7:
    case 8:
    case 9: return some_op_with(g, FW_VIEW);
    case 10: return some_op_with(g, FW_REDUCTION);
    case 11:
        return fw_op_from_name(one_of(g, "reduce_sum|reduce_sum|reduce_max|reduce_mean|softmax|layer_norm|rms_norm"));
    case 12: return one_in(g, 4) ? some_op_with(g, FW_PRODUCT) : FW_OP_MATMUL;
    case 13: return some_op_with(g, FW_COMPOSITE);
    default:
        return fw_op_from_name(one_of(
            g, "constant|iota|size_value|random_bits|gather|gather|scatter|scatter|segment_reduce|scan|top_k|call"));
    }
}

static value value_of(generator *g, const fw_schedule *schedule, const fw_graph *graph, fw_tensor tensor) {
    const fw_type *type = fw_type_of(graph, tensor);
    value result = {fw_copy_string(g->arena, fw_tensor_name(graph, tensor)), type->dtype, type->rank};
    for (int axis = 0; axis < type->rank; axis++) {
        const char *text = fw_size_text(g->arena, graph->sizes, type->dims[axis]);
        result.dims[axis] = (extent){strpbrk(text, "+-*/%>") ? fw_format(g->arena, "(%s)", text) : text,
                                     fw_size_evaluate(graph->sizes, type->dims[axis], schedule->sizes)};
    }
    return result;
}

/* NULL if the recipe is not valid, or is too large. */
static const fw_schedule *admit(fw_arena *scratch, const generator *g, fw_graph **graph) {
    fw_schedule *schedule = NULL;
    fw_status status = recipe_graph(scratch, &g->recipe, graph);
    if (!status) status = fw_schedule_at(scratch, *graph, recipe_sizes(scratch, &g->recipe, *graph, 0), &schedule);
    if (status) {
        fw_status_free(status);
        return NULL;
    }
    int64_t most_elements = fw_greater(g->most_elements, g->has_pattern ? PATTERN_MOST_ELEMENTS : 0);
    FW_EACH (shape, schedule->shapes)
        if (shape->count > most_elements) return NULL;
    return fw_find_demand(scratch, schedule, NULL).cost <= most_evaluation_cost ? schedule : NULL;
}

/* Adds the proposed statement with its results as outputs, and reads their types back. */
static bool try_statement(generator *g) {
    recipe_statement *statement = &g->statement;
    for (size_t i = 0; i < statement->result_count; i++) {
        statement->results[i].name = fw_format(g->arena, "t%d", g->names_made++);
        statement->results[i].is_output = true;
    }
    FW_PUSH(g->arena, g->recipe.statements, *statement);
    statement = &FW_LAST(g->recipe.statements);
    fw_arena *scratch = fw_arena_new(g->arena);
    fw_graph *graph = NULL;
    const fw_schedule *schedule = admit(scratch, g, &graph);
    for (size_t i = 0; schedule && i < statement->result_count; i++) {
        FW_PUSH(g->arena, g->values, value_of(g, schedule, graph, fw_node_result(graph, graph->last, i)));
        statement->results[i].type = FW_LAST(g->values).type;
        statement->results[i].dims = dims_text(g, &FW_LAST(g->values));
    }
    fw_arena_free(scratch);
    return schedule;
}

static void append_statement(generator *g, const char *call) {
    g->statement.call = call;
    if (!g->is_pattern_refused) g->is_pattern_refused = !try_statement(g);
}

value append(generator *g, fw_dtype type, const char *format, ...) {
    g->statement = (recipe_statement){.result_count = 1};
    if (type) write_result_type(g, 0, type);
    va_list arguments;
    va_start(arguments, format);
    append_statement(g, fw_format_v(g->arena, format, arguments));
    va_end(arguments);
    /* A stand-in lets the pattern run to its end with no checks of its own. */
    return g->is_pattern_refused ? (value){"refused", FW_F32, 1, {number(g, 1)}} : FW_LAST(g->values);
}

void append_many(generator *g, const fw_dtype *types, size_t count, const char *call) {
    g->statement = (recipe_statement){.result_count = count};
    for (size_t i = 0; i < count; i++)
        if (types[i]) write_result_type(g, i, types[i]);
    append_statement(g, call);
}

void append_pair(generator *g, fw_dtype first, fw_dtype second, const char *call) {
    append_many(g, (fw_dtype[]){first, second}, 2, call);
}

value append_epilogue(generator *g, value y, value bias) {
    if (!one_in(g, 4)) y = append(g, FW_NO_TYPE, "add(%s, %s)", y.name, new_input(g, bias).name);
    if (one_in(g, 4)) {
        const int *order = g->prefers_channels_last ? channels_last_order(y.rank) : NULL;
        y = append(g, FW_NO_TYPE, "add(%s, %s)", y.name, (order ? ordered_input(g, y, order) : new_input(g, y)).name);
    }
    const char *activation = one_of(g, "relu|relu|gelu|gelu_tanh|silu|cast");
    return append(g, some_narrowing(g), "%s(%s)", activation, y.name);
}

static void add_pattern(generator *g, recipe_focus focus) {
    static const proposal patterns[] = {[FOCUS_PRODUCT] = append_product,
                                        [FOCUS_CONVOLUTION] = append_convolution,
                                        [FOCUS_ATTENTION] = append_attention};
    g->has_pattern = true;
    generator before = *g;
    do {
        before.random = g->random;
        *g = before;
        patterns[focus](g);
    } while (g->is_pattern_refused);
}

static void add_statements(generator *g, int64_t count);

/* Most results that are read are not outputs. */
static size_t choose_outputs(generator *g) {
    size_t count = 0;
    FW_EACH (statement, g->recipe.statements)
        for (size_t i = 0; statement->call && i < statement->result_count; i++) {
            recipe_tensor *result = &statement->results[i];
            bool is_last = statement == &FW_LAST(g->recipe.statements) && i == 0;
            result->is_output = is_last || (recipe_reads(&g->recipe, result->name) ? one_in(g, 8) : !one_in(g, 8));
            count += result->is_output;
        }
    return count;
}

/* The callee's first input is an old tensor. The others, which it makes as it grows, become new ones. */
static void propose_call(generator *g) {
    value x = some_value(g, 0);
    generator callee = *g;
    callee.is_callee = true;
    callee.recipe.statements.count = callee.recipe.statements.capacity = callee.values.count = callee.values.capacity =
        0;
    new_input(&callee, x);
    add_statements(&callee, between(&callee, 1, 3));
    g->statement.result_count = (size_t)fw_lesser((int64_t)choose_outputs(&callee), MAX_RESULTS);
    g->random = callee.random;
    memcpy(g->recipe.sizes, callee.recipe.sizes, sizeof g->recipe.sizes);
    FW_EACH (input, callee.values)
        if (input->name[0] == 'x') operand(g, input == callee.values.items ? x : new_input(g, *input));
    g->callee_name = fw_format(g->arena, "part%d", g->names_made++);
    g->statement.callee = recipe_graph_text(g->arena, &callee.recipe, g->callee_name);
}

static bool add_statement(generator *g, fw_op op) {
    proposal propose = fw_op_has(op, FW_COMPOSITE) ? composite_proposal(op) : primitive_proposal(op);
    if (op == FW_OP_CALL && !g->is_callee) propose = propose_call;
    if (!propose) return false;
    generator before = *g;
    g->op = op;
    g->regions = "";
    g->arguments = (fw_text){.arena = g->arena};
    g->statement = (recipe_statement){.result_count = 1};
    propose(g);
    if (op != FW_OP_CALL && !g->statement.results[0].is_typed && one_in(g, 7)) write_result_type(g, 0, some_type(g));
    g->statement.call = fw_format(g->arena, "%s(%s)%s", op == FW_OP_CALL ? g->callee_name : fw_op_name(op),
                                  fw_text_string(&g->arguments), g->regions);
    if (try_statement(g)) return true;
    before.random = g->random;
    *g = before;
    return false;
}

static void add_statements(generator *g, int64_t count) {
    enum { ATTEMPTS_OF_EACH_OP = 4 };
    while (count) {
        fw_op op = some_op(g);
        int attempt = 0;
        while (attempt < ATTEMPTS_OF_EACH_OP && !add_statement(g, op)) attempt++;
        count -= attempt < ATTEMPTS_OF_EACH_OP;
    }
}

static const char *some_output_layout(generator *g, const recipe_tensor *output) {
    FW_EACH (statement, g->recipe.statements) {
        const recipe_tensor *input = statement->results;
        if (!statement->call && input->type == output->type && !strcmp(input->dims, output->dims) && one_in(g, 5))
            return fw_format(g->arena, "over %s", input->name);
    }
    FW_EACH (shape, g->values) {
        if (strcmp(shape->name, output->name) != 0) continue;
        const int *order = g->prefers_channels_last && !one_in(g, 6) ? channels_last_order(shape->rank) : NULL;
        return order ? dense_layout(g, shape, order) : some_layout(g, shape, false);
    }
    return NULL;
}

static void lay_out_outputs(generator *g) {
    FW_EACH (statement, g->recipe.statements)
        for (recipe_tensor *result = statement->results; result < statement->results + statement->result_count;
             result++) {
            if (result->is_output) result->layout = some_output_layout(g, result);
            if (!result->is_output || !result->layout) continue;
            fw_arena *scratch = fw_arena_new(g->arena);
            fw_graph *graph = NULL;
            if (!admit(scratch, g, &graph)) result->layout = NULL;
            fw_arena_free(scratch);
        }
}

recipe generate_recipe(fw_arena *arena, uint64_t seed, recipe_focus focus) {
    generator g = {.arena = arena, .random = {seed}, .recipe = {.seed = seed}};
    g.random.state = fw_random_bits(&g.random);
    g.usual_type = fw_dtype_from_name(one_of(&g, "f32|f32|f32|f32|bf16|bf16|bf16|f16|f16|i32|f64"));
    g.prefers_multiples_of_8 = one_in(&g, 2);
    g.most_elements = one_in(&g, 16) ? LARGE_MOST_ELEMENTS : USUAL_MOST_ELEMENTS;
    g.trains = focus == FOCUS_TRAINING;
    if (g.trains) focus = FOCUS_ATTENTION;
    if (focus == FOCUS_NONE && one_in(&g, 6)) focus = one_in(&g, 3) ? FOCUS_CONVOLUTION : FOCUS_PRODUCT;
    if (focus == FOCUS_NONE) {
        add_statements(&g, between(&g, 1, g.most_elements > USUAL_MOST_ELEMENTS || one_in(&g, 2) ? 4 : 12));
    } else if (focus == FOCUS_ATTENTION) {
        g.most_elements = LARGE_MOST_ELEMENTS;
        add_pattern(&g, focus);
    } else {
        add_pattern(&g, focus);
        add_statements(&g, one_in(&g, 3) ? between(&g, 1, 3) : 0);
    }
    choose_outputs(&g);
    lay_out_outputs(&g);
    g.recipe.target =
        one_of(&g, focus == FOCUS_ATTENTION ? "sm_90|sm_90|sm_90|sm_90|sm_90|sm_90|sm_80|sm_80|sm_86|sm_89"
                                            : "sm_90|sm_90|sm_90|sm_90|sm_80|sm_80|sm_86|sm_89|sm_100|sm_120");
    if (one_in(&g, 5)) g.recipe.compile_flags |= FW_STRICT;
    if (one_in(&g, 8)) g.recipe.compile_flags |= FW_DETERMINISTIC;
    /* One NaN among its keys leaves nothing of a head to check. */
    if (one_in(&g, focus == FOCUS_ATTENTION ? 8 : 3)) g.recipe.verify_flags |= FW_VERIFY_SPECIAL_VALUES;
    g.recipe.pins_knobs = focus == FOCUS_NONE ? one_in(&g, 3) : !one_in(&g, 3);
    return g.recipe;
}
