/* Names with types: a graph's inputs, a node's results and a region's parameters. */
#include "ir/text/parser.h"

#include <string.h>

static fw_status parse_dims(fw_parser *parser, fw_type *type) {
    fw_location location = parser->token.location;
    fw_dims dims = FW_NO_DIMS;
    FW_TRY(fw_parse_sizes(parser, &dims));
    if (dims.count > FW_MAX_RANK)
        return FW_PARSE_ERROR(location, "the rank is %zu, and the limit is %d", dims.count, FW_MAX_RANK);
    type->rank = (int)dims.count;
    if (dims.count) memcpy(type->dims, dims.items, dims.count * sizeof *dims.items);
    return FW_OK;
}

/* Consumes the word that starts a property. */
static fw_status begin_property(fw_parser *parser, bool *is_written) {
    if (*is_written)
        return FW_PARSE_ERROR(parser->token.location, "%s is written twice",
                              fw_token_label(parser->scratch, parser->token));
    *is_written = true;
    fw_consume(parser);
    return FW_OK;
}

static fw_status parse_property(fw_parser *parser, fw_declaration *declaration) {
    if (fw_is_at(parser, "strides")) {
        FW_TRY(begin_property(parser, &declaration->has_strides));
        return fw_parse_sizes(parser, &declaration->strides);
    }
    if (fw_is_at(parser, "align")) {
        FW_TRY(begin_property(parser, &declaration->has_alignment));
        if (fw_is_at(parser, "-")) return fw_unexpected(parser, "a number of bytes");
        return fw_parse_integer(parser, &declaration->alignment);
    }
    if (fw_is_at(parser, "uid")) {
        FW_TRY(begin_property(parser, &declaration->has_uid));
        return fw_parse_integer(parser, &declaration->uid);
    }
    if (fw_is_at(parser, "over")) {
        FW_TRY(begin_property(parser, &declaration->is_in_place));
        return fw_parse_name(parser, "an input's name", &declaration->over);
    }
    if (fw_is_at(parser, "by_value")) return begin_property(parser, &declaration->is_by_value);
    return fw_unexpected(parser, "'strides', 'align', 'uid', 'by_value', 'over' or the end of the type");
}

fw_status fw_parse_declaration(fw_parser *parser, const char *wanted, fw_declaration *declaration) {
    *declaration = (fw_declaration){0};
    FW_TRY(fw_parse_name(parser, wanted, &declaration->name));
    if (!fw_accept(parser, ":")) return FW_OK;
    declaration->type_location = parser->token.location;
    FW_TRY(fw_parse_dtype(parser, &declaration->type.dtype));
    declaration->has_dims = fw_is_at(parser, "[");
    if (declaration->has_dims) FW_TRY(parse_dims(parser, &declaration->type));
    while (parser->token.kind == FW_TOKEN_WORD) FW_TRY(parse_property(parser, declaration));
    return FW_OK;
}

static fw_status reject(const fw_parser *parser, const fw_declaration *declaration, const char *problem) {
    return FW_PARSE_ERROR(declaration->name.location, "'%s' %s", fw_spell_name(parser->scratch, declaration->name.text),
                          problem);
}

/* Gives the tensor the properties that are written, and brings its name into scope. */
static fw_status declare(fw_parser *parser, const fw_declaration *declaration, fw_tensor tensor) {
    fw_graph *graph = parser->scope->graph;
    if (declaration->has_strides) fw_set_strides(graph, tensor, declaration->strides);
    if (declaration->has_alignment) fw_set_alignment(graph, tensor, (size_t)declaration->alignment);
    if (declaration->has_uid) fw_set_uid(graph, tensor, declaration->uid);
    FW_TRY(fw_graph_status(graph));
    return fw_define(parser, &parser->scope->tensors, (fw_definition){declaration->name, .as.tensor = tensor});
}

fw_status fw_parse_input(fw_parser *parser) {
    fw_declaration input;
    FW_TRY(fw_parse_declaration(parser, "an input's name", &input));
    if (!input.type.dtype) return fw_unexpected(parser, "':' and the input's type");
    if (input.is_in_place) return reject(parser, &input, "is an input, and only an output can be written over one");
    if (input.is_by_value && input.type.rank)
        return reject(parser, &input, "is passed by value, so its rank must be 0");
    if (!input.is_by_value && !input.has_dims) return reject(parser, &input, "needs dims; a scalar's are []");

    fw_graph *graph = parser->scope->graph;
    fw_dims dims = {input.type.dims, (size_t)input.type.rank};
    fw_build_at(parser, input.name.location);
    fw_tensor tensor = input.is_by_value ? fw_scalar_input(graph, input.name.text, input.type.dtype)
                                         : fw_input(graph, input.name.text, input.type.dtype, dims);
    return declare(parser, &input, tensor);
}

static fw_status check_type(const fw_parser *parser, const fw_declaration *declaration, fw_tensor tensor) {
    const fw_graph *graph = parser->scope->graph;
    const fw_type *actual = fw_type_of(graph, tensor);
    fw_type written = declaration->has_dims ? declaration->type : *actual;
    written.dtype = declaration->type.dtype;
    if (!written.dtype || fw_types_equal(&written, actual)) return FW_OK;
    return FW_PARSE_ERROR(declaration->type_location, "'%s' is written as %s, but it is %s",
                          fw_spell_name(parser->scratch, declaration->name.text),
                          fw_type_text(parser->scratch, graph->sizes, &written),
                          fw_type_text(parser->scratch, graph->sizes, actual));
}

fw_status fw_declare_result(fw_parser *parser, const fw_declaration *declaration, fw_tensor result) {
    fw_graph *graph = parser->scope->graph;
    if (declaration->is_by_value)
        return reject(parser, declaration, "is a result, and only inputs are passed by value");
    fw_tensor overwritten = FW_NO_TENSOR;
    if (declaration->is_in_place) FW_TRY(fw_resolve_tensor(parser, declaration->over, &overwritten));
    fw_build_at(parser, declaration->name.location);
    fw_set_name(graph, result, declaration->name.text);
    if (declaration->type.dtype) fw_as(graph, result, declaration->type.dtype);
    if (overwritten.id) fw_set_in_place(graph, result, overwritten);
    FW_TRY(fw_graph_status(graph));
    FW_TRY(check_type(parser, declaration, result));
    return declare(parser, declaration, result);
}

fw_status fw_declare_parameter(fw_parser *parser, const fw_declaration *declaration, fw_tensor parameter) {
    if (declaration->has_strides || declaration->has_alignment || declaration->has_uid || declaration->is_by_value ||
        declaration->is_in_place)
        return reject(parser, declaration, "is a region's parameter, which has only an element type and dims");
    FW_TRY(check_type(parser, declaration, parameter));
    fw_set_name(parser->scope->graph, parameter, declaration->name.text);
    return declare(parser, declaration, parameter);
}
