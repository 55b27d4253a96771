/* im2col loads, against the loop that defines a convolution's matrix. */
#include "base/text.h"
#include "base/vec.h"
#include "tests/emulator/launch.h"

/* A copy takes CHANNELS from FIRST_CHANNEL on, so its last quarter lies past the tensor's. */
enum { IMAGES = 2, TENSOR_CHANNELS = 32, FIRST_CHANNEL = 8, CHANNELS = 32, PIXELS = 40, ROW_BYTES = 4 * CHANNELS };

typedef struct {
    int size, filter, stride, dilation, pad_low, pad_high;
} axis;

/* W first. */
typedef struct {
    int axis_count;
    axis axes[3];
} convolution;

static const convolution convolutions[] = {
    {1, {{31, 3, 1, 1, 1, 1}}},
    {1, {{300, 2, 8, 260, 200, 0}}},
    {2, {{5, 3, 1, 1, 1, 1}, {4, 3, 1, 1, 1, 1}}},
    {2, {{9, 3, 2, 1, 1, 0}, {11, 2, 3, 2, 0, 3}}},
    {2, {{7, 1, 2, 1, -1, -1}, {6, 1, 1, 1, 2, 2}}},
    {3, {{5, 2, 2, 1, 0, 1}, {4, 3, 1, 1, 1, 1}, {6, 2, 2, 3, 2, 0}}},
};

static int output_size(const axis *a) {
    return (a->size + a->pad_low + a->pad_high - (a->filter - 1) * a->dilation - 1) / a->stride + 1;
}

/* Word i of the tensor holds i + 1. This is the one that the output pixel and the tap meet, or zero. */
static int32_t matrix_element(const convolution *c, int pixel, int tap, int channel) {
    int position = channel, pitch = TENSOR_CHANNELS;
    bool is_inside = channel < TENSOR_CHANNELS;
    for (const axis *a = c->axes; a != c->axes + c->axis_count; a++) {
        int index = pixel % output_size(a) * a->stride + tap % a->filter * a->dilation - a->pad_low;
        is_inside &= index >= 0 && index < a->size;
        position += index * pitch;
        pitch *= a->size;
        pixel /= output_size(a);
        tap /= a->filter;
    }
    return is_inside && pixel < IMAGES ? position + pixel * pitch + 1 : 0;
}

static test_launch with_images(const convolution *c) {
    ck_assert(c->axis_count >= 1 && c->axis_count <= 3);
    test_map map = {CU_TENSOR_MAP_DATA_TYPE_INT32,         .sizes = {TENSOR_CHANNELS}, .box = {CHANNELS, PIXELS},
                    .swizzle = CU_TENSOR_MAP_SWIZZLE_128B, .is_im2col = true,          .steps = {1, 1, 1, 1, 1}};
    size_t words = TENSOR_CHANNELS;
    for (int i = 0; i < c->axis_count; i++) {
        const axis *a = &c->axes[i];
        map.pitches[i] = words * sizeof(int32_t);
        words *= map.sizes[i + 1] = (cuuint64_t)a->size;
        map.lower_corner[i] = -a->pad_low;
        map.upper_corner[i] = a->pad_high - (a->filter - 1) * a->dilation;
        map.steps[i + 1] = (cuuint32_t)a->stride;
    }
    map.pitches[c->axis_count] = words * sizeof(int32_t);
    words *= map.sizes[c->axis_count + 1] = IMAGES;
    int32_t *input = FW_NEW(test_arena(), int32_t, words);
    for (size_t i = 0; i < words; i++) input[i] = (int32_t)i + 1;
    return (test_launch){.threads = 1,
                         .input = input,
                         .input_size = words * sizeof *input,
                         .output_size = (size_t)PIXELS * ROW_BYTES,
                         .maps = {map}};
}

/* The operands from the map to the offsets. */
static const char *source_operands(const convolution *c, int pixel, int tap) {
    fw_text base = {.arena = test_arena()}, offsets = {.arena = test_arena()};
    for (const axis *a = c->axes; a != c->axes + c->axis_count; a++) {
        fw_text_printf(&base, "%d, ", pixel % output_size(a) * a->stride - a->pad_low);
        fw_text_printf(&offsets, "%s%d", a == c->axes ? "" : ", ", tap % a->filter * a->dilation);
        pixel /= output_size(a);
        tap /= a->filter;
    }
    return fw_format(test_arena(), "[%%map0, {%d, %s%d}], [%%s+16384], {%s}", FIRST_CHANNEL, base.data, pixel,
                     offsets.data);
}

static const char *load(const convolution *c, int pixel, int tap) {
    return fw_format(test_arena(),
                     "cp.async.bulk.tensor.%dd.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%%s], %s;",
                     c->axis_count + 2, source_operands(c, pixel, tap));
}

/* Each block stores the PIXELS rows that `loads` gave it. */
static const char *kernel_around(const char *loads) {
    return fw_format(
        test_arena(),
        "mov.b32 %%r0, %d; mbarrier.init.shared.b64 [%%s+16384], 1;"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%%s+16384], %%r0;"
        "barrier.cluster.arrive; barrier.cluster.wait; %s"
        "again: mbarrier.try_wait.parity.shared.b64 %%p0, [%%s+16384], 0; @!%%p0 bra again;"
        "mad.wide.u32 %%d0, %%b, %%r0, %%out; cp.async.bulk.global.shared::cta.bulk_group [%%d0], [%%s], %%r0;"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; barrier.cluster.arrive; barrier.cluster.wait;",
        PIXELS * ROW_BYTES, loads);
}

static void expect_rows(const int32_t *rows, const convolution *c, int first_pixel, int tap) {
    for (int i = 0; i < PIXELS * CHANNELS; i++) {
        int row = i / CHANNELS, column = i % CHANNELS;
        int32_t found = rows[row * CHANNELS + (column ^ row % 8 * 4)];
        int32_t expected = matrix_element(c, first_pixel + row, tap, FIRST_CHANNEL + column);
        if (found != expected)
            ck_abort_msg("pixel %d, tap %d, column %d is %d, not %d", first_pixel + row, tap, column, found, expected);
    }
}

/* Copies start within rows and cross images. The last ones run off the batch or start beyond it. */
START_TEST(a_load_gives_rows_of_the_convolutions_matrix) {
    const convolution *c = &convolutions[_i];
    test_launch launch = with_images(c);
    int pixels = IMAGES, taps = 1;
    for (int i = 0; i < c->axis_count; i++) {
        pixels *= output_size(&c->axes[i]);
        taps *= c->axes[i].filter;
    }
    for (int pixel = 0; pixel < pixels + PIXELS; pixel += 23) {
        for (int tap = 0; tap < taps; tap++) {
            const void *output = NULL;
            launch.body = kernel_around(load(c, pixel, tap));
            ASSERT_OK(test_emulate(&launch, &output));
            expect_rows(output, c, pixel, tap);
        }
    }
}
END_TEST

START_TEST(two_blocks_each_load_a_part_for_both) {
    enum { FIRST_PIXEL = 3, TAP = 4, PART = 24 };
    const convolution *c = &convolutions[3];
    test_launch launch = with_images(c);
    launch.blocks = launch.cluster = 2;
    launch.output_size *= 2;
    launch.maps[1] = launch.maps[0];
    launch.maps[0].box[1] = PART;
    launch.maps[1].box[1] = PIXELS - PART;
    const char *copy =
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster";
    launch.body = kernel_around(
        fw_format(test_arena(),
                  "cp.async.bulk.prefetch.tensor.4d.L2.global.im2col [%%map0, {0, -1, 0, 0}], {0, 0};"
                  "setp.eq.u32 %%p1, %%b, 0; @%%p1 %s [%%s], %s, 3; @!%%p1 %s.L2::cache_hint [%%s+%d], %s, 3, 0;",
                  copy, source_operands(c, FIRST_PIXEL, TAP), copy, PART * ROW_BYTES,
                  test_replace(source_operands(c, FIRST_PIXEL + PART, TAP), "%map0", "%map1")));
    const int32_t *output = test_output(launch);
    expect_rows(output, c, FIRST_PIXEL, TAP);
    expect_rows(output + (size_t)PIXELS * CHANNELS, c, FIRST_PIXEL, TAP);
}
END_TEST

/* Changes to the first copy of a convolution. */
static const struct {
    int convolution;
    const char *old, *replacement, *report;
} bad_copies[] = {
    {3, "{8, -1,", "{8, -3,", "coordinate 1 is -3, and the bounding box has -1 to 6 in steps of 2"},
    {3, "{8, -1,", "{8, 7,", "coordinate 1 is 7"},
    {3, "{8, -1, 0,", "{8, -1, 1,", "coordinate 2 is 1, and the bounding box has 0 to 11 in steps of 3"},
    {3, "{8,", "{9,", "misaligned innermost coordinate"},
    {3, "{0, 0};", "{0, 256};", "offset 256 does not fit 8 bits"},
    {3, "{0, 0};", "{-1, 0};", "offset 65535 does not fit 8 bits"},
    {5, "{0, 0, 0};", "{0, 0, 32};", "offset 32 does not fit 5 bits"},
    {3, "{0, 0};", "{0};", "wrong number of im2col offsets"},
    {3, "{0, 0};", "{0, 0}, 3;", "wrong number of operands"},
    {3, "%map0", "%map1", "the tensor map is for tiled mode"},
    {0, "global.im2col.mbarrier::complete_tx::bytes [%s], [%map0, {8, -1, 0}], [%s+16384], {0}",
     "global.mbarrier::complete_tx::bytes [%s], [%map0, {8, -1, 0}], [%s+16384]", "the tensor map is for im2col mode"},
};

START_TEST(reports_a_bad_copy) {
    const convolution *c = &convolutions[bad_copies[_i].convolution];
    test_launch launch = with_images(c);
    launch.maps[1] = (test_map){.sizes = {16, 1, 1, 1}, .pitches = {16, 16, 16}, .box = {16, 1, 1, 1}};
    launch.body = kernel_around(test_replace(load(c, 0, 0), bad_copies[_i].old, bad_copies[_i].replacement));
    test_expect_report(launch, bad_copies[_i].report);
}
END_TEST

#define ASSERT_REFUSED(number, change, report)                                                                         \
    do {                                                                                                               \
        test_launch launch = with_images(&convolutions[number]);                                                       \
        launch.body = "";                                                                                              \
        launch.maps[0].change;                                                                                         \
        test_expect_report(launch, (report));                                                                          \
    } while (0)

START_TEST(refuses_a_bad_map) {
    ASSERT_REFUSED(0, pitches[1] = 0, "rank 3 to 5, not 2");
    ASSERT_REFUSED(0, lower_corner[0] = -32769, "within -32768 to 32767");
    ASSERT_REFUSED(2, upper_corner[1] = 128, "dimension 2 has the corners -1 and 128, not both within -128 to 127");
    ASSERT_REFUSED(5, lower_corner[2] = -17, "within -16 to 15");
    ASSERT_REFUSED(2, upper_corner[0] = -6, "the bounding box is empty along dimension 1");
    ASSERT_REFUSED(2, box[0] = 260, "260 channels");
    ASSERT_REFUSED(2, box[0] = 64, "wider than the swizzle's 128");
    ASSERT_REFUSED(2, box[0] = 3, "not a multiple of 16");
    ASSERT_REFUSED(2, box[1] = 1025, "1025 pixels");
    ASSERT_REFUSED(2, steps[1] = 9, "element stride of 9");
    ASSERT_REFUSED(2, steps[3] = 2, "across images");
}
END_TEST

TEST_SUITE(emulator_im2col, tests) {
    tcase_add_loop_test(tests, a_load_gives_rows_of_the_convolutions_matrix, 0, FW_COUNT(convolutions));
    tcase_add_test(tests, two_blocks_each_load_a_part_for_both);
    tcase_add_loop_test(tests, reports_a_bad_copy, 0, FW_COUNT(bad_copies));
    tcase_add_test(tests, refuses_a_bad_map);
}
