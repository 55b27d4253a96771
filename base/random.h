/* Seeded random numbers (SplitMix64), the same on every machine. Any state is a good one: start as `{seed}`. */
#ifndef FW_BASE_RANDOM_H
#define FW_BASE_RANDOM_H

#include <stdint.h>

typedef struct {
    uint64_t state;
} fw_random;

static inline uint64_t fw_random_bits(fw_random *random) {
    uint64_t bits = random->state += UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

/* From 0 to before `limit`, which is positive. */
static inline int64_t fw_random_below(fw_random *random, int64_t limit) {
    return (int64_t)(fw_random_bits(random) % (uint64_t)limit);
}

/* From 0 to before 1. */
static inline double fw_random_fraction(fw_random *random) { return (double)(fw_random_bits(random) >> 11) * 0x1p-53; }

#endif
