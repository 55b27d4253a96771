/* Matrix products: batched, and grouped by expert. Sums are kept in double, whatever the compute type. */
#include "base/integer.h"
#include "tests/cudnn/fake/operation.h"

enum { HEAD_AXIS = 1 };

/* `result` is `row` times the first `depth` rows and `columns` columns of a matrix whose rows have `width` elements. */
static void multiply_row(double *restrict result, const double *row, const double *matrix, int64_t depth,
                         int64_t columns, int64_t width) {
    for (int64_t n = 0; n < columns; n++) result[n] = 0;
    for (int64_t k = 0; k < depth; k++)
        for (int64_t n = 0; n < columns; n++) result[n] += row[k] * matrix[k * width + n];
}

static void fill(const tensor *t, double value) {
    for (int64_t i = 0, count = element_count(&t->shape); i < count; i++) t->values[i] = value;
}

static shape batch_of(const tensor *t) {
    shape batch = t->shape;
    batch.rank -= 2;
    return batch;
}

static shape product_shape(const tensor *a, const tensor *b) {
    int rank = a->shape.rank;
    REQUIRE((rank == 3 || rank == 4) && b->shape.rank == rank, "a matmul's operands must both have rank 3 or 4");
    REQUIRE(a->shape.dims[rank - 1] == b->shape.dims[rank - 2], "the inner dims of tensors %lld and %lld differ",
            a->uid, b->uid);
    shape c = a->shape;
    c.dims[rank - 1] = b->shape.dims[rank - 1];
    for (int axis = 0; axis < rank - 2; axis++) {
        int64_t least = fw_lesser(a->shape.dims[axis], b->shape.dims[axis]);
        c.dims[axis] = fw_greater(a->shape.dims[axis], b->shape.dims[axis]);
        REQUIRE(least == 1 || least == c.dims[axis] || (axis == HEAD_AXIS && c.dims[axis] % least == 0),
                "tensors %lld and %lld do not agree on batch axis %d", a->uid, b->uid, axis);
    }
    return c;
}

static void multiply(const operation *op, fw_arena *scratch) {
    const tensor *a = TENSOR(op, MATMUL_ADESC), *b = TENSOR(op, MATMUL_BDESC), *c = TENSOR(op, MATMUL_CDESC);
    int down = c->shape.rank - 2, across = down + 1;
    int64_t rows = c->shape.dims[down], columns = c->shape.dims[across], depth = a->shape.dims[across];
    shape batch = batch_of(c), a_batch = batch_of(a), b_batch = batch_of(b);
    const int64_t *a_index = covering_indices(scratch, &a_batch, &batch);
    const int64_t *b_index = covering_indices(scratch, &b_batch, &batch);
    fill(c, GET(SETTING(op, MATMUL_DESC)->other, MATMUL_PADDING_VALUE)->real);
    for (int64_t i = 0, count = element_count(&batch); i < count; i++) {
        int64_t entry = i / (count / batch.dims[0]);
        int64_t m = length_at(TENSOR(op, MATMUL_GEMM_M_OVERRIDE_DESC), entry, rows);
        int64_t n = length_at(TENSOR(op, MATMUL_GEMM_N_OVERRIDE_DESC), entry, columns);
        int64_t k = length_at(TENSOR(op, MATMUL_GEMM_K_OVERRIDE_DESC), entry, depth);
        for (int64_t row = 0; row < m; row++)
            multiply_row(&c->values[(i * rows + row) * columns], &a->values[(a_index[i] * rows + row) * depth],
                         &b->values[b_index[i] * depth * columns], k, n, columns);
    }
}

/* Only a ragged operand needs lengths of its own, to be loaded by. */
static bool spread_overrides(const operation *op) {
    tensor *a = TENSOR(op, MATMUL_ADESC), *b = TENSOR(op, MATMUL_BDESC), *c = TENSOR(op, MATMUL_CDESC);
    const tensor *m = TENSOR(op, MATMUL_GEMM_M_OVERRIDE_DESC), *n = TENSOR(op, MATMUL_GEMM_N_OVERRIDE_DESC);
    const tensor *k = TENSOR(op, MATMUL_GEMM_K_OVERRIDE_DESC);
    shape expected = product_shape(a, b);
    require_shape(op, c, &expected);
    check_lengths(k, c);
    int down = c->shape.rank - 2, across = down + 1;
    int given = give_lengths(c, down, m) + give_lengths(c, across, n);
    if (a->ragged_offsets) given += give_lengths(a, down, m) + give_lengths(a, across, k);
    if (b->ragged_offsets) given += give_lengths(b, down, k) + give_lengths(b, across, n);
    return given;
}

static const schema matmul_schema = {
    SCHEMA_OF(MATMUL),
    {
        FIELD(MATMUL_COMP_TYPE, DATA_TYPE, REQUIRED),
        FIELD(MATMUL_PADDING_VALUE, DOUBLE, OR_FLOAT),
    },
};

const operation_kind matmul_kind = {
    .schema = {SCHEMA_OF(OPERATION_MATMUL),
               {
                   NESTED(OPERATION_MATMUL_DESC, matmul_schema, REQUIRED),
                   INPUT(MATMUL_ADESC, REQUIRED),
                   INPUT(MATMUL_BDESC, REQUIRED),
                   IN_MEMORY(MATMUL_GEMM_M_OVERRIDE_DESC, OPTIONAL),
                   IN_MEMORY(MATMUL_GEMM_N_OVERRIDE_DESC, OPTIONAL),
                   IN_MEMORY(MATMUL_GEMM_K_OVERRIDE_DESC, OPTIONAL),
                   OUTPUT(MATMUL_CDESC, REQUIRED),
               }},
    .evaluate = multiply,
    .spread_lengths = spread_overrides,
};

/* Group g has the rows from its offset to the next group's, and takes expert g mod E. Rows of no group are taken to be
 * left alone, which only cudnn_gpu can confirm. */
static void multiply_groups(const operation *op, fw_arena *scratch) {
    (void)scratch;
    const tensor *tokens = TENSOR(op, MOE_GROUPED_MATMUL_TOKEN_DESC),
                 *weights = TENSOR(op, MOE_GROUPED_MATMUL_WEIGHT_DESC);
    const tensor *offsets = TENSOR(op, MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC);
    const tensor *indices = TENSOR(op, MOE_GROUPED_MATMUL_TOKEN_INDEX_DESC),
                 *y = TENSOR(op, MOE_GROUPED_MATMUL_OUTPUT_DESC);
    REQUIRE(SETTING(op, MOE_GROUPED_MATMUL_MODE)->integer ==
                (indices ? CUDNN_MOE_GROUPED_MATMUL_MODE_GATHER : CUDNN_MOE_GROUPED_MATMUL_MODE_NONE),
            "a grouped matmul must have mode NONE, or GATHER and token indices");
    int64_t experts = weights->shape.dims[0], depth = weights->shape.dims[1], columns = weights->shape.dims[2];
    int64_t token_count = tokens->shape.dims[1], groups = offsets->shape.dims[0];
    int64_t rows = indices ? indices->shape.dims[1] : token_count;
    require_shape(op, weights, &(shape){3, {experts, depth, columns}});
    require_shape(op, tokens, &(shape){3, {1, token_count, depth}});
    require_shape(op, offsets, &(shape){3, {groups, 1, 1}});
    require_shape(op, indices, &(shape){3, {1, rows, 1}});
    require_shape(op, y, &(shape){3, {1, rows, columns}});
    REQUIRE(offsets->type == FW_I32 && (!indices || indices->type == FW_I32),
            "offsets and token indices must be INT32");
    REQUIRE(groups % experts == 0, "the groups must be a multiple of the experts");
    for (int64_t group = 0; group < groups; group++) {
        int64_t first = (int64_t)offsets->values[group];
        int64_t end = group + 1 < groups ? (int64_t)offsets->values[group + 1] : rows;
        REQUIRE(first >= 0 && first <= end && end <= rows, "the offsets of the groups must rise within the rows");
        for (int64_t row = first; row < end; row++) {
            int64_t token = indices ? (int64_t)indices->values[row] : row;
            REQUIRE(token >= 0 && token < token_count, "there is no token %lld", (long long)token);
            multiply_row(&y->values[row * columns], &tokens->values[token * depth],
                         &weights->values[group % experts * depth * columns], depth, columns, columns);
        }
    }
}

const operation_kind grouped_matmul_kind = {
    .schema = {SCHEMA_OF(OPERATION_MOE_GROUPED_MATMUL),
               {
                   FIELD(OPERATION_MOE_GROUPED_MATMUL_MODE, MOE_GROUPED_MATMUL_MODE, REQUIRED),
                   FIELD(OPERATION_MOE_GROUPED_MATMUL_MATH_PREC, DATA_TYPE, REQUIRED),
                   FIELD(OPERATION_MOE_GROUPED_MATMUL_TOP_K, INT32, OPTIONAL),
                   INPUT(MOE_GROUPED_MATMUL_TOKEN_DESC, REQUIRED),
                   INPUT(MOE_GROUPED_MATMUL_WEIGHT_DESC, REQUIRED),
                   INPUT(MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC, REQUIRED),
                   INPUT(MOE_GROUPED_MATMUL_TOKEN_INDEX_DESC, OPTIONAL),
                   OUTPUT(MOE_GROUPED_MATMUL_OUTPUT_DESC, REQUIRED),
               }},
    .evaluate = multiply_groups,
    .keeps_what_it_skips = true,
};
