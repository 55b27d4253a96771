/* Small jobs on numbers. */
#ifndef FW_BASE_NUMBER_H
#define FW_BASE_NUMBER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether the text is just the decimal digits of a number in that range. */
bool fw_read_number(const char *text, uint64_t least, uint64_t most, uint64_t *number);

/* Sorts the values, of which there is at least one. */
double fw_median(double *values, size_t count);

#endif
