/* Running PTX on the emulator, through the driver's table. */
#ifndef FW_TESTS_EMULATOR_LAUNCH_H
#define FW_TESTS_EMULATOR_LAUNCH_H

#include "runtime/emulator/emulator.h"
#include "tests/support/test.h"

/* Three seeds in a row cover the three ways in which asynchronous work lands. */
enum { TEST_SEEDS = 6, TEST_MAPS = 3, TEST_SHARED_SIZE = 40 * 1024 };

/* A tensor in the input or the output. Its rank is the number of pitches that are not zero, plus one. */
typedef struct {
    CUtensorMapDataType type;
    bool in_output;
    ptrdiff_t offset;
    cuuint64_t sizes[5], pitches[4];
    cuuint32_t box[5];
    CUtensorMapSwizzle swizzle;
    bool is_im2col; /* then the box is the channels and the pixels */
    int lower_corner[3], upper_corner[3];
    cuuint32_t steps[5];
} test_map;

/* The body may use the registers %p0-7, %h0-7, %r0-159 and %d0-15, and finds these set: %in and %out, the buffers;
 * %map0-2, the tensor maps; %t, the thread's index; %b, the block's; %s, the start of shared memory; and %mine, which
 * is %out + 4 * (%b * threads + %t). */
typedef struct {
    const char *body, *declarations;
    int architecture;                  /* 90 by default */
    unsigned threads, blocks, cluster; /* 32, 1 and none by default */
    uint64_t seed;
    const void *input;
    size_t input_size, output_size; /* the output has a word for each thread by default */
    test_map maps[TEST_MAPS];
} test_launch;

/* The output lives as long as the test. */
FW_MUST_USE fw_status test_emulate(const test_launch *launch, const void **output);

/* The output, which must be the same for every seed. */
const void *test_output(test_launch launch);
/* Expects a report with that fragment, for every seed. */
void test_expect_report(test_launch launch, const char *fragment);

/* The text with its first `old`, which must be there, replaced. */
const char *test_replace(const char *text, const char *old, const char *replacement);

/* Makes a context current until the test ends. */
CUcontext test_context(int architecture, uint64_t seed);

#define EMULATOR_CALL(name, ...) FW_DRIVER_CALL(fw_emulator_driver(), name, __VA_ARGS__)

#endif
