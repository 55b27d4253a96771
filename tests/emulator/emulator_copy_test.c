/* cp.async, bulk copies and tensor maps. */
#include "base/vec.h"
#include "tests/emulator/launch.h"

#include <string.h>

enum { ROWS = 16, COLUMNS = 64, UNWRITTEN = -1 };

/* Word i holds i + 1. */
static test_launch counting(const char *body, size_t output_words) {
    int32_t *words = FW_NEW(test_arena(), int32_t, ROWS *COLUMNS);
    for (int i = 0; i < ROWS * COLUMNS; i++) words[i] = i + 1;
    return (test_launch){body, .threads = 1, .input = words, .input_size = sizeof *words * ROWS * COLUMNS,
                         .output_size = output_words * sizeof *words};
}

#define EXPECT(bytes)                                                                                                  \
    "mbarrier.init.shared.b64 [%s+8192], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%s+8192], " bytes ";"
#define WAIT "again: mbarrier.try_wait.parity.shared.b64 %p0, [%s+8192], 0; @!%p0 bra again;"
#define LOAD_BOX(corner)                                                                                               \
    "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%map0, " corner "], "          \
    "[%s+8192];"
#define FINISH "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
#define STORE_RANGE(bytes) "cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], " bytes ";" FINISH
#define TWO_GROUPS                                                                                                     \
    "cp.async.cg.shared.global [%s], [%in], 16, 6; cp.async.commit_group;"                                             \
    "cp.async.ca.shared.global [%s+16], [%in+8], 8; mov.pred %p0, 1; cp.async.ca.shared.global [%s+24], [%in+-8], 8, " \
    "%p0; cp.async.commit_group;"

static test_map word_map(bool in_output, cuuint64_t columns, cuuint64_t rows, cuuint32_t width,
                         CUtensorMapSwizzle swizzle) {
    return (test_map){CU_TENSOR_MAP_DATA_TYPE_INT32, in_output,  0,      {columns, rows},
                      {sizeof(int32_t) * COLUMNS},   {width, 8}, swizzle};
}

START_TEST(cp_async_fills_with_zeros) {
    const int32_t *output = test_output(counting(
        TWO_GROUPS
        "cp.async.wait_group 1; ld.shared.b32 %r0, [%s]; cp.async.wait_all; fence.proxy.async;" STORE_RANGE("32"),
        8));
    ck_assert_mem_eq(output, ((int32_t[]){1, 2, 0, 0, 3, 4, 0, 0}), 32);
}
END_TEST

START_TEST(a_load_swizzles_its_box) {
    int chunks = 1 << _i, width = 4 * chunks;
    test_launch launch = counting(fw_format(test_arena(), "mov.b32 %%r0, %d; %s", 32 * width,
                                            EXPECT("%r0") LOAD_BOX("{4, 2}") WAIT STORE_RANGE("%r0")),
                                  (size_t)8 * (size_t)width);
    launch.maps[0] = word_map(false, COLUMNS, ROWS, (cuuint32_t)width, (CUtensorMapSwizzle)_i);
    const int32_t *output = test_output(launch);
    for (int row = 0; row < 8; row++)
        for (int column = 0; column < width; column++)
            ck_assert_int_eq(output[row * width + (column ^ row * chunks / 8 * 4)],
                             (row + 2) * COLUMNS + column + 4 + 1);
}
END_TEST

START_TEST(a_load_fills_what_is_outside) {
    test_launch launch = counting(EXPECT("512") LOAD_BOX("{-4, -1}") WAIT STORE_RANGE("512"), 128);
    launch.maps[0] = word_map(false, 7, 5, 16, CU_TENSOR_MAP_SWIZZLE_NONE);
    const int32_t *output = test_output(launch);
    for (int i = 0; i < 128; i++) {
        int row = i / 16 - 1, column = i % 16 - 4;
        ck_assert_int_eq(output[i], row >= 0 && row < 5 && column >= 0 && column < 7 ? row * COLUMNS + column + 1 : 0);
    }
}
END_TEST

START_TEST(a_load_can_round_to_tf32) {
    const uint32_t words[4] = {0x3F800FFF, 0x3F801001, 0xBF803800, 0x7F800000};
    test_launch launch = {EXPECT("16") LOAD_BOX("{0, 0}") WAIT STORE_RANGE("16"), .threads = 1, .input = words,
                          .input_size = sizeof words, .output_size = sizeof words};
    launch.maps[0] = (test_map){CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, .sizes = {4, 1}, .pitches = {16}, .box = {4, 1}};
    ck_assert_mem_eq(test_output(launch), ((uint32_t[]){0x3F800000, 0x3F802000, 0xBF804000, 0x7F800000}), sizeof words);
}
END_TEST

/* Two axes step along the same rows, so the box can be clipped at any row. The map spans twice its buffer. */
static test_map ragged_map(bool in_output) {
    const cuuint64_t pitch = sizeof(int32_t) * COLUMNS;
    return (test_map){CU_TENSOR_MAP_DATA_TYPE_INT32, in_output,      0,
                      {COLUMNS, ROWS, ROWS + 1},     {pitch, pitch}, {4, 8, 1}};
}

#define LOAD_RAGGED(corner)                                                                                            \
    "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%map0, " corner "], "          \
    "[%s+8192];"

START_TEST(a_map_may_span_more_than_its_buffer) {
    test_launch launch = counting(EXPECT("128") LOAD_RAGGED("{0, -5, 13}") WAIT STORE_RANGE("128"), 32);
    launch.maps[0] = ragged_map(false);
    const int32_t *output = test_output(launch);
    for (int i = 0; i < 32; i++) ck_assert_int_eq(output[i], i / 4 < 5 ? 0 : (i / 4 + 8) * COLUMNS + i % 4 + 1);
    launch.body = test_replace(launch.body, "-5", "-4");
    test_expect_report(launch, "outside every allocation");
}
END_TEST

/* With the base moved back by all the rows, the corner (ROWS - count, first + count) reaches `count` rows from `first`.
 */
START_TEST(only_a_stores_base_may_lie_outside_its_buffer) {
    test_launch launch =
        counting(EXPECT("128") LOAD_RAGGED("{0, 0, 0}") WAIT
                 "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%map1, {0, 13, 5}], [%s];" FINISH,
                 (size_t)ROWS * COLUMNS);
    launch.maps[0] = ragged_map(false);
    launch.maps[1] = ragged_map(true);
    launch.maps[1].offset = -(ptrdiff_t)launch.output_size;
    const int32_t *output = test_output(launch);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        ck_assert_int_eq(output[i],
                         i / COLUMNS >= 2 && i / COLUMNS < 5 && i % COLUMNS < 4 ? i - 2 * COLUMNS + 1 : UNWRITTEN);
    launch.maps[0].offset = -(ptrdiff_t)launch.input_size;
    test_expect_report(launch, "the tensor map's base is outside every allocation");
}
END_TEST

START_TEST(prefetches_and_cache_hints_change_nothing) {
    test_launch launch = counting(
        "createpolicy.fractional.L2::evict_first.b64 %d0, 1.0; prefetch.tensormap [%map0];"
        "cp.async.bulk.prefetch.tensor.2d.L2.global.tile [%map0, {0, 100}];"
        "cp.async.bulk.prefetch.tensor.2d.L2.global.L2::cache_hint [%map0, {0, 0}], %d0;"
        "cp.async.bulk.prefetch.L2.global [%in], 64;"
        "ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.b32 %r0, [%in+4], %d0;"
        "st.global.L2::cache_hint.b32 [%out+32], %r0, %d0;"
        "cp.async.cg.shared.global.L2::cache_hint [%s+1024], [%in+16], 16, %d0; cp.async.wait_all; "
        "fence.proxy.async;" EXPECT(
            "128") "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes.L2::cache_hint "
                   "[%s], "
                   "[%map0, {0, 0}], [%s+8192], 0x14F0000000000000;" WAIT
                   "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group.L2::cache_hint [%map1, {0, 0}], [%s], "
                   "%d0;"
                   "cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint [%out+16], [%s+1024], 16, %d0;" FINISH,
        9);
    launch.maps[0] = word_map(false, COLUMNS, ROWS, 4, CU_TENSOR_MAP_SWIZZLE_NONE);
    launch.maps[1] = word_map(true, 4, 1, 4, CU_TENSOR_MAP_SWIZZLE_NONE);
    ck_assert_mem_eq(test_output(launch), ((int32_t[]){1, 2, 3, 4, 5, 6, 7, 8, 2}), 36);
}
END_TEST

START_TEST(a_store_may_not_end_within_16_bytes) {
    test_launch launch = counting(EXPECT("512") LOAD_BOX("{0, 0}") WAIT
                                  "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map1, {0, 0}], [%s];" FINISH,
                                  (size_t)ROWS * COLUMNS);
    launch.maps[0] = word_map(false, COLUMNS, ROWS, 16, CU_TENSOR_MAP_SWIZZLE_64B);
    launch.maps[1] = word_map(true, 11, 6, 16, CU_TENSOR_MAP_SWIZZLE_64B);
    test_expect_report(launch, "not a multiple of 16 bytes");
}
END_TEST

START_TEST(a_store_drops_what_is_outside_and_can_add) {
    test_launch launch =
        counting(EXPECT("512") LOAD_BOX("{0, 0}") WAIT
                 "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map1, {4, 1}], [%s];" FINISH
                 "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%map1, {4, 1}], [%s];" FINISH,
                 (size_t)ROWS * COLUMNS);
    launch.maps[0] = word_map(false, COLUMNS, ROWS, 16, CU_TENSOR_MAP_SWIZZLE_64B);
    launch.maps[1] = word_map(true, 12, 6, 16, CU_TENSOR_MAP_SWIZZLE_64B);
    const int32_t *output = test_output(launch);
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        int row = i / COLUMNS, column = i % COLUMNS;
        ck_assert_int_eq(output[i],
                         row >= 1 && row < 6 && column >= 4 && column < 12 ? 2 * (i - COLUMNS - 4 + 1) : UNWRITTEN);
    }
}
END_TEST

START_TEST(a_range_goes_from_block_to_block) {
    test_launch launch =
        counting(EXPECT("16") "barrier.cluster.arrive; barrier.cluster.wait; setp.eq.u32 %p1, %b, 0;"
                              "@%p1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%in+32], "
                              "16, [%s+8192];" WAIT "mapa.shared::cluster.u32 %r0, %s, 1;"
                              "@%p1 cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r0], "
                              "[%s], 16, [%r0+8192];"
                              "@%p1 bra end;" STORE_RANGE("16") "end: barrier.cluster.arrive; barrier.cluster.wait;",
                 4);
    launch.blocks = launch.cluster = 2;
    ck_assert_mem_eq(test_output(launch), ((int32_t[]){9, 10, 11, 12}), 16);
}
END_TEST

static const struct {
    const char *body, *report;
} faults[] = {
    {TWO_GROUPS "cp.async.wait_group 1; ld.shared.b32 %r0, [%s+16];",
     "races with the write by a cp.async of warp 0 (line 7): it has not been seen to complete"},
    {"cp.async.cg.shared.global [%s], [%in], 16; cp.async.wait_group 0; ld.shared.b32 %r0, [%s];",
     "not been seen to complete"},
    {TWO_GROUPS "fence.proxy.async; cp.async.wait_all;" STORE_RANGE("32"), "needs a fence.proxy.async"},
    {"cp.async.cg.shared.global [%s], [%in+8], 16;", "misaligned source"},
    {"cp.async.cg.shared.global [%s], [%in+4096], 16, 1;", "outside every allocation"},
    {EXPECT("512") LOAD_BOX("{0, 0}") "ld.shared.b32 %r0, [%s];", "a copy that signals the mbarrier at 0x2400"},
    {EXPECT("512") LOAD_BOX("{0, 0}") LOAD_BOX("{0, 0}"), "write of shared memory at 0x400 races"},
    {EXPECT("512") LOAD_BOX("{0, 0}"), "exit"},
    {EXPECT("512") LOAD_BOX("{0, 16}") WAIT, "outside every allocation"},
    {EXPECT("512") "add.u32 %s, %s, 16; cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                   "[%s], [%map0, {0, 0}], [%s+8176];",
     "misaligned shared address"},
    {"cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%map0, {0}], [%s];", "the tensor map has rank 2"},
    {"cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map1, {0, 0}], [%s];", "did not make this tensor map"},
    {"cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map0, {0, -1}], [%s];", "coordinate is negative"},
    {STORE_RANGE("24"), "misaligned size"},
};

/* The map claims more rows than the input has. */
START_TEST(reports_a_fault) {
    test_launch launch = counting(faults[_i].body, 8);
    launch.maps[0] = word_map(false, COLUMNS, ROWS + 1, 16, CU_TENSOR_MAP_SWIZZLE_NONE);
    test_expect_report(launch, faults[_i].report);
}
END_TEST

static const struct {
    test_map map;
    const char *report;
} bad_maps[] = {
    {{.offset = 8, .sizes = {64, 4}, .pitches = {64}, .box = {16, 4}}, "the base is not 16-byte aligned"},
    {{.sizes = {64, 0}, .pitches = {64}, .box = {16, 4}}, "dimension 1 has size 0"},
    {{.sizes = {64, 4}, .pitches = {72}, .box = {16, 4}}, "stride of 72 bytes"},
    {{.sizes = {64, 4}, .pitches = {64}, .box = {16, 257}}, "box side of 257"},
    {{.sizes = {64, 4}, .pitches = {64}, .box = {24, 4}}, "24 bytes, not a multiple of 16"},
    {{.sizes = {64, 4}, .pitches = {64}, .box = {64, 4}, .swizzle = CU_TENSOR_MAP_SWIZZLE_32B},
     "wider than the swizzle's 32"},
};

START_TEST(refuses_a_map) {
    test_launch launch = counting("", 1);
    launch.maps[0] = bad_maps[_i].map;
    test_expect_report(launch, bad_maps[_i].report);
}
END_TEST

TEST_SUITE(emulator_copy, tests) {
    tcase_add_test(tests, cp_async_fills_with_zeros);
    tcase_add_loop_test(tests, a_load_swizzles_its_box, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_128B + 1);
    tcase_add_test(tests, a_load_fills_what_is_outside);
    tcase_add_test(tests, a_load_can_round_to_tf32);
    tcase_add_test(tests, a_map_may_span_more_than_its_buffer);
    tcase_add_test(tests, only_a_stores_base_may_lie_outside_its_buffer);
    tcase_add_test(tests, prefetches_and_cache_hints_change_nothing);
    tcase_add_test(tests, a_store_may_not_end_within_16_bytes);
    tcase_add_test(tests, a_store_drops_what_is_outside_and_can_add);
    tcase_add_test(tests, a_range_goes_from_block_to_block);
    tcase_add_loop_test(tests, reports_a_fault, 0, FW_COUNT(faults));
    tcase_add_loop_test(tests, refuses_a_map, 0, FW_COUNT(bad_maps));
}
