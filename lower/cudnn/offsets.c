#include "lower/cudnn/offsets.h"

#include "base/integer.h"
#include "lower/cudnn/arithmetic.h"

enum { MOST_OFFSETS = 8192, OFFSET_BYTES = 4 };

/* The maxima of the rows of a triangle. */
fw_cudnn_place fw_cudnn_rising(const fw_cudnn_fusion *fusion, fw_tensor offsets, fw_dim count) {
    const fw_cudnn_view *view = fw_cudnn_expect_view(fusion, offsets);
    if (!view) return (fw_cudnn_place){FW_I32, .label = ""};
    fw_cudnn_place given = fw_cudnn_place_of(fusion, view);
    bool is_contiguous = fw_cudnn_is_row_major(view, fw_type_of(fusion->body, offsets));
    fw_cudnn_expect(fusion, given.type == FW_I32 && is_contiguous, "cuDNN needs %s to be i32 without gaps",
                    given.label);
    if (count == 1) return given;
    fw_cudnn_expect(fusion, fw_dim_least(fusion->body, count) > 1 && fw_dim_most(fusion->body, count) <= MOST_OFFSETS,
                    "cuDNN is given one offset, or always from 2 to %d", MOST_OFFSETS);
    fw_cudnn_graph *side = fw_cudnn_side_call(fusion, count, count);
    fw_cudnn_make_image(side);
    fw_cudnn_value row = fw_cudnn_count_along(side, FW_CUDNN_IMAGE_ROWS);
    fw_cudnn_value is_earlier =
        fw_cudnn_compute(side, FW_CUDNN_OPERATION(CMP_GE, row, fw_cudnn_count_along(side, FW_CUDNN_IMAGE_COLUMNS)));
    fw_cudnn_value each = fw_cudnn_in_memory(side, given, fw_cudnn_packed(side, (const fw_dim[]){1, count, 1, 1}));
    fw_cudnn_value triangle = fw_cudnn_compute(side, FW_CUDNN_OPERATION(MUL, is_earlier, each));
    fw_cudnn_place maxima = fw_cudnn_scratch(fusion, FW_F32, count, "rising offsets");
    fw_cudnn_reduce(side, FW_CUDNN(REDUCE_TENSOR, MAX), triangle,
                    fw_cudnn_in_memory(side, maxima, fw_cudnn_packed(side, (const fw_dim[]){1, 1, count, 1})));
    return maxima;
}

fw_cudnn_value fw_cudnn_offsets_from(fw_cudnn_graph *graph, fw_cudnn_place offsets, fw_dim first,
                                     fw_cudnn_layout layout) {
    fw_dim bytes = fw_size_mul(graph->sizes, first, OFFSET_BYTES);
    offsets.buffer.offset = fw_size_add(graph->sizes, offsets.buffer.offset, bytes);
    offsets.alignment = fw_gcd(offsets.alignment, fw_size_divisor(graph->sizes, bytes));
    return fw_cudnn_in_memory(graph, offsets, layout);
}
