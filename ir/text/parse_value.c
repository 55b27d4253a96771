/* Literals, operands and the values of attributes. */
#include "base/real.h"
#include "ir/text/parser.h"

#include <math.h>

typedef struct {
    fw_dtype type; /* f64, i64 or bool */
    fw_scalar value;
    fw_location location;
} literal;

typedef FW_VEC(literal) literal_list;

static fw_status parse_digits(fw_parser *parser, bool is_negative, int64_t *value) {
    fw_token token = parser->token;
    if (token.kind != FW_TOKEN_INTEGER) return fw_unexpected(parser, "an integer");
    *value = 0;
    for (size_t i = 0; i < token.length; i++) {
        int digit = token.start[i] - '0';
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, is_negative ? -digit : digit, value))
            return FW_PARSE_ERROR(token.location, "%s does not fit in 64 bits", fw_token_label(parser->scratch, token));
    }
    fw_consume(parser);
    return FW_OK;
}

fw_status fw_parse_integer(fw_parser *parser, int64_t *value) {
    bool is_negative = fw_accept(parser, "-");
    return parse_digits(parser, is_negative, value);
}

static fw_status parse_magnitude(fw_parser *parser, double *value) {
    fw_token token = parser->token;
    if (token.kind == FW_TOKEN_REAL || token.kind == FW_TOKEN_INTEGER) {
        *value = fw_real_from_decimal(parser->scratch, token.start, token.length);
        if (isinf(*value))
            return FW_PARSE_ERROR(token.location, "%s is too large for f64", fw_token_label(parser->scratch, token));
    } else if (fw_is_at(parser, "inf") || fw_is_at(parser, "nan")) {
        *value = fw_is_at(parser, "inf") ? INFINITY : NAN;
    } else {
        return fw_unexpected(parser, "a number");
    }
    fw_consume(parser);
    return FW_OK;
}

static fw_status parse_real(fw_parser *parser, double *value) {
    bool is_negative = fw_accept(parser, "-");
    FW_TRY(parse_magnitude(parser, value));
    if (is_negative && !isnan(*value)) *value = -*value;
    return FW_OK;
}

static bool is_at_flag(const fw_parser *parser) { return fw_is_at(parser, "true") || fw_is_at(parser, "false"); }

static fw_status parse_flag(fw_parser *parser, bool *value) {
    if (!is_at_flag(parser)) return fw_unexpected(parser, "'true' or 'false'");
    *value = fw_is_at(parser, "true");
    fw_consume(parser);
    return FW_OK;
}

static bool is_at_literal(const fw_parser *parser) {
    return parser->token.kind == FW_TOKEN_INTEGER || parser->token.kind == FW_TOKEN_REAL || fw_is_at(parser, "-") ||
           fw_is_at(parser, "inf") || fw_is_at(parser, "nan") || is_at_flag(parser);
}

static fw_status parse_literal(fw_parser *parser, literal *out) {
    *out = (literal){FW_BOOL, {.integer = fw_is_at(parser, "true")}, parser->token.location};
    if (fw_accept(parser, "true") || fw_accept(parser, "false")) return FW_OK;
    fw_lexer ahead = parser->lexer;
    fw_token magnitude = fw_is_at(parser, "-") ? fw_next_token(&ahead) : parser->token;
    out->type = magnitude.kind == FW_TOKEN_INTEGER ? FW_I64 : FW_F64;
    return out->type == FW_I64 ? fw_parse_integer(parser, &out->value.integer) : parse_real(parser, &out->value.real);
}

fw_status fw_parse_operand(fw_parser *parser, fw_tensor *tensor) {
    fw_graph *graph = parser->scope->graph;
    if (!is_at_literal(parser)) {
        if (fw_is_at_name_before(parser, "("))
            return FW_PARSE_ERROR(parser->token.location, "calls do not nest; give this one's result a name first");
        fw_name name;
        FW_TRY(fw_parse_name(parser, "a tensor or a literal", &name));
        return fw_resolve_tensor(parser, name, tensor);
    }
    literal written;
    FW_TRY(parse_literal(parser, &written));
    if (written.type == FW_F64)
        *tensor = fw_real(graph, written.value.real);
    else if (written.type == FW_I64)
        *tensor = fw_integer(graph, written.value.integer);
    else
        *tensor = fw_boolean(graph, written.value.integer);
    return fw_graph_status(graph);
}

fw_status fw_parse_dtype(fw_parser *parser, fw_dtype *type) {
    if (parser->token.kind != FW_TOKEN_WORD) return fw_unexpected(parser, "an element type");
    fw_suggestion near = {.written = fw_token_text(parser->scratch, parser->token)};
    *type = fw_dtype_from_name(near.written);
    if (*type) {
        fw_consume(parser);
        return FW_OK;
    }
    fw_text all = {.arena = parser->scratch};
    for (fw_dtype known = FW_F64; fw_is_dtype(known); known++) {
        fw_suggestion_consider(&near, fw_dtype_name(known));
        fw_text_printf(&all, "%s%s", all.size ? ", " : "; the types are ", fw_dtype_name(known));
    }
    return FW_PARSE_ERROR(parser->token.location, "unknown element type '%s'%s", near.written,
                          near.best ? fw_suggestion_text(parser->scratch, &near) : fw_text_string(&all));
}

/* One literal, or a list of them. */
static fw_status parse_literals(fw_parser *parser, literal_list *list) {
    bool is_list = fw_accept(parser, "[");
    while (is_list ? !fw_accept(parser, "]") : !list->count) {
        literal element;
        FW_TRY(parse_literal(parser, &element));
        FW_PUSH(parser->scratch, *list, element);
        if (is_list) FW_TRY(fw_end_item(parser, "]"));
    }
    return FW_OK;
}

static fw_dtype common_type(literal_list list) {
    fw_dtype type = list.count ? FW_BOOL : FW_F64;
    FW_EACH (element, list)
        if (type != FW_F64 && element->type != FW_BOOL) type = element->type;
    return type;
}

/* Reals round, but a value that the type holds is kept, infinities too. Integers must fit. */
static fw_status convert_element(literal element, fw_dtype type, fw_scalar *value) {
    *value = fw_convert(element.value, element.type, type);
    if (fw_is_float(type)) {
        bool is_infinite = element.type == FW_F64 && isinf(element.value.real);
        if (is_infinite && fw_float_format_of(type).has_infinity) *value = element.value;
    } else if (element.type == FW_F64 || value->integer != element.value.integer) {
        return FW_PARSE_ERROR(element.location, "the value is not one of %s", fw_dtype_name(type));
    }
    return FW_OK;
}

static fw_status parse_data(fw_parser *parser, fw_attr *attr) {
    fw_dtype type = FW_NO_TYPE;
    if (parser->token.kind == FW_TOKEN_WORD && !is_at_literal(parser)) FW_TRY(fw_parse_dtype(parser, &type));
    literal_list list = {0};
    FW_TRY(parse_literals(parser, &list));
    if (!type) type = common_type(list);
    void *elements = FW_NEW(parser->scratch, char, fw_packed_bytes(type, (int64_t)list.count));
    for (size_t i = 0; i < list.count; i++) {
        fw_scalar value;
        FW_TRY(convert_element(list.items[i], type, &value));
        fw_store_element(type, elements, (int64_t)i, value);
    }
    *attr = fw_data_attr(attr->name, type, elements, list.count);
    return FW_OK;
}

static fw_status parse_text(fw_parser *parser, const char **text) {
    if (parser->token.kind != FW_TOKEN_WORD && parser->token.kind != FW_TOKEN_STRING)
        return fw_unexpected(parser, "a word or a string");
    *text = fw_token_text(parser->scratch, parser->token);
    fw_consume(parser);
    return FW_OK;
}

static fw_status parse_ints(fw_parser *parser, fw_attr *attr) {
    fw_dims list = FW_NO_DIMS;
    FW_TRY(fw_parse_sizes(parser, &list));
    *attr = fw_ints_attr(attr->name, list);
    return FW_OK;
}

fw_status fw_parse_attr(fw_parser *parser, const fw_attr_schema *schema, fw_attr *attr) {
    *attr = (fw_attr){schema->initial.name, schema->initial.kind};
    switch (attr->kind) {
    case FW_ATTR_INT: return fw_parse_size(parser, &attr->as.integer);
    case FW_ATTR_REAL: return parse_real(parser, &attr->as.real);
    case FW_ATTR_FLAG: return parse_flag(parser, &attr->as.flag);
    case FW_ATTR_TEXT: return parse_text(parser, &attr->as.text);
    case FW_ATTR_INTS: return parse_ints(parser, attr);
    case FW_ATTR_DATA: return parse_data(parser, attr);
    default:
        return FW_PARSE_ERROR(parser->token.location, "'%s' is a region: write '%s(...) { ... }' after the call",
                              attr->name, attr->name);
    }
}
