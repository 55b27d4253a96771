/* Pooling as a part of other work. */
#ifndef FW_LOWER_CUDNN_RESAMPLE_H
#define FW_LOWER_CUDNN_RESAMPLE_H

#include "lower/cudnn/graph.h"

/* The maximum of each `window` rows of an image that hold at least one of x's. So y has window - 1 more rows than x. */
void fw_cudnn_slide_maximum(fw_cudnn_graph *graph, fw_cudnn_value x, int64_t window, fw_cudnn_value y);

#endif
