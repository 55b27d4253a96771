#include "base/json_scan.h"

#include "base/real.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

enum { HIGH_SURROGATES = 0xD800, LOW_SURROGATES = 0xDC00, SURROGATE_COUNT = 0x400, FIRST_PAIRED = 0x10000 };

fw_status fw_json_expected(const fw_cursor *text, const char *wanted) {
    return FW_FAIL(FW_INVALID, "expected %s%s", wanted, fw_cursor_left(text) ? "" : ", but the text ends");
}

/* What `\uXXXX` stands for; 0 if that is not next. */
static uint32_t scan_code_unit(fw_cursor *text) {
    char digits[5] = {0};
    if (!fw_cursor_accept(text, "\\u")) return 0;
    for (int i = 0; i < 4; i++, fw_cursor_advance(text, 1)) {
        if (!fw_cursor_is_at(text, DIGITS "abcdefABCDEF")) return 0;
        digits[i] = *text->at;
    }
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* 0 if the escape stands for no character. */
static uint32_t scan_escape(fw_cursor *text) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; letters[i]; i++)
        if (fw_cursor_accept(text, (char[]){'\\', letters[i], 0})) return (uint32_t)meanings[i];
    uint32_t first = scan_code_unit(text), high = first - HIGH_SURROGATES;
    if (high >= 2 * SURROGATE_COUNT) return first;
    uint32_t low = scan_code_unit(text) - LOW_SURROGATES;
    return high < SURROGATE_COUNT && low < SURROGATE_COUNT ? FIRST_PAIRED + high * SURROGATE_COUNT + low : 0;
}

static void write_utf8(fw_text *out, uint32_t code) {
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    size_t extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < FIRST_PAIRED ? 2 : 3;
    unsigned char bytes[4];
    for (size_t i = extra; i; i--, code >>= 6) bytes[i] = (unsigned char)(0x80 | (code & 0x3F));
    bytes[0] = (unsigned char)(leads[extra] | code);
    fw_text_write(out, bytes, extra + 1);
}

fw_status fw_scan_json_string(fw_cursor *text, fw_text *out) {
    if (!fw_cursor_accept(text, "\"")) return fw_json_expected(text, "a string");
    out->size = 0;
    for (;;) {
        const char *stop = text->at;
        while (stop < text->end && (unsigned char)*stop >= ' ' && *stop != '"' && *stop != '\\') stop++;
        fw_text_write(out, text->at, (size_t)(stop - text->at));
        fw_cursor_advance(text, (size_t)(stop - text->at));
        if (fw_cursor_accept(text, "\"")) return FW_OK;
        if (!fw_cursor_is_at(text, "\\")) return fw_json_expected(text, "a closing quote or a printable character");
        fw_cursor after = *text;
        uint32_t code = scan_escape(&after);
        if (!code) return FW_FAIL(FW_INVALID, "the escape is unknown, half of a pair, or a zero");
        write_utf8(out, code);
        *text = after;
    }
}

static bool accept_any(fw_cursor *text, const char *set) {
    bool is_there = fw_cursor_is_at(text, set);
    fw_cursor_advance(text, is_there);
    return is_there;
}

static bool to_integer(const char *digit, const char *end, bool is_negative, int64_t *value) {
    for (*value = 0; digit < end; digit++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, is_negative ? '0' - *digit : *digit - '0', value))
            return false;
    return true;
}

fw_status fw_scan_json_number(fw_arena *scratch, fw_cursor *text, fw_json_number *out) {
    fw_cursor start = *text;
    bool is_negative = accept_any(text, "-");
    const char *digits = text->at;
    if (!accept_any(text, "0") && !fw_cursor_skip(text, DIGITS))
        return fw_json_expected(text, is_negative ? "a digit" : "a value");
    *out = (fw_json_number){.is_integer = !fw_cursor_is_at(text, ".eE")};
    if (accept_any(text, ".") && !fw_cursor_skip(text, DIGITS)) return fw_json_expected(text, "a digit");
    if (accept_any(text, "eE")) {
        accept_any(text, "+-");
        if (!fw_cursor_skip(text, DIGITS)) return fw_json_expected(text, "a digit");
    }
    if (!out->is_integer)
        out->real = (is_negative ? -1 : 1) * fw_real_from_decimal(scratch, digits, (size_t)(text->at - digits));
    if (out->is_integer ? to_integer(digits, text->at, is_negative, &out->integer) : isfinite(out->real)) return FW_OK;
    *text = start;
    return FW_FAIL(FW_INVALID, "the number does not fit in 64 bits");
}
