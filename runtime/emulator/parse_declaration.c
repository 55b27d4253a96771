/* Names, and the declarations of registers, variables and parameters. */
#include "base/integer.h"
#include "runtime/emulator/number.h"
#include "runtime/emulator/parser.h"

enum { MOST_ROWS = 1 << 20, LARGEST_FRAME = 512 * 1024, LARGEST_VARIABLE = 1 << 30 };

emu_symbol *emu_declare(emu_parser *parser, const emu_token *name, emu_symbol symbol) {
    size_t length = name->length;
    const char *key = name->text;
    if (symbol.kind == EMU_SYMBOL_REGISTER_RANGE) key = fw_format(parser->scratch, "%.*s<", (int)length++, key);
    emu_symbol *slot = fw_map_insert(parser->scratch, &parser->scope->symbols, key, length, sizeof symbol);
    if (slot->kind) emu_syntax_error(parser, name, "%.*s is declared twice", (int)name->length, name->text);
    *slot = symbol;
    return slot;
}

emu_symbol *emu_look_up(const emu_scope *scope, const char *name, size_t length) {
    for (; scope; scope = scope->outer) {
        emu_symbol *symbol = fw_map_find(&scope->symbols, name, length);
        if (symbol) return symbol;
    }
    return NULL;
}

uint32_t emu_reserve_rows(emu_parser *parser, uint32_t count) {
    uint32_t first = parser->frame.row_count;
    if (count > MOST_ROWS - first) emu_syntax_error(parser, parser->token, "too many registers");
    parser->frame.row_count += count;
    return first;
}

typedef struct {
    emu_type type;
    uint32_t alignment, size;
    const emu_token *name;
} variable;

static emu_type parse_type(emu_parser *parser) {
    const emu_token *word = emu_expect_word(parser);
    emu_type type = emu_type_named(word->text + 1, word->length - 1);
    if (!type) emu_syntax_error(parser, word, "unknown type %.*s", (int)word->length, word->text);
    return type;
}

static uint32_t parse_alignment(emu_parser *parser) {
    if (!emu_accept(parser, ".align")) return 1;
    uint32_t alignment = emu_parse_size(parser);
    if (!fw_is_power_of_two(alignment)) emu_syntax_error(parser, parser->token, "an alignment must be a power of two");
    return alignment;
}

static variable parse_variable(emu_parser *parser) {
    variable result = {.alignment = parse_alignment(parser)};
    result.type = parse_type(parser);
    if (emu_accept(parser, ".ptr")) { /* promises about what it points at */
        (void)(emu_accept(parser, ".global") || emu_accept(parser, ".const") || emu_accept(parser, ".shared"));
        parse_alignment(parser);
    }
    result.name = emu_expect_word(parser);
    uint64_t size = (emu_types[result.type].bits + 7) / 8;
    result.alignment = (uint32_t)fw_greater(result.alignment, (int64_t)size);
    while (emu_accept(parser, "[")) {
        size *= emu_token_is(parser->token, "]") ? 0 : emu_parse_size(parser);
        if (size > LARGEST_VARIABLE) emu_syntax_error(parser, result.name, "the variable is too large");
        emu_expect(parser, "]");
    }
    result.size = (uint32_t)size;
    return result;
}

static emu_slot place_variable(emu_parser *parser, uint32_t *used, uint64_t window) {
    variable placed = parse_variable(parser);
    emu_slot slot = {(uint32_t)fw_round_up(*used, placed.alignment), placed.size};
    *used = slot.offset + slot.size;
    if (*used > LARGEST_FRAME) emu_syntax_error(parser, placed.name, "a thread's variables take too much room");
    emu_declare(parser, placed.name, (emu_symbol){EMU_SYMBOL_ADDRESS, window + slot.offset, slot.size});
    return slot;
}

emu_slot emu_parse_parameter(emu_parser *parser) {
    emu_expect(parser, ".param");
    if (!parser->function->is_kernel) return place_variable(parser, &parser->frame.local_size, 0);
    return place_variable(parser, &parser->function->parameter_size, EMU_PARAMETER_WINDOW);
}

static void parse_registers(emu_parser *parser) {
    bool is_predicate = parse_type(parser) == EMU_PRED;
    do {
        const emu_token *name = emu_expect_word(parser);
        emu_symbol symbol = {EMU_SYMBOL_REGISTER, .size = 1};
        if (emu_accept(parser, "<")) {
            symbol = (emu_symbol){EMU_SYMBOL_REGISTER_RANGE, .size = emu_parse_size(parser)};
            emu_expect(parser, ">");
        }
        symbol.is_predicate = is_predicate;
        symbol.value = emu_reserve_rows(parser, symbol.size);
        emu_declare(parser, name, symbol);
    } while (emu_accept(parser, ","));
}

static void parse_initial_values(emu_parser *parser, const variable *global, uint8_t *bytes) {
    uint32_t size = (emu_types[global->type].bits + 7) / 8, offset = 0;
    bool is_list = emu_accept(parser, "{");
    do {
        if (offset == global->size) emu_syntax_error(parser, parser->token, "too many initial values");
        emu_write_bytes(bytes + offset, emu_parse_literal(parser, global->type), size);
        offset += size;
    } while (is_list && emu_accept(parser, ","));
    if (is_list) emu_expect(parser, "}");
}

static void parse_global(emu_parser *parser) {
    variable global = parse_variable(parser);
    emu_allocation *allocation = emu_allocate(parser->module->context, parser->arena, global.size);
    memset(allocation->bytes, 0, global.size);
    emu_mark_written(allocation, 0, global.size, true);
    if (emu_accept(parser, "=")) parse_initial_values(parser, &global, allocation->bytes);
    emu_declare(parser, global.name, (emu_symbol){EMU_SYMBOL_ADDRESS, allocation->address, global.size});
}

static void parse_shared(emu_parser *parser) {
    variable shared = parse_variable(parser);
    emu_declare(
        parser, shared.name,
        (emu_symbol){shared.size ? EMU_SYMBOL_SHARED : EMU_SYMBOL_DYNAMIC_SHARED, 0, shared.size, shared.alignment});
}

bool emu_accept_declaration(emu_parser *parser) {
    bool in_function = parser->scope->outer;
    if (emu_accept(parser, ".shared"))
        parse_shared(parser);
    else if (emu_accept(parser, ".global") || emu_accept(parser, ".const"))
        parse_global(parser);
    else if (in_function && emu_accept(parser, ".reg"))
        parse_registers(parser);
    else if (in_function && (emu_accept(parser, ".local") || emu_accept(parser, ".param")))
        place_variable(parser, &parser->frame.local_size, 0);
    else
        return false;
    emu_expect(parser, ";");
    return true;
}
