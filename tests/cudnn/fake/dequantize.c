/* Multiplies each block of a tensor by its scale. */
#include "base/integer.h"
#include "tests/cudnn/fake/operation.h"

/* The sizes are for the last axes. A single one is for the axis on which there are fewer scales than elements. */
static shape block_of(const operation *op, const tensor *x, const tensor *scale) {
    const attribute *sizes = find_attribute(op->descriptor, CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE);
    shape block = {x->shape.rank};
    int first = block.rank - (int)sizes->count;
    REQUIRE(first >= 0, "there are more block sizes than axes");
    while (sizes->count == 1 && first > 0 && scale->shape.dims[first] == x->shape.dims[first]) first--;
    for (int axis = 0; axis < block.rank; axis++) {
        block.dims[axis] = axis >= first && axis < first + sizes->count ? sizes->elements[axis - first].integer : 1;
        REQUIRE(block.dims[axis] > 0, "a block size must be positive");
    }
    return block;
}

static void dequantize(const operation *op, fw_arena *scratch) {
    (void)scratch;
    const tensor *x = TENSOR(op, BLOCK_SCALE_DEQUANTIZE_XDESC), *y = TENSOR(op, BLOCK_SCALE_DEQUANTIZE_YDESC);
    const tensor *scale = TENSOR(op, BLOCK_SCALE_DEQUANTIZE_SCALE_DESC);
    REQUIRE(y->is_virtual, "dequantized tensor %lld must be virtual", y->uid);
    REQUIRE(!SETTING(op, BLOCK_SCALE_DEQUANTIZE_NEG_SCALE)->integer, "what NEG_SCALE does is not known");
    shape block = block_of(op, x, scale), blocks = x->shape;
    for (int axis = 0; axis < blocks.rank; axis++)
        blocks.dims[axis] = fw_divide_up(blocks.dims[axis], block.dims[axis]);
    require_shape(op, scale, &blocks);
    require_shape(op, y, &x->shape);
    position p = {0};
    for (int64_t i = 0, count = element_count(&x->shape); i < count; i++, advance(&x->shape, &p)) {
        int64_t index = 0;
        for (int axis = 0; axis < blocks.rank; axis++)
            index = index * blocks.dims[axis] + p.at[axis] / block.dims[axis];
        /* The tensor cores take it rounded, although it is virtual. */
        y->values[i] = fw_convert((fw_scalar){x->values[i] * scale->values[index]}, FW_F64, y->type).real;
    }
}

const operation_kind dequantize_kind = {
    .schema = {SCHEMA_OF(OPERATION_BLOCK_SCALE_DEQUANTIZE),
               {
                   FIELD(OPERATION_BLOCK_SCALE_DEQUANTIZE_MATH_PREC, DATA_TYPE, REQUIRED),
                   FIELD(OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE, INT32, REQUIRED | LIST),
                   FIELD(OPERATION_BLOCK_SCALE_DEQUANTIZE_NEG_SCALE, BOOLEAN, OPTIONAL),
                   INPUT(BLOCK_SCALE_DEQUANTIZE_XDESC, REQUIRED),
                   INPUT(BLOCK_SCALE_DEQUANTIZE_SCALE_DESC, REQUIRED),
                   OUTPUT(BLOCK_SCALE_DEQUANTIZE_YDESC, REQUIRED),
               }},
    .evaluate = dequantize,
};
