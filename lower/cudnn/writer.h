/* Writing a cuDNN call's script, and beside it the same as text: one descriptor a line. */
#ifndef FW_LOWER_CUDNN_WRITER_H
#define FW_LOWER_CUDNN_WRITER_H

#include "runtime/cudnn/script.h"

#include <cudnn_graph.h>

/* A constant of cuDNN, and its name without the prefix that its whole enum has. */
typedef struct {
    int value;
    const char *name;
} fw_cudnn_constant;

/* The first is for tables. */
#define FW_CUDNN_ENTRY(prefix, name) {CUDNN_##prefix##_##name, #name}
#define FW_CUDNN(prefix, name) ((fw_cudnn_constant){CUDNN_##prefix##_##name, #name})
#define FW_CUDNN_BARE(name) ((fw_cudnn_constant){CUDNN_##name, #name})
#define FW_CUDNN_KIND(name) ((fw_cudnn_constant){CUDNN_BACKEND_##name##_DESCRIPTOR, #name})

/* Stands for cuDNN's BOOLEAN wherever an fw_dtype is taken. It packs eight to a byte, so a bool in memory is INT8. */
#define FW_CUDNN_BIT FW_NO_TYPE

/* A call with another type can be written, but must then be refused. */
bool fw_cudnn_has_type(fw_dtype type);

/* A descriptor's number, which is also a tensor's UID. 0 is none. */
typedef int32_t fw_cudnn_id;

/* Start one as {arena, sizes, .text.arena = arena}. */
typedef struct {
    fw_arena *arena;
    const fw_sizes *sizes;
    fw_text text;
    FW_VEC(fw_cudnn_row) rows;
    fw_library_call call;
    fw_cudnn_id descriptor; /* the one being written */
    const char *kind;       /* its type's name */
} fw_cudnn_writer;

/* The functions below it set this descriptor's attributes, so whatever it refers to is written first. */
fw_cudnn_id fw_cudnn_begin(fw_cudnn_writer *writer, fw_cudnn_constant kind);
void fw_cudnn_set_flag(fw_cudnn_writer *writer, fw_cudnn_constant attribute);
void fw_cudnn_set_integer(fw_cudnn_writer *writer, fw_cudnn_constant attribute, fw_dim value);
void fw_cudnn_set_integers(fw_cudnn_writer *writer, fw_cudnn_constant attribute, const fw_dim *values, size_t count);
/* As 32 bits each. */
void fw_cudnn_set_short_integers(fw_cudnn_writer *writer, fw_cudnn_constant attribute, const int64_t *values,
                                 size_t count);
void fw_cudnn_set_fractions(fw_cudnn_writer *writer, fw_cudnn_constant attribute, const cudnnFraction_t *values,
                            size_t count);
/* `type` is f32 or f64. */
void fw_cudnn_set_real(fw_cudnn_writer *writer, fw_cudnn_constant attribute, fw_dtype type, double value);
void fw_cudnn_set_enum(fw_cudnn_writer *writer, fw_cudnn_constant attribute, cudnnBackendAttributeType_t type,
                       fw_cudnn_constant value);
void fw_cudnn_set_type(fw_cudnn_writer *writer, fw_cudnn_constant attribute, fw_dtype type);
void fw_cudnn_refer(fw_cudnn_writer *writer, fw_cudnn_constant attribute, fw_cudnn_id other);
void fw_cudnn_refer_to_all(fw_cudnn_writer *writer, fw_cudnn_constant attribute, const fw_cudnn_id *others,
                           size_t count);

/* Each gives the tensor being written its data. `label` is for the text. */
void fw_cudnn_bind_buffer(fw_cudnn_writer *writer, fw_buffer buffer, const char *label);
/* A by-value scalar of type `own`, for a tensor of type `passed`, which is f32 or an integer. */
void fw_cudnn_bind_scalar(fw_cudnn_writer *writer, fw_buffer buffer, fw_dtype own, fw_dtype passed, const char *label);
void fw_cudnn_bind_real(fw_cudnn_writer *writer, float value);
void fw_cudnn_bind_size(fw_cudnn_writer *writer, fw_dim size, fw_dtype passed);

/* Appends a row, and nothing to the text. */
void fw_cudnn_add_row(fw_cudnn_writer *writer, fw_cudnn_row_kind kind, int type, int32_t key, int64_t value);

#endif
