#include "tests/support/values.h"

#include "ir/evaluate/array.h"
#include "tests/support/test.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

/* Shares begin at multiples of SHARE_UNIT, so no two of them meet in one byte. */
enum { MOST_THREADS = 16, SHARE_UNIT = 1 << 20 };

/* One thread's elements. */
typedef struct {
    const test_tensor *values;
    fw_dtype type;
    unsigned char *data;
    double tolerance;
    int64_t next, end;
} share;

static double listed_value(const test_tensor *tensor, int64_t offset) {
    if (tensor->formula) return tensor->formula(offset);
    return tensor->values[tensor->count == 1 ? 0 : (size_t)offset % tensor->count];
}

static uint64_t bits_of(double value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* How many elements from `next` on are to have the same value. Those of less than a byte come singly. */
static int64_t run_length(const share *part, double value) {
    if (fw_dtype_bits(part->type) < CHAR_BIT) return 1;
    if (!part->values->formula && part->values->count == 1) return part->end - part->next;
    int64_t end = part->next + 1;
    while (end < part->end && bits_of(listed_value(part->values, end)) == bits_of(value)) end++;
    return end - part->next;
}

/* Not saturated, so that a test can name the infinities of f8e5m2. */
static fw_scalar in_type(double value, fw_dtype type) {
    if (isinf(value) && type == FW_F8E5M2) return (fw_scalar){.real = value};
    return fw_convert((fw_scalar){.real = value}, FW_F64, type);
}

static void *fill_share(void *argument) {
    share *part = argument;
    int64_t size = fw_dtype_bits(part->type) / CHAR_BIT;
    while (part->next < part->end) {
        double value = listed_value(part->values, part->next);
        int64_t length = run_length(part, value);
        fw_store_element(part->type, part->data, part->next, in_type(value, part->type));
        unsigned char *first = part->data + part->next * size;
        for (int64_t done = size, all = length * size; done < all; done *= 2)
            memcpy(first + done, first, (size_t)(done < all - done ? done : all - done));
        part->next += length;
    }
    return NULL;
}

static double found_value(const share *part) {
    return fw_convert(fw_load_element(part->type, part->data, part->next), part->type, FW_F64).real;
}

static double wanted_value(const share *part) {
    double listed = listed_value(part->values, part->next);
    return fw_is_float(part->type) && part->tolerance == 0 ? in_type(listed, part->type).real : listed;
}

static bool is_right(const share *part) {
    double found = found_value(part), wanted = wanted_value(part);
    bool is_close = isfinite(wanted) && fabs(found - wanted) <= part->tolerance * fabs(wanted);
    return found == wanted || is_close || (isnan(found) && isnan(wanted));
}

/* Leaves `next` at the first wrong element. Where a run holds the same bits throughout, its first stands for all. */
static void *compare_share(void *argument) {
    share *part = argument;
    int64_t size = fw_dtype_bits(part->type) / CHAR_BIT;
    while (part->next < part->end) {
        int64_t length = run_length(part, listed_value(part->values, part->next)), end = part->next + length;
        const unsigned char *first = part->data + part->next * size;
        bool is_uniform = !memcmp(first, first + size, (size_t)((length - 1) * size));
        for (; part->next < end; part->next += is_uniform ? length : 1)
            if (!is_right(part)) return NULL;
    }
    return NULL;
}

/* Gives the first share that was left unfinished, or else the last. */
static share divide_work(void *(*work)(void *), share whole) {
    if (whole.end <= SHARE_UNIT) {
        work(&whole);
        return whole;
    }
    share parts[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    int64_t length = (whole.end / MOST_THREADS / SHARE_UNIT + 1) * SHARE_UNIT;
    int count = 0;
    for (int64_t start = 0; start < whole.end; start += length, count++) {
        parts[count] = whole;
        parts[count].next = start;
        if (start + length < whole.end) parts[count].end = start + length;
        ck_assert_int_eq(pthread_create(&threads[count], NULL, work, &parts[count]), 0);
    }
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    int first = 0;
    while (first < count - 1 && parts[first].next == parts[first].end) first++;
    return parts[first];
}

void test_fill(const test_tensor *values, fw_dtype type, void *data, int64_t count) {
    divide_work(fill_share, (share){values, type, data, .end = count});
}

fw_status test_compare(const fw_host_tensor *output, const test_tensor *expected, double tolerance) {
    int64_t count = fw_array_shape(output->type, (int)output->rank, output->dims).count;
    if (!expected->formula && count % (int64_t)expected->count)
        return FW_FAIL(FW_MISMATCH, "%s has %" PRId64 " elements, not %zu", output->name, count, expected->count);
    share part = divide_work(compare_share, (share){expected, output->type, (void *)output->data, tolerance, 0, count});
    if (part.next == part.end) return FW_OK;
    return FW_FAIL(FW_MISMATCH, "element %" PRId64 " of %s is %.17g, not %.17g", part.next, output->name,
                   found_value(&part), wanted_value(&part));
}
