/* Reals as text, exactly and whatever the locale. */
#ifndef FW_BASE_REAL_H
#define FW_BASE_REAL_H

#include "base/text.h"

/* The double nearest to an unsigned decimal such as "12", "0.5" or "1e-5". Too large a one gives infinity. */
double fw_real_from_decimal(fw_arena *scratch, const char *decimal, size_t length);

/* The fewest digits that read back as `value`, with a point or an exponent: "2.0", "1e-5", "-inf", "nan". */
void fw_print_double(fw_text *text, double value);
/* The same, for a reader that then rounds to float. */
void fw_print_float(fw_text *text, float value);

#endif
