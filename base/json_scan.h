/* The strings and numbers of JSON, as RFC 8259 spells them. After an error the cursor is at its place. */
#ifndef FW_BASE_JSON_SCAN_H
#define FW_BASE_JSON_SCAN_H

#include "base/cursor.h"

typedef struct {
    bool is_integer; /* it has no point and no exponent */
    int64_t integer;
    double real;
} fw_json_number;

/* From the opening quote. Replaces the contents of `out`, which need not be UTF-8. */
FW_MUST_USE fw_status fw_scan_json_string(fw_cursor *text, fw_text *out);
FW_MUST_USE fw_status fw_scan_json_number(fw_arena *scratch, fw_cursor *text, fw_json_number *out);
/* "expected `wanted`", and that the text ends if it does. */
FW_MUST_USE __attribute__((returns_nonnull)) fw_status fw_json_expected(const fw_cursor *text, const char *wanted);

#endif
