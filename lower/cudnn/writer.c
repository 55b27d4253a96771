#include "lower/cudnn/writer.h"

#include "base/dtype.h"
#include "base/real.h"

#include <inttypes.h>
#include <string.h>

static const fw_cudnn_constant types[FW_DTYPE_COUNT] = {
    [FW_F32] = FW_CUDNN_ENTRY(DATA, FLOAT),       [FW_F16] = FW_CUDNN_ENTRY(DATA, HALF),
    [FW_BF16] = FW_CUDNN_ENTRY(DATA, BFLOAT16),   [FW_F8E4M3] = FW_CUDNN_ENTRY(DATA, FP8_E4M3),
    [FW_F8E5M2] = FW_CUDNN_ENTRY(DATA, FP8_E5M2), [FW_I32] = FW_CUDNN_ENTRY(DATA, INT32),
    [FW_I8] = FW_CUDNN_ENTRY(DATA, INT8),         [FW_U8] = FW_CUDNN_ENTRY(DATA, UINT8),
    [FW_BOOL] = FW_CUDNN_ENTRY(DATA, INT8),       [FW_I64] = FW_CUDNN_ENTRY(DATA, INT64),
    [FW_I4] = FW_CUDNN_ENTRY(DATA, INT4),         [FW_CUDNN_BIT] = FW_CUDNN_ENTRY(DATA, BOOLEAN),
};

bool fw_cudnn_has_type(fw_dtype type) { return types[type].name; }

void fw_cudnn_add_row(fw_cudnn_writer *writer, fw_cudnn_row_kind kind, int type, int32_t key, int64_t value) {
    FW_PUSH(writer->arena, writer->rows, (fw_cudnn_row){(int16_t)kind, (int16_t)type, key, value});
}

static void add_element(fw_cudnn_writer *writer, int64_t bits) {
    fw_cudnn_add_row(writer, FW_CUDNN_ELEMENT, 0, 0, bits);
}

fw_cudnn_id fw_cudnn_begin(fw_cudnn_writer *writer, fw_cudnn_constant kind) {
    fw_cudnn_add_row(writer, FW_CUDNN_DESCRIPTOR, 0, kind.value, 0);
    writer->kind = kind.name;
    fw_text_printf(&writer->text, "\n  %%%d = %s", ++writer->descriptor, kind.name);
    return writer->descriptor;
}

/* The text leaves out the descriptor's name, with which an attribute's begins. */
static void begin_attribute(fw_cudnn_writer *writer, fw_cudnn_constant attribute, cudnnBackendAttributeType_t type) {
    fw_cudnn_add_row(writer, FW_CUDNN_ATTRIBUTE, (int)type, attribute.value, 0);
    size_t length = strlen(writer->kind);
    bool repeats_kind = !strncmp(attribute.name, writer->kind, length) && attribute.name[length] == '_';
    fw_text_printf(&writer->text, " %s=", attribute.name + (repeats_kind ? length + 1 : 0));
}

void fw_cudnn_set_flag(fw_cudnn_writer *writer, fw_cudnn_constant attribute) {
    begin_attribute(writer, attribute, CUDNN_TYPE_BOOLEAN);
    add_element(writer, true);
    fw_text_add(&writer->text, "true");
}

static int64_t position_of_size(fw_cudnn_writer *writer, fw_dim size) {
    size_t position = 0;
    while (position < writer->call.sizes.count && writer->call.sizes.items[position] != size) position++;
    if (position == writer->call.sizes.count) FW_PUSH(writer->arena, writer->call.sizes, size);
    return (int64_t)position;
}

static void add_integer(fw_cudnn_writer *writer, fw_dim value) {
    if (fw_dim_is_number(value))
        add_element(writer, value);
    else
        fw_cudnn_add_row(writer, FW_CUDNN_SIZE_ELEMENT, 0, 0, position_of_size(writer, value));
}

void fw_cudnn_set_integer(fw_cudnn_writer *writer, fw_cudnn_constant attribute, fw_dim value) {
    begin_attribute(writer, attribute, CUDNN_TYPE_INT64);
    add_integer(writer, value);
    fw_size_print(&writer->text, writer->sizes, value);
}

static void set_list(fw_cudnn_writer *writer, fw_cudnn_constant attribute, cudnnBackendAttributeType_t type,
                     const fw_dim *values, size_t count) {
    begin_attribute(writer, attribute, type);
    for (size_t i = 0; i < count; i++) add_integer(writer, values[i]);
    fw_text_add(&writer->text, fw_size_list_text(writer->arena, writer->sizes, values, count));
}

void fw_cudnn_set_integers(fw_cudnn_writer *writer, fw_cudnn_constant attribute, const fw_dim *values, size_t count) {
    set_list(writer, attribute, CUDNN_TYPE_INT64, values, count);
}

void fw_cudnn_set_short_integers(fw_cudnn_writer *writer, fw_cudnn_constant attribute, const int64_t *values,
                                 size_t count) {
    set_list(writer, attribute, CUDNN_TYPE_INT32, values, count);
}

void fw_cudnn_set_fractions(fw_cudnn_writer *writer, fw_cudnn_constant attribute, const cudnnFraction_t *values,
                            size_t count) {
    begin_attribute(writer, attribute, CUDNN_TYPE_FRACTION);
    for (size_t i = 0; i < count; i++) {
        add_element(writer, values[i].numerator);
        add_element(writer, values[i].denominator);
        fw_text_printf(&writer->text, "%s%" PRId64, i ? "," : "[", values[i].numerator);
        if (values[i].denominator != 1) fw_text_printf(&writer->text, "/%" PRId64, values[i].denominator);
    }
    fw_text_add(&writer->text, "]");
}

void fw_cudnn_set_real(fw_cudnn_writer *writer, fw_cudnn_constant attribute, fw_dtype type, double value) {
    begin_attribute(writer, attribute, type == FW_F32 ? CUDNN_TYPE_FLOAT : CUDNN_TYPE_DOUBLE);
    add_element(writer, (int64_t)fw_encode(type, (fw_scalar){.real = value}));
    fw_print_double(&writer->text, value);
}

void fw_cudnn_set_enum(fw_cudnn_writer *writer, fw_cudnn_constant attribute, cudnnBackendAttributeType_t type,
                       fw_cudnn_constant value) {
    begin_attribute(writer, attribute, type);
    add_element(writer, value.value);
    fw_text_add(&writer->text, value.name);
}

void fw_cudnn_set_type(fw_cudnn_writer *writer, fw_cudnn_constant attribute, fw_dtype type) {
    fw_cudnn_set_enum(writer, attribute, CUDNN_TYPE_DATA_TYPE,
                      fw_cudnn_has_type(type) ? types[type] : (fw_cudnn_constant){-1, "?"});
}

void fw_cudnn_refer_to_all(fw_cudnn_writer *writer, fw_cudnn_constant attribute, const fw_cudnn_id *others,
                           size_t count) {
    begin_attribute(writer, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    for (size_t i = 0; i < count; i++) {
        add_element(writer, others[i]);
        fw_text_printf(&writer->text, "%s%%%d", i ? "," : "", others[i]);
    }
}

void fw_cudnn_refer(fw_cudnn_writer *writer, fw_cudnn_constant attribute, fw_cudnn_id other) {
    fw_cudnn_refer_to_all(writer, attribute, &other, 1);
}

static void bind(fw_cudnn_writer *writer, fw_cudnn_row_kind kind, fw_buffer buffer, fw_dtype type, const char *label) {
    fw_cudnn_add_row(writer, kind, (int)type, writer->descriptor, (int64_t)writer->call.buffers.count);
    FW_PUSH(writer->arena, writer->call.buffers, buffer);
    fw_text_printf(&writer->text, " <- %s", label);
    if (buffer.offset != 0)
        fw_text_printf(&writer->text, " + %s bytes", fw_size_text(writer->arena, writer->sizes, buffer.offset));
}

void fw_cudnn_bind_buffer(fw_cudnn_writer *writer, fw_buffer buffer, const char *label) {
    bind(writer, FW_CUDNN_BIND_BUFFER, buffer, FW_NO_TYPE, label);
}

void fw_cudnn_bind_scalar(fw_cudnn_writer *writer, fw_buffer buffer, fw_dtype own, fw_dtype passed, const char *label) {
    bind(writer, passed == FW_F32 ? FW_CUDNN_BIND_REAL : FW_CUDNN_BIND_INTEGER, buffer, own, label);
}

void fw_cudnn_bind_size(fw_cudnn_writer *writer, fw_dim size, fw_dtype passed) {
    if (fw_dim_is_number(size))
        fw_cudnn_add_row(writer, FW_CUDNN_BIND_LITERAL, 0, writer->descriptor,
                         (int64_t)fw_encode(passed, fw_convert((fw_scalar){.integer = size}, FW_I64, passed)));
    else
        fw_cudnn_add_row(writer, FW_CUDNN_BIND_SIZE, (int)passed, writer->descriptor, position_of_size(writer, size));
    fw_text_printf(&writer->text, " <- %s", fw_size_text(writer->arena, writer->sizes, size));
}

void fw_cudnn_bind_real(fw_cudnn_writer *writer, float value) {
    fw_cudnn_add_row(writer, FW_CUDNN_BIND_LITERAL, 0, writer->descriptor,
                     (int64_t)fw_encode(FW_F32, (fw_scalar){.real = value}));
    fw_text_add(&writer->text, " <- ");
    fw_print_float(&writer->text, value);
}
