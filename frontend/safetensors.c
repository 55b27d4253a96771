#include "frontend/safetensors.h"

#include "base/dtype.h"
#include "base/file.h"
#include "base/integer.h"
#include "lower/json.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

enum {
    LENGTH_BYTES = 8, /* the header's length comes first, as a little-endian integer */
    HEADER_ALIGNMENT = 8,
    LARGEST_HEADER = 100 * 1000 * 1000, /* the format's own limit */
};
#define LARGEST_FILE ((size_t)1 << 40)
#define METADATA_KEY "__metadata__"

static const char *const spellings[FW_DTYPE_COUNT] = {
    [FW_F64] = "F64",        [FW_F32] = "F32",        [FW_F16] = "F16",   [FW_BF16] = "BF16", [FW_F8E4M3] = "F8_E4M3",
    [FW_F8E5M2] = "F8_E5M2", [FW_F8E8M0] = "F8_E8M0", [FW_F4E2M1] = "F4", [FW_I64] = "I64",   [FW_I32] = "I32",
    [FW_I16] = "I16",        [FW_I8] = "I8",          [FW_U8] = "U8",     [FW_BOOL] = "BOOL",
};

static fw_dtype stored_type(fw_dtype type) { return type == FW_I4 ? FW_I8 : type; }

static fw_dtype type_spelled(const char *spelling) {
    for (int type = 0; type < FW_DTYPE_COUNT; type++)
        if (spellings[type] && !strcmp(spellings[type], spelling)) return (fw_dtype)type;
    return FW_NO_TYPE;
}

/* -1 if no file could hold that many. */
static int64_t count_elements(const fw_stored_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->dims[axis] == 0) return 0;
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(count, tensor->dims[axis], &count)) return -1;
    return count > 2 * (int64_t)LARGEST_FILE ? -1 : count;
}

/* Between i8 and i4. */
static fw_status repack(fw_arena *arena, fw_stored_tensor *tensor, fw_dtype type) {
    int64_t count = count_elements(tensor);
    size_t size = (size_t)fw_packed_bytes(type, count);
    void *elements = FW_NEW(arena, char, size);
    for (int64_t i = 0; i < count; i++) {
        fw_scalar value = fw_load_element(tensor->type, tensor->data.data, i);
        if (value.integer < fw_lowest(type).integer || value.integer > fw_highest(type).integer)
            return FW_FAIL(FW_INVALID, "element %" PRId64 " is %" PRId64 ", which %s cannot hold", i, value.integer,
                           fw_dtype_name(type));
        fw_store_element(type, elements, i, value);
    }
    tensor->type = type;
    tensor->data = (fw_bytes){elements, size};
    return FW_OK;
}

/* Reading */

static bool read_count(const json_t *value, int64_t *count) {
    *count = json_integer_value(value);
    return json_is_integer(value) && *count >= 0;
}

static fw_status locate(const json_t *entry, fw_bytes body, fw_bytes *data) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    int64_t begin = 0;
    int64_t end = 0;
    if (json_array_size(offsets) != 2 || !read_count(json_array_get(offsets, 0), &begin) ||
        !read_count(json_array_get(offsets, 1), &end) || begin > end)
        return FW_FAIL(FW_INVALID, "\"data_offsets\" must be two byte offsets in order");
    if ((uint64_t)end > body.size)
        return FW_FAIL(FW_INVALID, "the file is cut short: the tensor ends at byte %" PRId64 " of data that has %zu",
                       end, body.size);
    *data = (fw_bytes){(const char *)body.data + begin, (size_t)(end - begin)};
    return FW_OK;
}

static fw_status within_tensor(fw_status status, const char *path, const char *name) {
    return fw_status_within(status, (fw_location){path}, "tensor \"%.200s\"", name);
}

static fw_status split_header(fw_arena *arena, fw_bytes contents, fw_safetensors *file) {
    if (contents.size < LENGTH_BYTES) return FW_FAIL(FW_INVALID, "it has only %zu bytes", contents.size);
    uint64_t length = (uint64_t)fw_load_element(FW_I64, contents.data, 0).integer;
    const char *header = (const char *)contents.data + LENGTH_BYTES;
    size_t rest = contents.size - LENGTH_BYTES;
    if (length > rest)
        return FW_FAIL(FW_INVALID, "it claims a header of %" PRIu64 " bytes, in a file of %zu", length, contents.size);
    if (length > LARGEST_HEADER)
        return FW_FAIL(FW_INVALID, "its header of %" PRIu64 " bytes is above the limit of %d", length, LARGEST_HEADER);
    FW_TRY(fw_json_parse(arena, (fw_bytes){header, length}, &file->header));
    if (!json_is_object(file->header)) return FW_FAIL(FW_INVALID, "its header is not a JSON object");
    (void)json_object_del(file->header, METADATA_KEY);
    file->body = (fw_bytes){header + length, rest - length};
    return FW_OK;
}

fw_status fw_safetensors_parse(fw_arena *arena, fw_bytes contents, const char *path, fw_safetensors *out) {
    *out = (fw_safetensors){.path = fw_copy_string(arena, path)};
    FW_TRY(fw_status_within(split_header(arena, contents, out), (fw_location){path}, "not a safetensors file"));
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (out->header, name, entry) {
        fw_bytes data;
        FW_TRY(within_tensor(locate(entry, out->body, &data), path, name));
    }
    return FW_OK;
}

fw_status fw_safetensors_read(fw_arena *arena, const char *path, fw_safetensors *out) {
    fw_bytes contents;
    FW_TRY(fw_read_file(arena, path, LARGEST_FILE, &contents));
    return fw_safetensors_parse(arena, contents, path, out);
}

static fw_status read_type(const json_t *entry, fw_dtype wanted, fw_dtype *type) {
    const char *spelling = json_string_value(json_object_get(entry, "dtype"));
    if (!spelling) return FW_FAIL(FW_INVALID, "\"dtype\" must be a string");
    *type = type_spelled(spelling);
    if (wanted && *type != stored_type(wanted))
        return FW_FAIL(FW_INVALID, "it is stored as %.40s, but %s (%s) is needed", spelling,
                       spellings[stored_type(wanted)], fw_dtype_name(wanted));
    return *type ? FW_OK : FW_FAIL(FW_INVALID, "Fusewright has no type for %.40s", spelling);
}

static fw_status read_shape(const json_t *entry, fw_stored_tensor *tensor) {
    const json_t *shape = json_object_get(entry, "shape");
    if (json_array_size(shape) > FW_MAX_RANK)
        return FW_FAIL(FW_INVALID, "its rank is %zu, above the limit of %d", json_array_size(shape), FW_MAX_RANK);
    tensor->rank = (int)json_array_size(shape);
    bool is_valid = json_is_array(shape);
    for (int axis = 0; axis < tensor->rank; axis++)
        is_valid &= read_count(json_array_get(shape, (size_t)axis), &tensor->dims[axis]);
    return is_valid ? FW_OK : FW_FAIL(FW_INVALID, "\"shape\" must be a list of whole numbers");
}

static fw_status read_entry(fw_arena *arena, const json_t *entry, fw_bytes body, fw_dtype type, fw_stored_tensor *out) {
    FW_TRY(read_type(entry, type, &out->type));
    FW_TRY(read_shape(entry, out));
    FW_TRY(locate(entry, body, &out->data));
    int64_t count = count_elements(out);
    if (count < 0) return FW_FAIL(FW_INVALID, "its shape is larger than any file");
    int64_t needed = fw_packed_bytes(out->type, count);
    if ((size_t)needed != out->data.size)
        return FW_FAIL(FW_INVALID, "its shape and type take %" PRId64 " bytes, but it has %zu", needed, out->data.size);
    return type == FW_I4 ? repack(arena, out, FW_I4) : FW_OK;
}

static fw_status report_missing(fw_arena *arena, const fw_safetensors *file, const char *wanted) {
    enum { MOST_LISTED = 12 };
    fw_text names = {.arena = arena};
    int count = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (file->header, name, entry) {
        if (count < MOST_LISTED) fw_text_printf(&names, "%s\"%.200s\"", count ? ", " : "", name);
        count++;
    }
    if (count > MOST_LISTED) fw_text_printf(&names, " and %d more", count - MOST_LISTED);
    return FW_FAIL_AT(FW_INVALID, (fw_location){file->path}, "no tensor is named \"%s\"; the file has %s", wanted,
                      count ? fw_text_string(&names) : "none");
}

fw_status fw_safetensors_fetch(fw_arena *arena, const fw_safetensors *file, const char *name, fw_dtype type,
                               fw_stored_tensor *out) {
    *out = (fw_stored_tensor){.name = fw_copy_string(arena, name)};
    const json_t *entry = json_object_get(file->header, name);
    if (!entry) return report_missing(arena, file, name);
    return within_tensor(read_entry(arena, entry, file->body, type, out), file->path, name);
}

/* Writing */

static fw_status describe(json_t *header, const fw_stored_tensor *tensor, size_t offset) {
    assert(tensor->data.size == (size_t)fw_packed_bytes(tensor->type, count_elements(tensor)));
    if (!fw_json_accepts(tensor->name)) return FW_FAIL(FW_INVALID, "safetensors needs names in UTF-8");
    if (!strcmp(tensor->name, METADATA_KEY)) return FW_FAIL(FW_INVALID, "safetensors reserves that name");
    if (json_object_get(header, tensor->name)) return FW_FAIL(FW_INVALID, "two tensors have that name");
    json_t *entry = fw_json_put_object(header, tensor->name);
    fw_json_put_text(entry, "dtype", spellings[tensor->type]);
    json_t *shape = fw_json_put_array(entry, "shape");
    for (int axis = 0; axis < tensor->rank; axis++) fw_json_put_integer(shape, NULL, tensor->dims[axis]);
    json_t *offsets = fw_json_put_array(entry, "data_offsets");
    fw_json_put_integer(offsets, NULL, (int64_t)offset);
    fw_json_put_integer(offsets, NULL, (int64_t)(offset + tensor->data.size));
    return FW_OK;
}

/* The format allows no gaps, so putting wide types first is what keeps every tensor aligned. */
static fw_stored_tensor *widest_first(fw_arena *arena, const fw_stored_tensor *tensors, size_t count) {
    fw_stored_tensor *ordered = FW_NEW(arena, fw_stored_tensor, count);
    size_t placed = 0;
    for (int bits = 64; placed < count; bits /= 2)
        for (size_t i = 0; i < count; i++)
            if (fw_dtype_bits(tensors[i].type) == bits) ordered[placed++] = tensors[i];
    return ordered;
}

fw_status fw_safetensors_encode(fw_arena *arena, const fw_stored_tensor *tensors, size_t count, fw_bytes *out) {
    fw_stored_tensor *stored = widest_first(arena, tensors, count);
    json_t *header = fw_json_new(arena);
    size_t body_size = 0;
    for (size_t i = 0; i < count; i++) {
        if (stored[i].type == FW_I4) FW_TRY(repack(arena, &stored[i], FW_I8));
        FW_TRY(within_tensor(describe(header, &stored[i], body_size), NULL, stored[i].name));
        body_size += stored[i].data.size;
    }

    const char *json = fw_json_print(arena, header, JSON_COMPACT);
    int64_t length = fw_round_up((int64_t)strlen(json), HEADER_ALIGNMENT);
    fw_text file = {.arena = arena, .size = LENGTH_BYTES, .capacity = LENGTH_BYTES + (size_t)length + body_size + 1};
    file.data = FW_NEW(arena, char, file.capacity);
    fw_store_element(FW_I64, file.data, 0, (fw_scalar){.integer = length});
    fw_text_printf(&file, "%-*s", (int)length, json);
    for (size_t i = 0; i < count; i++) fw_text_write(&file, stored[i].data.data, stored[i].data.size);
    *out = (fw_bytes){file.data, file.size};
    return FW_OK;
}

fw_status fw_safetensors_write(fw_arena *scratch, const char *path, const fw_stored_tensor *tensors, size_t count) {
    fw_bytes contents;
    FW_TRY(fw_safetensors_encode(scratch, tensors, count, &contents));
    return fw_write_file(path, contents);
}
