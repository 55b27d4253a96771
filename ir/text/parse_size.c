/* Size expressions. */
#include "ir/text/parser.h"

enum { MAX_NESTING = 200 };

typedef struct {
    const char *spelling;
    fw_dim (*apply)(fw_sizes *sizes, fw_dim a, fw_dim b);
    enum { COMPARISON, SUM, PRODUCT, FUNCTION } level;
    bool divides;
} size_operator;

static const size_operator operators[] = {
    {">=", fw_size_at_least, COMPARISON},
    {"+", fw_size_add, SUM},
    {"-", fw_size_sub, SUM},
    {"*", fw_size_mul, PRODUCT},
    {"/", fw_size_div, PRODUCT, .divides = true},
    {"%", fw_size_mod, PRODUCT, .divides = true},
    {"ceil_div", fw_size_ceil_div, FUNCTION, .divides = true},
    {"min", fw_size_min, FUNCTION},
    {"max", fw_size_max, FUNCTION},
};

static fw_status parse_level(fw_parser *parser, unsigned level, int depth, fw_dim *size);

static const size_operator *accept_operator(fw_parser *parser, unsigned level) {
    for (size_t i = 0; i < FW_COUNT(operators); i++)
        if (operators[i].level == level && fw_accept(parser, operators[i].spelling)) return &operators[i];
    return NULL;
}

static fw_status too_large(fw_location location) {
    return FW_PARSE_ERROR(location, "the size is too large or too complex");
}

/* `size` is the left operand, and then the result. */
static fw_status combine(fw_parser *parser, const size_operator *operation, fw_location location, fw_dim *size,
                         fw_dim right) {
    fw_sizes *sizes = parser->scope->graph->sizes;
    if (operation->divides && (fw_size_least(sizes, right) < 0 || fw_size_most(sizes, right) <= 0))
        return FW_PARSE_ERROR(location, "the divisor %s is not positive", fw_size_text(parser->scratch, sizes, right));
    *size = operation->apply(sizes, *size, right);
    return *size == FW_NO_SIZE ? too_large(location) : FW_OK;
}

static fw_status parse_function(fw_parser *parser, int depth, fw_dim *size) {
    fw_location location = parser->token.location;
    const size_operator *function = accept_operator(parser, FUNCTION);
    if (!function) return fw_unexpected(parser, "'ceil_div', 'min' or 'max'");
    fw_dim right = 0;
    FW_TRY(fw_expect(parser, "("));
    FW_TRY(parse_level(parser, COMPARISON, depth, size));
    FW_TRY(fw_expect(parser, ","));
    FW_TRY(parse_level(parser, COMPARISON, depth, &right));
    fw_accept(parser, ",");
    FW_TRY(fw_expect(parser, ")"));
    return combine(parser, function, location, size, right);
}

static fw_status parse_named_size(fw_parser *parser, fw_dim *size) {
    fw_name name;
    FW_TRY(fw_parse_name(parser, "a size", &name));
    const fw_definition *definition = fw_look_up(&parser->sizes, name.text);
    if (!definition) {
        fw_suggestion near = {.written = fw_spell_name(parser->scratch, name.text)};
        fw_consider_names(parser, &parser->sizes, &near);
        const char *advice = near.best
                                 ? fw_suggestion_text(parser->scratch, &near)
                                 : fw_format(parser->scratch, "; declare it as in 'size %s in 1..4096'", near.written);
        return FW_PARSE_ERROR(name.location, "unknown size '%s'%s", near.written, advice);
    }
    return fw_use_size(parser, definition, size);
}

fw_status fw_use_size(fw_parser *parser, const fw_definition *definition, fw_dim *size) {
    fw_graph *graph = parser->scope->graph;
    const fw_size_variable *declared = &definition->as.size;
    int number = fw_size_find(graph->sizes, declared->name);
    if (number >= 0) {
        *size = fw_size_variable_at(graph->sizes, (size_t)number)->value;
        return FW_OK;
    }
    fw_build_at(parser, definition->name.location);
    *size = fw_named_size(graph, declared->name, declared->least, declared->most, declared->multiple_of);
    return fw_graph_status(graph);
}

static fw_status parse_factor(fw_parser *parser, int depth, fw_dim *size) {
    fw_location location = parser->token.location;
    if (depth > MAX_NESTING) return FW_PARSE_ERROR(location, "the size nests more than %d deep", MAX_NESTING);
    if (fw_accept(parser, "-")) {
        FW_TRY(parse_factor(parser, depth + 1, size));
        *size = fw_size_sub(parser->scope->graph->sizes, 0, *size);
        return *size == FW_NO_SIZE ? too_large(location) : FW_OK;
    }
    if (fw_accept(parser, "(")) {
        FW_TRY(parse_level(parser, COMPARISON, depth + 1, size));
        return fw_expect(parser, ")");
    }
    if (parser->token.kind == FW_TOKEN_INTEGER) {
        FW_TRY(fw_parse_integer(parser, size));
        return fw_dim_is_number(-*size) ? FW_OK : too_large(location);
    }
    return fw_is_at_name_before(parser, "(") ? parse_function(parser, depth + 1, size) : parse_named_size(parser, size);
}

/* Operators of one level, which associate to the left. */
static fw_status parse_level(fw_parser *parser, unsigned level, int depth, fw_dim *size) {
    if (level == FUNCTION) return parse_factor(parser, depth, size);
    FW_TRY(parse_level(parser, level + 1, depth, size));
    for (;;) {
        fw_location location = parser->token.location;
        const size_operator *operation = accept_operator(parser, level);
        if (!operation) return FW_OK;
        fw_dim right = 0;
        FW_TRY(parse_level(parser, level + 1, depth, &right));
        FW_TRY(combine(parser, operation, location, size, right));
    }
}

fw_status fw_parse_size(fw_parser *parser, fw_dim *size) { return parse_level(parser, COMPARISON, 0, size); }

fw_status fw_parse_sizes(fw_parser *parser, fw_dims *sizes) {
    FW_VEC(fw_dim) list = {0};
    FW_TRY(fw_expect(parser, "["));
    while (!fw_accept(parser, "]")) {
        fw_dim size = 0;
        FW_TRY(fw_parse_size(parser, &size));
        FW_PUSH(parser->scratch, list, size);
        FW_TRY(fw_end_item(parser, "]"));
    }
    *sizes = (fw_dims){list.items, list.count};
    return FW_OK;
}
