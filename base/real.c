/* Only the decimal point depends on the locale, so strtod is never shown one and printf's is skipped. */
#include "base/real.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXPONENT_ROOM = 24 };

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* `digits` has EXPONENT_ROOM bytes to spare. */
static double scale_digits(char *digits, size_t count, int64_t exponent) {
    (void)snprintf(digits + count, EXPONENT_ROOM, "e%" PRId64, exponent);
    return strtod(digits, NULL);
}

double fw_real_from_decimal(fw_arena *scratch, const char *decimal, size_t length) {
    const char *end = decimal + length;
    char *digits = FW_NEW(scratch, char, length + EXPONENT_ROOM);
    size_t count = 0;
    int64_t fraction_digits = 0;
    for (bool in_fraction = false; decimal < end && *decimal != 'e' && *decimal != 'E'; decimal++) {
        if (is_digit(*decimal)) {
            digits[count++] = *decimal;
            fraction_digits += in_fraction;
        } else {
            in_fraction = true;
        }
    }
    int64_t exponent = 0;
    bool is_negative = false;
    for (; decimal < end; decimal++) {
        is_negative |= *decimal == '-';
        if (is_digit(*decimal) && exponent < INT64_MAX / 100) exponent = 10 * exponent + (*decimal - '0');
    }
    return scale_digits(digits, count, (is_negative ? -exponent : exponent) - fraction_digits);
}

/* d.ddd times ten to the `exponent` */
typedef struct {
    char digits[DBL_DECIMAL_DIG + EXPONENT_ROOM];
    int count, exponent;
} scientific;

static scientific round_to_digits(double magnitude, int count) {
    char printed[64];
    (void)snprintf(printed, sizeof printed, "%.*e", count - 1, magnitude);
    const char *mark = strrchr(printed, 'e');
    scientific number = {.exponent = (int)strtol(mark + 1, NULL, 10)};
    for (const char *c = printed; c < mark; c++)
        if (is_digit(*c)) number.digits[number.count++] = *c;
    return number;
}

static scientific shortest(double magnitude, bool is_float) {
    for (int count = 1;; count++) {
        scientific number = round_to_digits(magnitude, count);
        double read = scale_digits(number.digits, (size_t)count, number.exponent - (count - 1));
        if ((is_float ? (float)read : read) == magnitude || count == DBL_DECIMAL_DIG) return number;
    }
}

static void print_real(fw_text *text, double value, bool is_float) {
    enum { LEAST_PLAIN_EXPONENT = -4, MOST_PLAIN_EXPONENT = 15 };
    static const char zeros[MOST_PLAIN_EXPONENT + 1] = "000000000000000";
    if (signbit(value) && !isnan(value)) fw_text_add(text, "-");
    if (!isfinite(value)) {
        fw_text_add(text, isnan(value) ? "nan" : "inf");
        return;
    }
    scientific number = shortest(fabs(value), is_float);
    const char *digits = number.digits;
    int count = number.count;
    int whole = number.exponent + 1;
    if (number.exponent < LEAST_PLAIN_EXPONENT || number.exponent > MOST_PLAIN_EXPONENT)
        fw_text_printf(text, "%c%s%.*se%d", digits[0], count > 1 ? "." : "", count - 1, digits + 1, number.exponent);
    else if (whole <= 0)
        fw_text_printf(text, "0.%.*s%.*s", -whole, zeros, count, digits);
    else if (whole < count)
        fw_text_printf(text, "%.*s.%.*s", whole, digits, count - whole, digits + whole);
    else
        fw_text_printf(text, "%.*s%.*s.0", count, digits, whole - count, zeros);
}

void fw_print_double(fw_text *text, double value) { print_real(text, value, false); }
void fw_print_float(fw_text *text, float value) { print_real(text, value, true); }
