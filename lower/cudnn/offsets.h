/* Offsets may fall, and each then counts as the one before it. cuDNN would take them as they are. */
#ifndef FW_LOWER_CUDNN_OFFSETS_H
#define FW_LOWER_CUDNN_OFFSETS_H

#include "lower/cudnn/fusion.h"

/* Where the first `count` of the offsets lie once a side call has made them rise. They may then be f32. */
fw_cudnn_place fw_cudnn_rising(const fw_cudnn_fusion *fusion, fw_tensor offsets, fw_dim count);
/* Those from `first` on, as a tensor of another call. */
fw_cudnn_value fw_cudnn_offsets_from(fw_cudnn_graph *graph, fw_cudnn_place offsets, fw_dim first,
                                     fw_cudnn_layout layout);

#endif
