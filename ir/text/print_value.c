/* Literals and the values of attributes. */
#include "base/real.h"
#include "ir/text/lexer.h"
#include "ir/text/text.h"

#include <inttypes.h>

void fw_print_scalar(fw_text *text, fw_dtype type, fw_scalar value) {
    if (type == FW_F64)
        fw_print_double(text, value.real);
    else if (fw_is_float(type))
        fw_print_float(text, (float)value.real);
    else if (type == FW_BOOL)
        fw_text_add(text, value.integer ? "true" : "false");
    else
        fw_text_printf(text, "%" PRId64, value.integer);
}

/* The element type is written unless the literals imply it. */
static void print_data(fw_text *text, const fw_attr *attr) {
    fw_dtype type = attr->data_type;
    bool is_implied = type == FW_F64 || (attr->count && (type == FW_I64 || type == FW_BOOL));
    bool is_list = !is_implied || attr->count != 1;
    if (is_list) fw_text_printf(text, "%s[", is_implied ? "" : fw_dtype_name(type));
    for (size_t i = 0; i < attr->count; i++) {
        if (i) fw_text_add(text, ", ");
        fw_print_scalar(text, type, fw_load_element(type, attr->as.data, (int64_t)i));
    }
    if (is_list) fw_text_add(text, "]");
}

void fw_print_attr(fw_text *text, const fw_sizes *sizes, const fw_attr_schema *schema, const fw_attr *attr) {
    fw_arena *arena = text->arena;
    switch (attr->kind) {
    case FW_ATTR_INT: fw_size_print(text, sizes, attr->as.integer); break;
    case FW_ATTR_REAL: fw_print_double(text, attr->as.real); break;
    case FW_ATTR_FLAG: fw_print_scalar(text, FW_BOOL, (fw_scalar){.integer = attr->as.flag}); break;
    case FW_ATTR_TEXT:
        fw_text_add(text, schema->choices ? fw_spell_name(arena, attr->as.text) : fw_quote(arena, attr->as.text));
        break;
    case FW_ATTR_INTS: fw_text_add(text, fw_size_list_text(arena, sizes, attr->as.integers, attr->count)); break;
    case FW_ATTR_DATA: print_data(text, attr); break;
    default: break;
    }
}
