#include "ir/text/lexer.h"

#include "base/vec.h"

#include <string.h>

enum { BYTE_ORDER_MARK = 0xFEFF, DELETE = 0x7F };

/* Each letter after a backslash, and the character that the two stand for. */
static const char escape_letters[] = "\"\\nrt";
static const char escaped_characters[] = "\"\\\n\r\t";

typedef struct {
    uint32_t code;
    size_t length; /* 0 at the end, and where the bytes are not UTF-8 */
} character;

static bool is_continuation(char byte) { return ((unsigned char)byte & 0xC0) == 0x80; }

static character decode(const char *cursor, const char *end) {
    static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (cursor == end) return (character){0};
    uint32_t lead = (unsigned char)*cursor;
    if (lead < 0x80) return (character){lead, 1};
    size_t length = (size_t)__builtin_clz(~(lead << 24));
    if (length < 2 || length > 4 || length > (size_t)(end - cursor)) return (character){0};
    uint32_t code = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(cursor[i])) return (character){0};
        code = code << 6 | ((unsigned char)cursor[i] & 0x3F);
    }
    bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code < least_code[length] || code > 0x10FFFF || is_surrogate ? (character){0} : (character){code, length};
}

static bool is_digit(uint32_t code) { return code >= '0' && code <= '9'; }

/* Beyond ASCII everything is a letter, but for the spaces, quotes and dashes that pasting from a document brings. */
static bool is_letter(uint32_t code) {
    if (code < 0x80) return code == '_' || ((code | 0x20) >= 'a' && (code | 0x20) <= 'z');
    bool is_general_punctuation = code >= 0x2000 && code <= 0x206F;
    return code > 0xA0 && !is_general_punctuation && code != 0x2212 && code != 0x3000 && code != BYTE_ORDER_MARK;
}

static int hex_digit(char c) {
    if (is_digit((unsigned char)c)) return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

/* The byte that the escape at `cursor` stands for, which is never 0. The length is 0 if it is no escape. */
static character decode_escape(const char *cursor, const char *end) {
    const char *letter = end - cursor >= 2 && cursor[1] ? strchr(escape_letters, cursor[1]) : NULL;
    if (letter) return (character){(unsigned char)escaped_characters[letter - escape_letters], 2};
    if (end - cursor < 4 || cursor[1] != 'x' || hex_digit(cursor[2]) < 0 || hex_digit(cursor[3]) < 0)
        return (character){0};
    uint32_t code = (uint32_t)(16 * hex_digit(cursor[2]) + hex_digit(cursor[3]));
    return (character){code, code ? 4 : 0};
}

/* 0 past the end. */
static unsigned char peek(const fw_lexer *lexer, size_t distance) {
    return distance < (size_t)(lexer->end - lexer->at) ? (unsigned char)lexer->at[distance] : 0;
}

static bool is_at_any(const fw_lexer *lexer, size_t distance, const char *characters) {
    return peek(lexer, distance) && strchr(characters, peek(lexer, distance));
}

static bool is_at_line_end(const fw_lexer *lexer) { return lexer->at == lexer->end || is_at_any(lexer, 0, "\r\n"); }

static void skip_blanks(fw_lexer *lexer) {
    while (is_at_any(lexer, 0, " \t\r\n#")) {
        bool is_comment = peek(lexer, 0) == '#';
        fw_cursor_advance(lexer, 1);
        while (is_comment && !is_at_line_end(lexer)) fw_cursor_advance(lexer, 1);
    }
}

static void skip_digits(fw_lexer *lexer) {
    while (is_digit(peek(lexer, 0))) fw_cursor_advance(lexer, 1);
}

/* Returns whether there was anything to skip. */
static bool skip_word(fw_lexer *lexer) {
    for (const char *start = lexer->at;;) {
        character next = decode(lexer->at, lexer->end);
        if (!is_letter(next.code) && !is_digit(next.code)) return lexer->at != start;
        fw_cursor_advance(lexer, next.length);
    }
}

static void scan_number(fw_lexer *lexer, fw_token *token) {
    token->kind = FW_TOKEN_INTEGER;
    skip_digits(lexer);
    if (peek(lexer, 0) == '.' && peek(lexer, 1) != '.') {
        token->kind = FW_TOKEN_REAL;
        fw_cursor_advance(lexer, 1);
        skip_digits(lexer);
    }
    size_t exponent_start = is_at_any(lexer, 1, "+-") ? 2 : 1;
    if (is_at_any(lexer, 0, "eE") && is_digit(peek(lexer, exponent_start))) {
        token->kind = FW_TOKEN_REAL;
        fw_cursor_advance(lexer, exponent_start);
        skip_digits(lexer);
    }
    if (skip_word(lexer)) token->problem = "a number is decimal and has no suffix";
}

static void scan_string(fw_lexer *lexer, fw_token *token) {
    token->kind = FW_TOKEN_STRING;
    fw_cursor_advance(lexer, 1);
    while (!token->problem && peek(lexer, 0) != '"') {
        size_t length = peek(lexer, 0) == '\\' ? decode_escape(lexer->at, lexer->end).length : 1;
        if (is_at_line_end(lexer))
            token->problem = "the string is not closed on its line";
        else if (!peek(lexer, 0))
            token->problem = "a string cannot hold a zero byte";
        else if (!length)
            token->problem = "a string's escapes are \\\", \\\\, \\n, \\r, \\t and \\x01 to \\xff";
        else
            fw_cursor_advance(lexer, length);
    }
    if (!token->problem) fw_cursor_advance(lexer, 1);
}

fw_token fw_next_token(fw_lexer *lexer) {
    skip_blanks(lexer);
    fw_token token = {FW_TOKEN_END, lexer->at, .location = lexer->location};
    if (lexer->at == lexer->end) return token;

    character first = decode(lexer->at, lexer->end);
    bool is_pair = (first.code == '.' && peek(lexer, 1) == '.') || (first.code == '>' && peek(lexer, 1) == '=');
    if (is_digit(first.code) || (first.code == '.' && is_digit(peek(lexer, 1)))) {
        scan_number(lexer, &token);
    } else if (first.code == '"') {
        scan_string(lexer, &token);
    } else if (skip_word(lexer)) {
        token.kind = FW_TOKEN_WORD;
    } else if (is_pair || is_at_any(lexer, 0, "()[]{},:=+-*/%")) {
        token.kind = FW_TOKEN_SYMBOL;
        fw_cursor_advance(lexer, is_pair ? 2 : 1);
    } else {
        token.kind = FW_TOKEN_STRAY;
        fw_cursor_advance(lexer, first.length ? first.length : 1);
    }
    if (token.problem) token.kind = FW_TOKEN_MALFORMED;
    token.length = (size_t)(lexer->at - token.start);
    return token;
}

bool fw_token_is(fw_token token, const char *spelling) {
    return (token.kind == FW_TOKEN_WORD || token.kind == FW_TOKEN_SYMBOL) && token.length == strlen(spelling) &&
           !memcmp(token.start, spelling, token.length);
}

const char *fw_token_text(fw_arena *arena, fw_token token) {
    if (token.kind != FW_TOKEN_STRING) return fw_copy_chars(arena, token.start, token.length);
    char *text = FW_NEW(arena, char, token.length);
    const char *end = token.start + token.length - 1;
    size_t length = 0;
    for (const char *cursor = token.start + 1; cursor < end;) {
        character next = *cursor == '\\' ? decode_escape(cursor, end) : (character){(unsigned char)*cursor, 1};
        text[length++] = (char)next.code;
        cursor += next.length;
    }
    return text;
}

const char *fw_token_label(fw_arena *arena, fw_token token) {
    enum { LONGEST_SHOWN = 60 };
    if (token.kind == FW_TOKEN_END) return "the end of the file";
    if (token.kind == FW_TOKEN_STRING) return "a string";
    character first = decode(token.start, token.start + token.length);
    if (!first.length) return fw_format(arena, "the byte 0x%02X, which is not UTF-8", (unsigned char)*token.start);
    if (token.kind == FW_TOKEN_STRAY && (first.code < ' ' || first.code >= DELETE))
        return fw_format(arena, "the character U+%04X", first.code);
    if (token.length <= LONGEST_SHOWN) return fw_format(arena, "'%.*s'", (int)token.length, token.start);
    int shown = LONGEST_SHOWN;
    while (shown && is_continuation(token.start[shown])) shown--;
    return fw_format(arena, "'%.*s...'", shown, token.start);
}

bool fw_is_plain_name(const char *text) {
    static const char *const reserved[] = {"return", "yield", "true", "false", "inf", "nan"};
    for (size_t i = 0; i < FW_COUNT(reserved); i++)
        if (!strcmp(text, reserved[i])) return false;
    fw_lexer lexer = {text, text + strlen(text)};
    return !is_digit(peek(&lexer, 0)) && skip_word(&lexer) && lexer.at == lexer.end;
}

const char *fw_quote(fw_arena *arena, const char *text) {
    fw_text quoted = {.arena = arena};
    fw_text_add(&quoted, "\"");
    for (const char *end = text + strlen(text); text < end;) {
        character next = decode(text, end);
        const char *escaped = strchr(escaped_characters, *text);
        bool is_visible = next.code < DELETE ? next.code >= ' ' : is_letter(next.code);
        if (escaped)
            fw_text_printf(&quoted, "\\%c", escape_letters[escaped - escaped_characters]);
        else if (is_visible)
            fw_text_write(&quoted, text, next.length);
        else
            fw_text_printf(&quoted, "\\x%02x", (unsigned char)*text);
        text += is_visible ? next.length : 1;
    }
    fw_text_add(&quoted, "\"");
    return fw_text_string(&quoted);
}

const char *fw_spell_name(fw_arena *arena, const char *name) {
    return fw_is_plain_name(name) ? name : fw_quote(arena, name);
}
