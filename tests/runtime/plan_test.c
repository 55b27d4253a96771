/* Plan bytes, and what a plan says of itself. */
#include "base/map.h"
#include "base/vec.h"
#include "tests/runtime/sample_plan.h"
#include "tests/support/test.h"

#include <fusewright/explain.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WORD = 8, VERSION_AT = 8, LENGTH_AT = 16, CHECKSUM_AT = 24, HEADER_SIZE = 32 };

static const fw_tensor_map images = {FW_F16,
                                     4,
                                     {8, 5, 5, 2},
                                     {0, 16, 80, 400},
                                     {8, 1024},
                                     .is_im2col = true,
                                     .lower_corner = {-128, 0},
                                     .upper_corner = {0, 127},
                                     .steps = {1, 8}};

/* The sample with the parts that cannot run beside its kernel. */
static fw_plan_data *full_plan(void) {
    fw_plan_data *data = sample_plan();
    fw_sizes *sizes = data->sizes;
    fw_dim m = sample_rows(data);
    fw_argument map = {FW_ARGUMENT_TENSOR_MAP, .map = {FW_F32, 2, {8, m}, {0, 32}, {8, 4}, 32, 128}};
    FW_PUSH(test_arena(), sample_step(data, SAMPLE_LAUNCH)->launch.arguments,
            (fw_argument){FW_ARGUMENT_TENSOR_MAP, .map = images});
    FW_PUSH(test_arena(), sample_step(data, SAMPLE_LAUNCH)->launch.arguments, map);
    fw_size_declare(sizes, "N", 8, 64, 8);
    return data;
}

/* The sample with a library call in place of its kernel. */
static fw_plan_data *library_plan(void) {
    fw_plan_data *data = sample_plan();
    fw_sizes *sizes = data->sizes;
    fw_dim m = sample_rows(data), n = fw_size_declare(sizes, "N", 8, 64, 8);
    fw_step call = {FW_STEP_CALL, "call", fw_size_at_least(sizes, m, n), .call.code = {"12345678", 8}};
    FW_PUSH(test_arena(), call.call.buffers, (fw_buffer){FW_BUFFER_TENSOR, SAMPLE_Y, n});
    FW_PUSH(test_arena(), call.call.sizes, fw_size_min(sizes, fw_size_mod(sizes, m, n), fw_size_max(sizes, m, 20)));
    *sample_step(data, SAMPLE_LAUNCH) = call;
    data->backend = "cudnn";
    data->modules.count = 0;
    return data;
}

static void assert_same_bytes(fw_bytes a, fw_bytes b) {
    ck_assert_uint_eq(a.size, b.size);
    ck_assert_mem_eq(a.data, b.data, a.size);
}

static fw_status try_bytes(fw_bytes bytes) {
    fw_plan *plan = NULL;
    fw_status status = fw_plan_from_bytes(bytes.data, bytes.size, &plan);
    ck_assert(!status != !plan);
    fw_plan_free(plan);
    return status;
}

static fw_status try_data(const fw_plan_data *data) { return try_bytes(fw_plan_encode(test_arena(), data)); }

/* Makes the header agree with the body again. */
static fw_bytes reseal(char *bytes, uint64_t size) {
    uint64_t checksum = fw_hash(bytes + HEADER_SIZE, size - HEADER_SIZE);
    memcpy(bytes + LENGTH_AT, &size, WORD);
    memcpy(bytes + CHECKSUM_AT, &checksum, WORD);
    return (fw_bytes){bytes, size};
}

START_TEST(decoding_and_encoding_again_gives_the_same_bytes) {
    fw_plan_data *data = _i ? library_plan() : full_plan();
    const fw_plan_data *decoded = fw_plan_contents(sample_load(data));
    assert_same_bytes(fw_plan_encode(test_arena(), data), fw_plan_encode(test_arena(), decoded));

    const fw_step *steps = decoded->variants.items[0].steps.items;
    if (_i)
        ck_assert_int_eq(fw_size_evaluate(decoded->sizes, steps[1].call.sizes.items[0], (int64_t[]){100, 24}), 4);
    else
        ck_assert_int_eq(FW_LAST(steps[1].launch.arguments).map.l2_promotion_bytes, 128);
    ck_assert_uint_eq(steps[0].fill.pattern, 0x3f800000);
}
END_TEST

START_TEST(unused_expressions_leave_no_trace) {
    fw_plan_data *data = full_plan();
    fw_bytes before = fw_plan_encode(test_arena(), data);
    ck_assert(fw_size_mul(data->sizes, sample_rows(data), 77) != FW_NO_SIZE);
    assert_same_bytes(before, fw_plan_encode(test_arena(), data));
}
END_TEST

START_TEST(the_header_catches_damage) {
    fw_bytes good = fw_plan_encode(test_arena(), full_plan());
    char *bytes = FW_COPY(test_arena(), char, good.data, good.size);
    ASSERT_FAILS(try_bytes((fw_bytes){"fusewright 1", 12}), FW_INVALID, "not a Fusewright plan");
    ASSERT_FAILS(try_bytes((fw_bytes){NULL, 0}), FW_INVALID, "not a Fusewright plan");
    ASSERT_FAILS(try_bytes((fw_bytes){bytes, 20}), FW_INVALID, "ends inside its header");
    ASSERT_FAILS(try_bytes((fw_bytes){bytes, good.size - 1}), FW_INVALID, "should have");
    bytes[good.size / 2] ^= 1;
    ASSERT_FAILS(try_bytes((fw_bytes){bytes, good.size}), FW_INVALID, "checksum");
    bytes[VERSION_AT] = 99;
    ASSERT_FAILS(try_bytes((fw_bytes){bytes, good.size}), FW_INVALID, "format version 99");
}
END_TEST

START_TEST(damage_under_a_good_checksum_is_refused_or_harmless) {
    fw_bytes good = fw_plan_encode(test_arena(), _i ? library_plan() : full_plan());
    char *bytes = FW_COPY(test_arena(), char, good.data, good.size);
    for (size_t size = HEADER_SIZE; size < good.size; size += 4)
        ASSERT_FAILS(try_bytes(reseal(bytes, size)), FW_INVALID, "the plan is not valid");

    const int64_t words[] = {-1, 0, 1, 2, 3, 5, 9, 1000, INT32_MAX, INT64_C(1) << 62, INT64_MAX, INT64_MIN};
    size_t refusals = 0;
    for (size_t at = HEADER_SIZE; at < good.size; at += WORD) {
        for (size_t i = 0; i < FW_COUNT(words); i++) {
            memcpy(bytes, good.data, good.size);
            memcpy(bytes + at, &words[i], WORD);
            fw_status status = try_bytes(reseal(bytes, good.size));
            if (status) refusals++;
            if (status) ASSERT_FAILS(status, FW_INVALID, "the plan is not valid");
        }
    }
    ck_assert_uint_gt(refusals, 1000);
}
END_TEST

START_TEST(contradictions_are_refused) {
    fw_plan_data *data = sample_plan();
    sample_step(data, SAMPLE_FILL)->fill.buffer.position = 2;
    ASSERT_FAILS(try_data(data), FW_INVALID, "position is 2, outside 0..1");
    data = sample_plan();
    sample_step(data, SAMPLE_LAUNCH)->launch.arguments.items[1].kind = FW_ARGUMENT_POINTER;
    ASSERT_FAILS(try_data(data), FW_INVALID, "mistakes host and device memory");
    data = sample_plan();
    data->tensors.items[SAMPLE_Y].overwrites = SAMPLE_GAIN;
    ASSERT_FAILS(try_data(data), FW_INVALID, "written over an input");
    data = sample_plan();
    data->tensors.items[SAMPLE_Y].uid = 1;
    ASSERT_FAILS(try_data(data), FW_INVALID, "used twice");
    data = full_plan();
    fw_launch *launch = &sample_step(data, SAMPLE_LAUNCH)->launch;
    for (int i = 0; i < 31; i++) FW_PUSH(test_arena(), launch->arguments, FW_LAST(launch->arguments));
    ASSERT_FAILS(try_data(data), FW_INVALID, "arguments are too large");
}
END_TEST

START_TEST(work_of_two_backends_is_refused) {
    fw_plan_data *kernels = sample_plan(), *calls = library_plan();
    fw_variant *of_kernels = &kernels->variants.items[0];
    switch (_i) {
    case 0: FW_PUSH(test_arena(), of_kernels->steps, (fw_step){FW_STEP_CALL, "call", 1}); break;
    case 1: kernels->backend = "cudnn"; break;
    case 2: calls->backend = "ptx"; break;
    default: FW_PUSH(test_arena(), calls->modules, kernels->modules.items[0]); break;
    }
    ASSERT_FAILS(try_data(_i < 2 ? kernels : calls), FW_INVALID, "it mixes two backends");
}
END_TEST

#define ASSERT_MAP_REFUSED(change, fragment)                                                                           \
    do {                                                                                                               \
        fw_plan_data *data = sample_plan();                                                                            \
        fw_argument argument = {FW_ARGUMENT_TENSOR_MAP, .map = images};                                                \
        argument.map.change;                                                                                           \
        FW_PUSH(test_arena(), sample_step(data, SAMPLE_LAUNCH)->launch.arguments, argument);                           \
        ASSERT_FAILS(try_data(data), FW_INVALID, (fragment));                                                          \
    } while (0)

START_TEST(a_map_is_held_to_the_drivers_limits) {
    ASSERT_MAP_REFUSED(rounds_to_tf32 = true, "rounds to TF32 what is not f32");
    ASSERT_MAP_REFUSED(is_im2col = false, "is 1024, outside 1..256");
    ASSERT_MAP_REFUSED(rank = 2, "rank is 2, outside 3..5");
    ASSERT_MAP_REFUSED(rank = 5, "is -128, outside -16..15");
    ASSERT_MAP_REFUSED(upper_corner[1] = 128, "is 128, outside -128..127");
    ASSERT_MAP_REFUSED(steps[0] = 0, "is 0, outside 1..8");
    ASSERT_MAP_REFUSED(box[1] = 1025, "is 1025, outside 1..1024");
}
END_TEST

START_TEST(a_plan_survives_a_file) {
    char path[] = "/tmp/fusewright-plan-XXXXXX";
    close(mkstemp(path));
    fw_plan *plan = NULL;
    ASSERT_FAILS(fw_plan_read(path, &plan), FW_INVALID, path);
    ASSERT_OK(fw_plan_write(sample_load(sample_plan()), path));
    ASSERT_OK(fw_plan_read(path, &plan));
    unlink(path);
    fw_bytes bytes;
    bytes.data = fw_plan_bytes(plan, &bytes.size);
    assert_same_bytes(bytes, fw_plan_encode(test_arena(), sample_plan()));
    fw_plan_free(plan);
    ASSERT_FAILS(fw_plan_read(path, &plan), FW_IO_ERROR, "cannot open");
}
END_TEST

START_TEST(a_plan_describes_itself) {
    fw_plan *plan = sample_load(full_plan());
    ck_assert_str_eq(fw_plan_name(plan), "sample");
    ck_assert_str_eq(fw_plan_backend(plan), "ptx");
    ck_assert_str_eq(fw_plan_target(plan, 0), "sm_90");
    ck_assert_str_eq(fw_plan_note(plan, 0), "a note");
    ck_assert(fw_plan_is_repeatable(plan) && !fw_plan_note(plan, 1));

    fw_size_info size = {sizeof size};
    ASSERT_OK(fw_plan_size(plan, 1, &size));
    ck_assert(!strcmp(size.name, "N") && size.least == 8 && size.most == 64 && size.multiple_of == 8);
    ASSERT_FAILS(fw_plan_size(plan, 2, &size), FW_INVALID, "no size at position 2");

    fw_tensor_info y = {sizeof y};
    ASSERT_OK(fw_plan_tensor(plan, SAMPLE_Y, (fw_size_values){0}, &y));
    ck_assert(y.role == FW_ROLE_OUTPUT && y.uid == 3 && y.dims[0] == -1 && y.dims[1] == 8 && y.bytes == 0);
    ASSERT_OK(fw_plan_tensor(plan, SAMPLE_Y, (fw_size_values){&(fw_size_value){"M", 5}, 1}, &y));
    ck_assert(y.dims[0] == 5 && y.strides[0] == 8 && y.bytes == 160 && y.alignment == 16 && !y.overwrites);
    ASSERT_FAILS(fw_plan_tensor(plan, 0, (fw_size_values){&(fw_size_value){"N", 12}, 1}, &y), FW_INVALID,
                 "size N is 12, and the plan needs a multiple of 8");
}
END_TEST

/* Infers the sizes of x: [2*M + N, N, ceil(P/4)]. */
static fw_status infer(const int64_t dims[3], fw_size_values known, fw_size_value *found) {
    fw_plan_data *data = sample_plan();
    fw_dim n = fw_size_declare(data->sizes, "N", 8, 64, 8), p = fw_size_declare(data->sizes, "P", 1, 9, 1);
    fw_size_declare(data->sizes, "Unused", 3, 9, 1);
    fw_plan_tensor_data *x = &data->tensors.items[SAMPLE_X];
    x->rank = 3;
    x->dims[0] = fw_size_mul_add(data->sizes, 2, sample_rows(data), n);
    x->dims[1] = n;
    x->dims[2] = fw_size_ceil_div(data->sizes, p, 4);
    return fw_plan_infer_sizes(sample_load(data), &(fw_tensor_shape){"x", 3, dims}, 1, known, found);
}

START_TEST(no_plan_and_no_device_give_empty_answers) {
    size_t size = 1;
    ck_assert(!fw_plan_bytes(NULL, &size) && !size && !fw_is_plan(NULL, 64));
    ck_assert(!fw_plan_name(NULL) && !fw_plan_backend(NULL) && !fw_plan_target(NULL, 0) && !fw_plan_note(NULL, 0));
    ck_assert(!fw_plan_is_repeatable(NULL) && !fw_plan_size_count(NULL) && !fw_plan_tensor_count(NULL));
    ck_assert(!fw_device_description(NULL) && !fw_device_target(NULL));
}
END_TEST

START_TEST(sizes_are_read_off_dims) {
    fw_size_value found[4];
    fw_size_values none = {0}, p = {&(fw_size_value){"P", 6}, 1};
    ASSERT_OK(infer((int64_t[]){216, 16, 3}, none, found));
    ck_assert(found[0].value == 100 && found[1].value == 16 && found[2].value == 9 && found[3].value == 3);
    ck_assert_str_eq(found[2].name, "P");
    ASSERT_FAILS(infer((int64_t[]){216, 16, 2}, none, found), FW_INVALID, "needs a value for size P");
    ASSERT_OK(infer((int64_t[]){216, 16, 2}, p, found));
    ASSERT_FAILS(infer((int64_t[]){216, 16, 1}, p, found), FW_INVALID, "dim 2 of x is 1, and the plan needs");
    ASSERT_FAILS(infer((int64_t[]){217, 16, 2}, p, found), FW_INVALID, "dim 0 of x is 217");
    ASSERT_FAILS(infer((int64_t[]){216, 72, 2}, p, found), FW_INVALID, "dim 1 of x: size N is 72, outside");

    fw_plan *plan = sample_load(sample_plan());
    ASSERT_FAILS(fw_plan_infer_sizes(plan, &(fw_tensor_shape){"x", 1, (int64_t[]){4}}, 1, none, found), FW_INVALID,
                 "x has 1 dims, and the plan needs [M,8]");
}
END_TEST

START_TEST(a_size_is_found_though_its_dim_overflows_at_the_top_of_its_range) {
    fw_plan_data *data = sample_plan();
    data->tensors.items[SAMPLE_X].dims[0] = fw_size_mul(data->sizes, sample_rows(data), sample_rows(data));
    fw_size_value found;
    ASSERT_OK(fw_plan_infer_sizes(sample_load(data), &(fw_tensor_shape){"x", 2, (int64_t[]){9, SAMPLE_COLUMNS}}, 1,
                                  (fw_size_values){0}, &found));
    ck_assert_int_eq(found.value, 3);
}
END_TEST

START_TEST(a_plan_with_more_sizes_than_a_graph_has_is_described) {
    fw_plan_data *data = sample_plan();
    fw_dim *slot = data->variants.items[0].slots.items;
    FW_EACH (bytes, data->variants.items[0].slots) *bytes = 0;
    for (int i = 1; i < FW_MAX_PLAN_SIZES; i++) {
        fw_dim size = fw_size_declare(data->sizes, fw_format(test_arena(), "Size%d", i), 1, 2, 1);
        if (i >= FW_MAX_PLAN_SIZES - 20) *slot = fw_size_mul_add(data->sizes, size, 256, *slot);
    }
    char *report = NULL;
    ASSERT_OK(fw_plan_describe(sample_load(data), FW_AS_TEXT, &report));
    fw_arena_defer(test_arena(), fw_free, report);
    ck_assert_ptr_nonnull(strstr(report, "workspace: varies; 10240 bytes at M=4096 Size1=2 "));
}
END_TEST

TEST_SUITE(plan, tests) {
    tcase_add_test(tests, a_plan_with_more_sizes_than_a_graph_has_is_described);
    tcase_add_test(tests, a_size_is_found_though_its_dim_overflows_at_the_top_of_its_range);
    tcase_add_loop_test(tests, decoding_and_encoding_again_gives_the_same_bytes, 0, 2);
    tcase_add_test(tests, unused_expressions_leave_no_trace);
    tcase_add_test(tests, the_header_catches_damage);
    tcase_add_loop_test(tests, damage_under_a_good_checksum_is_refused_or_harmless, 0, 2);
    tcase_add_test(tests, contradictions_are_refused);
    tcase_add_loop_test(tests, work_of_two_backends_is_refused, 0, 4);
    tcase_add_test(tests, a_map_is_held_to_the_drivers_limits);
    tcase_add_test(tests, a_plan_survives_a_file);
    tcase_add_test(tests, a_plan_describes_itself);
    tcase_add_test(tests, no_plan_and_no_device_give_empty_answers);
    tcase_add_test(tests, sizes_are_read_off_dims);
}
