/* Small integer arithmetic. Divisors must be positive. */
#ifndef FW_BASE_INTEGER_H
#define FW_BASE_INTEGER_H

#include <stdbool.h>
#include <stdint.h>

static inline int64_t fw_lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t fw_greater(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t fw_divide_down(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t fw_divide_up(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t fw_modulo(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }
static inline int64_t fw_round_up(int64_t a, int64_t b) { return fw_divide_up(a, b) * b; }
static inline bool fw_is_power_of_two(int64_t a) { return a > 0 && (a & (a - 1)) == 0; }

/* The least power of two that is at least `a`, or 2^62 if that is less. */
static inline int64_t fw_power_of_two_above(int64_t a) {
    int64_t power = 1;
    while (power < a && power <= INT64_MAX / 2) power *= 2;
    return power;
}

/* Never negative. The divisor of 0 and 0 is 0. */
static inline int64_t fw_gcd(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}

#endif
