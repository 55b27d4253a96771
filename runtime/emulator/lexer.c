#include "base/real.h"
#include "runtime/emulator/number.h"
#include "runtime/emulator/parser.h"

#include <stdlib.h>

enum { LARGEST_SIZE = 1 << 28 };

void emu_syntax_error(emu_parser *parser, const emu_token *token, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *cause = fw_format_v(parser->scratch, format, arguments);
    va_end(arguments);
    parser->error = FW_FAIL(FW_INVALID, "PTX line %u: %s", token->line, cause);
    longjmp(parser->escape, 1);
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }

static const char *skip_blanks(const char *text, uint32_t *line) {
    for (const char *comment_end = text;; text++) {
        if (*text == '\n') ++*line;
        if (text < comment_end || *text == ' ' || *text == '\t' || *text == '\n' || *text == '\r') continue;
        if (text[0] != '/' || (text[1] != '/' && text[1] != '*')) return text;
        const char *closer = text[1] == '*' ? "*/" : "\n", *close = strstr(text + 2, closer);
        comment_end = close ? close + strlen(closer) : text + strlen(text);
    }
}

/* A mnemonic is one word with its dots, but a directive ends at the next dot. */
static const char *skip_word(const char *text) {
    bool is_directive = *text++ == '.';
    for (;;) {
        if (text[0] == ':' && text[1] == ':')
            text += 2;
        else if (is_letter(*text) || is_digit(*text) || (*text == '.' && !is_directive))
            text++;
        else
            return text;
    }
}

static const char *skip_number(const char *text) {
    const char *end = skip_word(text);
    bool has_exponent = !is_letter(text[1]) || text[1] == 'e' || text[1] == 'E';
    return has_exponent && (end[-1] | ' ') == 'e' && (*end == '-' || *end == '+') ? skip_word(end) : end;
}

static emu_token scan(const char *text, uint32_t line) {
    emu_token token = {EMU_TOKEN_MARK, line, 1, text};
    if (!*text) return (emu_token){EMU_TOKEN_END, line, 0, text};
    if (is_digit(*text)) {
        token = (emu_token){EMU_TOKEN_NUMBER, line, (uint32_t)(skip_number(text) - text), text};
    } else if (is_letter(*text) || *text == '%' || *text == '.') {
        token = (emu_token){EMU_TOKEN_WORD, line, (uint32_t)(skip_word(text) - text), text};
    } else if (*text == '"') {
        size_t inside = strcspn(text + 1, "\"\n");
        token = (emu_token){EMU_TOKEN_STRING, line, (uint32_t)inside + 1 + (text[inside + 1] == '"'), text};
    }
    return token;
}

void emu_tokenize(emu_parser *parser, const char *text) {
    FW_VEC(emu_token) tokens = {0};
    uint32_t line = 1;
    do {
        text = skip_blanks(text, &line);
        FW_PUSH(parser->scratch, tokens, scan(text, line));
        text += FW_LAST(tokens).length;
    } while (FW_LAST(tokens).kind != EMU_TOKEN_END);
    parser->token = tokens.items;
}

bool emu_token_is(const emu_token *token, const char *text) {
    return token->text[0] == text[0] && strncmp(token->text, text, token->length) == 0 && !text[token->length];
}

bool emu_accept(emu_parser *parser, const char *text) {
    bool found = emu_token_is(parser->token, text);
    parser->token += found;
    return found;
}

static _Noreturn void expected(emu_parser *parser, const char *what) {
    const emu_token *token = parser->token;
    if (token->kind == EMU_TOKEN_END) emu_syntax_error(parser, token, "expected %s before the end", what);
    emu_syntax_error(parser, token, "expected %s, not '%.*s'", what, (int)token->length, token->text);
}

void emu_expect(emu_parser *parser, const char *text) {
    if (!emu_accept(parser, text)) expected(parser, fw_format(parser->scratch, "'%s'", text));
}

const emu_token *emu_expect_word(emu_parser *parser) {
    if (parser->token->kind != EMU_TOKEN_WORD) expected(parser, "a name");
    return parser->token++;
}

/* Such as 1.5 or 2e-3. */
static bool is_decimal_real(const emu_token *token) {
    const char *text = token->text, *digits = "0123456789";
    const char *whole_end = text + strspn(text, digits), *end = whole_end;
    if (*end == '.') end += 1 + strspn(end + 1, digits);
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '-' || end[1] == '+');
        if (is_digit(*exponent)) end = exponent + strspn(exponent, digits);
    }
    return end != whole_end && end == text + token->length;
}

uint64_t emu_parse_literal(emu_parser *parser, emu_type type) {
    bool negated = emu_accept(parser, "-");
    const emu_token *token = parser->token;
    if (token->kind != EMU_TOKEN_NUMBER) expected(parser, "a number");
    const char *text = token->text;
    int prefix = text[0] == '0' && token->length > 2 ? text[1] | ' ' : 0;
    emu_type written = prefix == 'f' ? EMU_F32 : EMU_NO_TYPE;
    if (prefix == 'd') written = EMU_F64;
    char *end = NULL;
    int radix = prefix == 'b' ? 2 : 16;
    uint64_t bits = written || prefix == 'b' ? strtoull(text + 2, &end, radix) : strtoull(text, &end, 0);
    if (is_decimal_real(token)) {
        bits = emu_f64_bits(fw_real_from_decimal(parser->scratch, text, token->length));
        written = EMU_F64;
    } else if (end + (*end == 'U') != text + token->length) {
        expected(parser, "a number");
    }
    parser->token++;

    if (!written) return negated ? -bits : bits;
    bits ^= (uint64_t)negated << (emu_types[written].bits - 1);
    if (written == EMU_F32 && type == EMU_F64) return emu_f64_bits(emu_f32(bits));
    return written == EMU_F64 && type == EMU_F32 ? emu_f32_bits((float)emu_f64(bits)) : bits;
}

uint32_t emu_parse_size(emu_parser *parser) {
    uint64_t size = emu_parse_literal(parser, EMU_U64);
    if (size > LARGEST_SIZE) emu_syntax_error(parser, parser->token - 1, "the size is too large");
    return (uint32_t)size;
}
