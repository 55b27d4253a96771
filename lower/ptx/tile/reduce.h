/* Reducing a register tile along any of its axes, in a fixed order. Within a warp, thread digits must be powers of two.
 */
#ifndef FW_LOWER_PTX_TILE_REDUCE_H
#define FW_LOWER_PTX_TILE_REDUCE_H

#include "lower/ptx/tile/layout.h"
#include "lower/ptx/tile/reducer.h"

/* A thread's states: one for each combination of its register digits on the axes that are kept. */
typedef struct {
    fw_reducer reducer;
    fw_state *states;
} fw_partial;

int fw_partial_count(const fw_layout *layout, fw_axes reduced);
/* Which of a thread's states a register belongs to. */
int fw_partial_of(fw_sizes *sizes, const fw_layout *layout, fw_axes reduced, int r);

/* Combines the states of a thread's own registers. */
fw_partial fw_fold_registers(fw_kernel *kernel, const fw_layout *layout, fw_axes reduced, const fw_reducer *reducer,
                             const fw_state *states);
/* Must open a kernel whose tiles span a cluster, for as many exchanges as its code holds. */
void fw_prepare_cluster(fw_kernel *kernel, int exchanges);
/* Combines across threads and blocks, leaving the totals in every thread. The partials share one round of barriers. */
void fw_exchange_partials(fw_kernel *kernel, const fw_team *team, const fw_layout *layout, fw_axes reduced,
                          fw_partial *partials, int count);
/* How many values of each field one exchange passes through shared memory. */
int fw_exchanged_values(const fw_layout *layout, fw_axes reduced);
fw_state fw_shuffle_state(fw_kernel *kernel, const char *mode, fw_state state, int lanes);

#endif
