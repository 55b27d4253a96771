/* One tensor-core instruction at a time, in every type and layout. Operands reach it as they do in kernels, through TMA
 * and ldmatrix, so no test spells out where an element lies in shared memory. */
#include "base/dtype.h"
#include "base/random.h"
#include "base/text.h"
#include "base/vec.h"
#include "tests/emulator/launch.h"

/* A and B are both SIDE rows of ROW_BYTES. wgmma takes the second 32 bytes of K where a box holds that many. */
enum { SIDE = 128, ROW_BYTES = 256, M = 64, N = 128, STEP_BYTES = 32, B_OFFSET = 16384 };

typedef struct {
    const char *name;
    fw_dtype type;
} element;

static const element elements[] = {{"bf16", FW_BF16},   {"f16", FW_F16}, {"tf32", FW_F32}, {"e4m3", FW_F8E4M3},
                                   {"e5m2", FW_F8E5M2}, {"s8", FW_I8},   {"u8", FW_U8}};

static int size_of(const element *kind) { return fw_dtype_bits(kind->type) / 8; }

static int value_at(const element *kind, int operand, int row, int k) {
    fw_random random = {(uint64_t)((operand * SIDE + row) * ROW_BYTES + k)};
    return kind->type == FW_U8 ? (int)fw_random_below(&random, 256) : (int)fw_random_below(&random, 15) - 7;
}

static test_launch with_operands(const element *kind, bool mn_major, int width) {
    int columns = ROW_BYTES / size_of(kind);
    void *input = fw_allocate(test_arena(), 2, (size_t)SIDE * ROW_BYTES);
    for (int i = 0; i < 2 * SIDE * columns; i++) {
        int row = i / columns % SIDE, column = i % columns;
        fw_scalar value = {.integer =
                               value_at(kind, i / columns / SIDE, mn_major ? column : row, mn_major ? row : column)};
        fw_store_element(kind->type, input, i, fw_convert(value, FW_I32, kind->type));
    }
    test_launch launch = {.threads = 128,
                          .input = input,
                          .input_size = (size_t)2 * SIDE * ROW_BYTES,
                          .output_size = sizeof(uint32_t) * M * N};
    launch.maps[0] = (test_map){.sizes = {ROW_BYTES, (cuuint64_t)2 * SIDE},
                                .pitches = {ROW_BYTES},
                                .box = {(cuuint32_t)width, mn_major ? 16 : SIDE},
                                .swizzle = (CUtensorMapSwizzle)(__builtin_ctz((unsigned)width) - 4)};
    return launch;
}

/* Loads the first `bytes` of the rows of A and B, as boxes that lie one after another. */
static void load_operands(fw_text *code, const test_map *map, int bytes) {
    int width = (int)map->box[0], rows = (int)map->box[1];
    fw_text_printf(code,
                   "setp.eq.u32 %%p0, %%t, 0; @%%p0 mbarrier.init.shared.b64 [%%s+32768], 1; bar.sync 0;"
                   "@%%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%%s+32768], %d;\n",
                   2 * bytes * rows);
    for (int operand = 0; operand < 2; operand++)
        for (int byte = 0; byte < bytes; byte += width)
            fw_text_printf(code,
                           "@%%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                           "[%%s+%d], [%%map0, {%d, %d}], [%%s+32768];\n",
                           operand * B_OFFSET + byte * rows, byte, operand * SIDE);
    fw_text_add(code, "again: mbarrier.try_wait.parity.shared.b64 %p1, [%s+32768], 0; @!%p1 bra again;\n");
}

/* From unswizzled boxes: the warp's 16 rows of A go to %r100-103, and the first 8 of B to %r104-105. */
static const char load_fragments[] =
    "shr.u32 %r110, %t, 5; bfi.b32 %r110, %r110, %t, 4, 28; bfe.u32 %r111, %t, 4, 1; mad.lo.u32 %r110, %r111, 128, "
    "%r110;"
    "mad.lo.u32 %r110, %r110, 16, %s; ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r100, %r101, %r102, %r103}, [%r110];"
    "and.b32 %r110, %t, 7; bfe.u32 %r111, %t, 3, 1; mad.lo.u32 %r110, %r111, 128, %r110; mad.lo.u32 %r110, %r110, 16, "
    "%s;"
    "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r104, %r105}, [%r110+16384];\n";

static const char *sum_type(const element *kind) { return fw_is_float(kind->type) ? "f32" : "s32"; }

static void store_sums(fw_text *code, int columns) {
    fw_text_add(
        code, "shr.u32 %r110, %t, 5; bfe.u32 %r111, %t, 2, 3; mad.lo.u32 %r110, %r110, 16, %r111; and.b32 %r111, %t, 3;"
              "mad.lo.u32 %r110, %r110, 64, %r111; mad.wide.u32 %d0, %r110, 8, %out;\n");
    for (int i = 0; i < columns / 2; i += 2)
        fw_text_printf(code, "st.global.v2.b32 [%%d0+%d], {%%r%d, %%r%d};\n", (i / 2 % 2 * 8 * N + i / 4 * 8) * 4, i,
                       i + 1);
}

static void expect_product(test_launch launch, fw_text *code, const element *kind, int columns, int first_byte,
                           int factor) {
    store_sums(code, columns);
    launch.body = fw_text_string(code);
    const void *output = test_output(launch);
    fw_dtype type = fw_is_float(kind->type) ? FW_F32 : FW_I32;
    for (int i = 0; i < M * columns; i++) {
        int row = i / columns, column = i % columns, sum = 0;
        for (int k = first_byte / size_of(kind); k < (first_byte + STEP_BYTES) / size_of(kind); k++)
            sum += factor * value_at(kind, 0, row, k) * value_at(kind, 1, column, k);
        int64_t found = fw_convert(fw_load_element(type, output, row * N + column), type, FW_I32).integer;
        if (found != sum) ck_abort_msg("%s: (%d, %d) is %lld, not %d", kind->name, row, column, (long long)found, sum);
    }
}

static void add_descriptors(fw_text *code, int width, int leading, int stride, int first_byte) {
    uint64_t swizzle = (uint64_t)(8 - __builtin_ctz((unsigned)width)) % 4;
    fw_text_printf(
        code, "shr.u32 %%r110, %%s, 4; cvt.u64.u32 %%d0, %%r110; add.u64 %%d0, %%d0, %#llx; add.u64 %%d1, %%d0, %d;\n",
        (unsigned long long)(swizzle << 62 | (uint64_t)stride / 16 << 32 | (uint64_t)leading / 16 << 16 |
                             (uint64_t)first_byte / 16),
        B_OFFSET / 16);
}

static const char *plain_modifiers(const element *kind, const char *with_transposes) {
    if (!fw_is_float(kind->type)) return "";
    return size_of(kind) == 2 ? with_transposes : ", 1, 1";
}

/* Two products, so that the sum is twice one. */
static void add_wgmmas(fw_text *code, const element *kind, const char *a, const char *modifiers) {
    fw_text_add(code, "wgmma.fence.sync.aligned;\n");
    for (int keeps_sum = 0; keeps_sum < 2; keeps_sum++) {
        fw_text_printf(code, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {%%r0", N, STEP_BYTES / size_of(kind),
                       sum_type(kind), kind->name, kind->name);
        for (int i = 1; i < N / 2; i++) fw_text_printf(code, ", %%r%d", i);
        fw_text_printf(code, "}, %s, %%d1, %d%s;\n", a, keeps_sum, modifiers);
    }
    fw_text_add(code, "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;\n");
}

START_TEST(wgmma_reads_k_major_operands) {
    const element *kind = &elements[_i / 4];
    int width = 16 << _i % 4, first_byte = width > STEP_BYTES ? STEP_BYTES : 0;
    test_launch launch = with_operands(kind, false, width);
    fw_text code = {.arena = test_arena()};
    load_operands(&code, launch.maps, width > STEP_BYTES ? width : STEP_BYTES);
    add_descriptors(&code, width, SIDE * width, 8 * width, first_byte);
    add_wgmmas(&code, kind, "%d0", plain_modifiers(kind, ", 1, 1, 0, 0"));
    expect_product(launch, &code, kind, N, first_byte, 2);
}
END_TEST

START_TEST(wgmma_reads_mn_major_operands) {
    const element *kind = &elements[_i / 4];
    int width = 16 << _i % 4, box = 16 * width, eight_rows = 8 * width;
    test_launch launch = with_operands(kind, true, width);
    fw_text code = {.arena = test_arena()};
    load_operands(&code, launch.maps, ROW_BYTES);
    add_descriptors(&code, width, width == 16 ? eight_rows : box, width == 16 ? box : eight_rows, 0);
    add_wgmmas(&code, kind, "%d0", ", -1, 1, 1, 1");
    expect_product(launch, &code, kind, N, 0, -2);
}
END_TEST

static test_launch with_a_in_registers(fw_text *code, const element *kind) {
    test_launch launch = with_operands(kind, false, 16);
    load_operands(code, launch.maps, STEP_BYTES);
    fw_text_add(code, load_fragments);
    add_descriptors(code, 16, SIDE * 16, 8 * 16, 0);
    add_wgmmas(code, kind, "{%r100, %r101, %r102, %r103}", plain_modifiers(kind, ", 1, 1, 0"));
    return launch;
}

START_TEST(wgmma_reads_a_from_registers) {
    fw_text code = {.arena = test_arena()};
    test_launch launch = with_a_in_registers(&code, &elements[_i]);
    expect_product(launch, &code, &elements[_i], N, 0, 2);
}
END_TEST

START_TEST(wgmma_guards_its_a_registers) {
    fw_text code = {.arena = test_arena()};
    test_launch launch = with_a_in_registers(&code, &elements[0]);
    launch.body = test_replace(fw_text_string(&code), "wgmma.commit", "not.b32 %r101, 0; wgmma.commit");
    test_expect_report(launch, "writes an A register of a wgmma in flight");
    launch.body = test_replace(fw_text_string(&code), "wgmma.mma", "not.b32 %r101, 0; wgmma.mma");
    test_expect_report(launch, "an A register was written after the last wgmma.fence");
}
END_TEST

START_TEST(mma_multiplies) {
    const element *kind = &elements[_i];
    test_launch launch = with_operands(kind, false, 16);
    fw_text code = {.arena = test_arena()};
    load_operands(&code, launch.maps, STEP_BYTES);
    fw_text_add(&code, load_fragments);
    for (int i = 0; i < 2; i++)
        fw_text_printf(&code,
                       "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s {%%r0, %%r1, %%r2, %%r3}, {%%r100, %%r101, "
                       "%%r102, %%r103}, {%%r104, %%r105}, %s;\n",
                       STEP_BYTES / size_of(kind), sum_type(kind), kind->name, kind->name, sum_type(kind),
                       i ? "{%r0, %r1, %r2, %r3}" : "{0, 0, 0, 0}");
    expect_product(launch, &code, kind, 8, 0, 2);
}
END_TEST

/* B's rows are k here, so it is loaded transposed. The sums, in f16, go back through a transposing store. */
START_TEST(mma_sums_in_f16_between_transposes) {
    const element *kind = &elements[1];
    test_launch launch = with_operands(kind, true, 16);
    fw_text code = {.arena = test_arena()};
    load_operands(&code, launch.maps, STEP_BYTES);
    fw_text_add(
        &code,
        "mad.lo.u32 %r110, %t, 16, %s; ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%r100, %r102, %r101, %r103}, "
        "[%r110];"
        "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r104, %r105}, [%r110+16384];"
        "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%r0, %r1}, {%r100, %r101, %r102, %r103}, {%r104, %r105}, "
        "{0, 0};"
        "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%r110], {%r0, %r1}; bar.warp.sync -1;"
        "ld.shared.v2.b64 {%d0, %d1}, [%r110]; mad.wide.u32 %d2, %t, 16, %out; st.global.v2.b64 [%d2], {%d0, %d1};");
    launch.body = fw_text_string(&code);
    launch.threads = 32;
    const void *output = test_output(launch);
    for (int i = 0; i < 16 * 8; i++) {
        int sum = 0;
        for (int k = 0; k < 16; k++) sum += value_at(kind, 0, i / 64 * 8 + i % 8, k) * value_at(kind, 1, i / 8 % 8, k);
        ck_assert_double_eq(fw_load_element(FW_F16, output, i).real, sum);
    }
}
END_TEST

TEST_SUITE(emulator_matrix, tests) {
    tcase_add_loop_test(tests, wgmma_reads_k_major_operands, 0, 4 * FW_COUNT(elements));
    tcase_add_loop_test(tests, wgmma_reads_mn_major_operands, 0, 4 * 2);
    tcase_add_loop_test(tests, wgmma_reads_a_from_registers, 0, FW_COUNT(elements));
    tcase_add_test(tests, wgmma_guards_its_a_registers);
    tcase_add_loop_test(tests, mma_multiplies, 0, FW_COUNT(elements));
    tcase_add_test(tests, mma_sums_in_f16_between_transposes);
}
