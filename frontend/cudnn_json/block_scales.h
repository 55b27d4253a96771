/* Block scales, which may be padded, and stored in the tiles that cuDNN calls F8_128x4. */
#ifndef FW_FRONTEND_CUDNN_JSON_BLOCK_SCALES_H
#define FW_FRONTEND_CUDNN_JSON_BLOCK_SCALES_H

#include "frontend/cudnn_json/dump.h"

/* x times the scales at the port. `block` has an extent for each of x's last axes. */
fw_tensor fw_dequantized(fw_dumped_node *node, fw_tensor x, const char *scale_port, fw_dims block);

#endif
