/* A tensor during one execution: its description, its memory, and its values. */
#ifndef FW_TESTS_CUDNN_FAKE_TENSOR_H
#define FW_TESTS_CUDNN_FAKE_TENSOR_H

#include "base/dtype.h"
#include "tests/cudnn/fake/schema.h"
#include "tests/cudnn/fake/shape.h"

typedef struct operation operation;
typedef struct tensor tensor;

struct tensor {
    long long uid;
    shape shape;
    int64_t strides[MOST_AXES], alignment;
    fw_dtype type;
    bool is_virtual, is_by_value;

    void *data;
    const tensor *ragged_offsets;     /* where each batch entry starts, in place of the first stride */
    int64_t ragged_unit;              /* the elements that an offset of 1 stands for */
    const tensor *lengths[MOST_AXES]; /* of each batch entry, on the axes that have padding */

    const operation *writer;
    int pending_reads;
    /* In row-major order, and never rounded to `type`. A double does not hold every INT64 beyond 2^53. */
    double *values;
    fw_arena *storage; /* of the values */
};

extern const schema tensor_schema;

fw_dtype dtype_of(int64_t cudnn_type);
/* Leaves the ragged offsets to the caller. */
tensor describe_tensor(const descriptor *d);
bool same_layout(const tensor *a, const tensor *b);
void bind_tensor(tensor *t, const descriptor *pack);

/* From memory, as it is now. */
fw_scalar peek(const tensor *t, position p);
double peek_real(const tensor *t, position p);
/* The value of a tensor that must have just one. */
double only_value(const tensor *t);
/* Does nothing for a tensor that is NULL. */
void set_values(const tensor *t, const double *values);

/* Refuses `lengths` unless it is NULL or has a length for each batch entry of `t`. */
void check_lengths(const tensor *lengths, const tensor *t);
/* Gives an axis of `t` these lengths, unless it has some or either is NULL. Says whether it did. */
bool give_lengths(tensor *t, int axis, const tensor *lengths);
/* An extent without its padding: all of it, if `lengths` is NULL. */
int64_t length_at(const tensor *lengths, int64_t batch, int64_t extent);
/* For each element, whether it lies outside the padding of the axes before `end`. */
const bool *within_lengths(fw_arena *arena, const tensor *t, int end);

/* The padding of a ragged tensor has no memory, and reads as NaN. */
void load_values(tensor *t, fw_arena *scratch);
/* Leaves the padding alone. */
void store_values(const tensor *t, fw_arena *scratch);
/* Fills the memory with NaN, or with what stands for it in an integer. */
void poison_memory(const tensor *t, fw_arena *scratch);

#endif
