#include "base/dtype.h"
#include "frontend/safetensors.h"
#include "tests/support/test.h"

#include <string.h>

static fw_bytes file_of(const char *header, const void *body, size_t body_size) {
    fw_text file = {.arena = test_arena()};
    uint64_t length = strlen(header);
    fw_text_write(&file, &length, sizeof length);
    fw_text_add(&file, header);
    fw_text_write(&file, body, body_size);
    return (fw_bytes){file.data, file.size};
}

static fw_status fetch(fw_bytes contents, const char *name, fw_dtype type, fw_stored_tensor *out) {
    fw_safetensors file;
    FW_TRY(fw_safetensors_parse(test_arena(), contents, "in.safetensors", &file));
    return fw_safetensors_fetch(test_arena(), &file, name, type, out);
}

START_TEST(every_type_survives_a_round_trip) {
    fw_dtype type = (fw_dtype)_i;
    unsigned char bytes[48];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (unsigned char)(37 * i + 130);
    fw_stored_tensor written = {"größe", type, 2, {2, 3}, {bytes, (size_t)fw_packed_bytes(type, 6)}};
    fw_stored_tensor read;
    fw_bytes contents;
    ASSERT_OK(fw_safetensors_encode(test_arena(), &written, 1, &contents));
    ASSERT_OK(fetch(contents, "größe", type, &read));
    ck_assert(read.type == type && read.rank == 2 && read.dims[0] == 2 && read.dims[1] == 3);
    ck_assert_uint_eq(read.data.size, written.data.size);
    ck_assert_mem_eq(read.data.data, bytes, read.data.size);
}
END_TEST

START_TEST(writes_wide_types_first_after_a_padded_header) {
    fw_stored_tensor tensors[] = {
        {"a", FW_I4, 1, {3}, {"\x8f\x07", 2}}, {"b", FW_BF16, 0, {0}, {"\x80\x3f", 2}}, {"c", FW_F32, 2, {0, 5}}};
    fw_bytes contents;
    ASSERT_OK(fw_safetensors_encode(test_arena(), tensors, FW_COUNT(tensors), &contents));
    fw_bytes expected = file_of("{\"c\":{\"dtype\":\"F32\",\"shape\":[0,5],\"data_offsets\":[0,0]},"
                                "\"b\":{\"dtype\":\"BF16\",\"shape\":[],\"data_offsets\":[0,2]},"
                                "\"a\":{\"dtype\":\"I8\",\"shape\":[3],\"data_offsets\":[2,5]}}       ",
                                "\x80\x3f\xff\xf8\x07", 5);
    ck_assert_uint_eq(contents.size, expected.size);
    ck_assert_mem_eq(contents.data, expected.data, expected.size);
}
END_TEST

START_TEST(ignores_metadata_and_foreign_tensors) {
    fw_bytes contents = file_of("{\"__metadata__\":{\"format\":\"pt\"},"
                                "\"z\":{\"dtype\":\"U16\",\"shape\":[1],\"data_offsets\":[0,2]},"
                                "\"x\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[2,3]}}",
                                "abc", 3);
    fw_stored_tensor tensor = {0};
    ASSERT_OK(fetch(contents, "x", FW_NO_TYPE, &tensor));
    ck_assert(tensor.type == FW_U8 && *(const char *)tensor.data.data == 'c');
    ASSERT_FAILS(fetch(contents, "z", FW_NO_TYPE, &tensor), FW_INVALID, "no type for U16");
    ASSERT_FAILS(fetch(contents, "y", FW_U8, &tensor), FW_INVALID,
                 "no tensor is named \"y\"; the file has \"z\", \"x\"");
}
END_TEST

#define ENTRY(dtype, shape, offsets) "{\"x\":{\"dtype\":" dtype ",\"shape\":" shape ",\"data_offsets\":" offsets "}}"

static const struct {
    const char *header, *error;
} damaged[] = {
    {"", "not a safetensors file: bad JSON"},
    {"[]", "not a JSON object"},
    {"{\"x\":{},\"x\":{}}", "duplicate"},
    {"{\"x\":3}", "in.safetensors: tensor \"x\": \"data_offsets\" must be"},
    {ENTRY("\"I8\"", "[4]", "[4,0]"), "two byte offsets in order"},
    {ENTRY("\"I8\"", "[4]", "[-4,0]"), "two byte offsets in order"},
    {ENTRY("\"I8\"", "[5]", "[0,5]"), "cut short"},
    {ENTRY("8", "[4]", "[0,4]"), "\"dtype\" must be a string"},
    {ENTRY("\"F32\"", "[1]", "[0,4]"), "stored as F32, but I8 (i4) is needed"},
    {ENTRY("\"I8\"", "4", "[0,4]"), "list of whole numbers"},
    {ENTRY("\"I8\"", "[-2,-2]", "[0,4]"), "list of whole numbers"},
    {ENTRY("\"I8\"", "[4.0]", "[0,4]"), "list of whole numbers"},
    {ENTRY("\"I8\"", "[1,1,1,1,1,1,1,1,4]", "[0,4]"), "rank is 9"},
    {ENTRY("\"I8\"", "[4294967296,4294967296]", "[0,0]"), "larger than any file"},
    {ENTRY("\"I8\"", "[3]", "[0,4]"), "take 3 bytes, but it has 4"},
    {ENTRY("\"I8\"", "[4]", "[0,4]"), "element 3 is 8, which i4 cannot hold"},
};

START_TEST(refuses_damaged_entries) {
    fw_stored_tensor tensor;
    ASSERT_FAILS(fetch(file_of(damaged[_i].header, "\1\2\7\10", 4), "x", FW_I4, &tensor), FW_INVALID,
                 damaged[_i].error);
}
END_TEST

START_TEST(refuses_every_truncation) {
    fw_bytes whole = file_of(ENTRY("\"F32\"", "[1]", "[0,4]"), "abcd", 4);
    fw_stored_tensor tensor;
    for (size_t size = 0; size < whole.size; size++)
        ASSERT_FAILS(fetch((fw_bytes){FW_COPY(test_arena(), char, whole.data, size), size}, "x", FW_F32, &tensor),
                     FW_INVALID, "in.safetensors: ");
}
END_TEST

START_TEST(refuses_names_that_the_format_cannot_hold) {
    fw_stored_tensor tensors[] = {{"x", FW_U8, 1}, {"x", FW_U8, 1}, {"\xff", FW_U8, 1}, {"__metadata__", FW_U8, 1}};
    fw_bytes contents;
    ASSERT_FAILS(fw_safetensors_encode(test_arena(), tensors, 2, &contents), FW_INVALID, "two tensors");
    ASSERT_FAILS(fw_safetensors_encode(test_arena(), tensors + 2, 1, &contents), FW_INVALID, "UTF-8");
    ASSERT_FAILS(fw_safetensors_encode(test_arena(), tensors + 3, 1, &contents), FW_INVALID, "reserves");
}
END_TEST

TEST_SUITE(safetensors, tests) {
    tcase_add_loop_test(tests, every_type_survives_a_round_trip, FW_NO_TYPE + 1, FW_DTYPE_COUNT);
    tcase_add_test(tests, writes_wide_types_first_after_a_padded_header);
    tcase_add_test(tests, ignores_metadata_and_foreign_tensors);
    tcase_add_loop_test(tests, refuses_damaged_entries, 0, FW_COUNT(damaged));
    tcase_add_test(tests, refuses_every_truncation);
    tcase_add_test(tests, refuses_names_that_the_format_cannot_hold);
}
