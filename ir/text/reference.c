/* The op reference, written from the op table. */
#include "ir/text/lexer.h"
#include "ir/text/text.h"

static const char introduction[] =
    "# Ops\n"
    "\n"
    "This page is generated from the op table in `include/fusewright/ops.def`. [Graph files](graph-files.md) gives "
    "the\n"
    "syntax, and [Numerics](numerics.md) the rules for types, rounding and edge cases.\n"
    "\n"
    "A name that ends in `?` is optional, and one that ends in `...` repeats. An attribute is shown with its default,\n"
    "or else with its kind: `name=<size>` is required and `name?=<size>` is not. The first of several choices is the\n"
    "default. A negative axis counts from the end.\n";

/* An op is listed under the first of these whose trait it has. */
static const struct {
    fw_trait trait;
    const char *title, *summary;
} sections[] = {
    {FW_COMPOSITE, "Composites", "Each has a decomposition into the other ops."},
    {FW_POINTWISE, "Pointwise ops", "Their operands broadcast, and any of them may be a literal."},
    {FW_VIEW, "Views", "They move values without changing them."},
    {FW_REDUCTION, "Reductions", "They reduce over `axes`, or over all axes. `keep_dims` leaves a unit axis for each."},
    {0, "Other ops", "Sources, products, indexing and structure."},
};

static size_t section_of(fw_op op) {
    size_t section = 0;
    while (sections[section].trait && !fw_op_has(op, sections[section].trait)) section++;
    return section;
}

static void print_names(fw_text *text, const char *const *names) {
    for (size_t i = 0; names[i]; i++) fw_text_printf(text, "%s%s", i ? ", " : "", names[i]);
}

static void print_schema(fw_text *text, const fw_attr_schema *schema) {
    static const char *const kinds[] = {
        [FW_ATTR_INT] = "<size>",  [FW_ATTR_REAL] = "<real>",    [FW_ATTR_FLAG] = "<flag>",
        [FW_ATTR_TEXT] = "<text>", [FW_ATTR_INTS] = "[<sizes>]", [FW_ATTR_DATA] = "<data>",
    };
    fw_text_printf(text, "%s%s=", schema->initial.name, schema->optional ? "?" : "");
    if (schema->choices) {
        for (size_t i = 0; schema->choices[i]; i++)
            fw_text_printf(text, "%s%s", i ? "|" : "", fw_spell_name(text->arena, schema->choices[i]));
    } else if (schema->required || schema->optional) {
        fw_text_add(text, kinds[schema->initial.kind]);
    } else {
        fw_print_attr(text, NULL, schema, &schema->initial);
    }
}

static void print_op(fw_text *text, const fw_op_info *info) {
    fw_text_add(text, "- `");
    print_names(text, info->results);
    fw_text_printf(text, " = %s(", info->name);
    print_names(text, info->operands);
    bool is_first = !info->operands[0];
    for (const fw_attr_schema *schema = info->attrs; schema->initial.name; schema++) {
        if (schema->initial.kind == FW_ATTR_REGION) continue;
        if (!is_first) fw_text_add(text, ", ");
        print_schema(text, schema);
        is_first = false;
    }
    fw_text_add(text, ")");
    for (const fw_attr_schema *schema = info->attrs; schema->initial.name; schema++) {
        if (schema->initial.kind != FW_ATTR_REGION) continue;
        fw_text_printf(text, " %s%s(", schema->initial.name, schema->optional ? "?" : "");
        print_names(text, schema->choices ? schema->choices : info->operands);
        fw_text_add(text, ") { ... }");
    }
    fw_text_printf(text, "`\\\n  %s\n", info->documentation);
}

static fw_status hand_over_reference(fw_arena *scratch, char **out) {
    fw_text text = {.arena = scratch};
    fw_text_add(&text, introduction);
    for (size_t section = 0; section < FW_COUNT(sections); section++) {
        fw_text ops = {.arena = scratch};
        for (int op = FW_NO_OP + 1; op < FW_OP_COUNT; op++)
            if (section_of((fw_op)op) == section) print_op(&ops, fw_op_info_of((fw_op)op));
        if (ops.size)
            fw_text_printf(&text, "\n## %s\n\n%s\n\n%s", sections[section].title, sections[section].summary, ops.data);
    }
    *out = fw_hand_over(text.data, text.size);
    return FW_OK;
}

fw_status fw_op_reference(char **text) {
    if (!text) return FW_FAIL(FW_INVALID, "fw_op_reference: the argument is NULL");
    *text = NULL;
    FW_RETURN_GUARDED(scratch, hand_over_reference(scratch, text));
}
