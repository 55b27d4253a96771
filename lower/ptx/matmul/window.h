/* An operand of a convolution as TMA's im2col mode reads it: each row of a tile is the channels of one pixel, and the
 * rows follow a window's places, all at one tap. */
#ifndef FW_LOWER_PTX_MATMUL_WINDOW_H
#define FW_LOWER_PTX_MATMUL_WINDOW_H

#include "lower/ptx/matmul/contraction.h"
#include "lower/ptx/matmul/strided.h"

typedef struct {
    fw_strided image; /* its axes are the channels, the spatial ones from the last, and the samples */
    fw_sliding sliding;
    int pixel_axis; /* of the operand's set; the other of its first two runs along the channels */
    /* In that set's coordinates */
    const fw_expressions *set;
    fw_dim channel, taps[FW_MAX_IM2COL_AXES];
    fw_dim sample; /* of pixel 0 */
} fw_windowed;

/* NULL unless `load`, with zeros where the factor is absent, is what such a copy gives. */
fw_windowed *fw_find_windowed(const fw_task *task, fw_expressions *set, const fw_factor *factor, const fw_expr *load);
/* Whether its boxes can fill a tile of that shape. */
bool fw_windowed_fits(const fw_windowed *windowed, const fw_shared_tile *tile);
kb_value fw_windowed_map(fw_kernel *kernel, const fw_windowed *windowed, const fw_shared_tile *tile, int rows);
/* The copy whose box starts at a point of the set. */
ptx_box fw_windowed_box(fw_kernel *kernel, const fw_windowed *windowed, const fw_point *corner);

#endif
