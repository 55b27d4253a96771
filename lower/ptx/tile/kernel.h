/* A kernel being generated: its builder, its arguments, and its indices.
 *
 * Indices stay size expressions for as long as possible, over the named sizes and over variables bound to run-time
 * values. Bounds, alignment and adjacency are read off the expressions, and instructions are emitted only for the final
 * addresses and predicates, in 32 bits where the bounds allow. */
#ifndef FW_LOWER_PTX_TILE_KERNEL_H
#define FW_LOWER_PTX_TILE_KERNEL_H

#include "base/map.h"
#include "lower/ptx/builder/ptx.h"
#include "runtime/plan.h"

typedef struct {
    fw_arena *arena;
    kb *k;
    const fw_target *target;
    fw_sizes *sizes;
    size_t named_size_count; /* the pool's first variables, which are the plan's */
    fw_launch launch;
    int least_blocks;
    fw_dim thread, block; /* threadIdx.x and blockIdx.x */
    bool has_lost_index;  /* one outgrew the limits of size expressions, so the kernel must not be used */
    kb_value cluster_barriers;
    int cluster_exchanges;
    fw_map values, pointers, chunks, fields;
    fw_map custom_code; /* from the address of a custom op's node to its instructions */
} fw_kernel;

/* `sizes` extends the plan's pool. `blocks` is the most that the grid can hold. */
fw_kernel *fw_kernel_new(fw_arena *arena, const fw_target *target, fw_sizes *sizes, size_t named_size_count,
                         int threads, fw_dim blocks);
/* Must come before the first access to global memory, since the kernel may start while the one before it runs. */
void fw_await_inputs(fw_kernel *kernel);

/* A variable for an integer that is known to lie in 0..most. */
fw_dim fw_bind_index(fw_kernel *kernel, kb_value value, int64_t most);
/* The same for a count below `limit`. */
fw_dim fw_bind_below(fw_kernel *kernel, kb_value value, fw_dim limit);
/* KB_I32 if every value of it fits with room to add a step, else KB_I64. */
kb_type fw_index_type(const fw_kernel *kernel, fw_dim index);
/* As KB_PRED, whether it is not zero. */
kb_value fw_index(fw_kernel *kernel, fw_dim index, kb_type type);

/* `bytes` past the start of a buffer. */
ptx_address fw_global_address(fw_kernel *kernel, fw_buffer buffer, fw_dim bytes);
ptx_address fw_shared_address(fw_kernel *kernel, kb_value base, fw_dim bytes);
/* The bits of a by-value scalar, as 64. */
kb_value fw_scalar_argument(fw_kernel *kernel, fw_buffer scalar);
kb_value fw_map_argument(fw_kernel *kernel, fw_buffer buffer, const fw_tensor_map *map);

/* Threads that work on a tile together: the whole block, or a role within it. */
typedef struct {
    fw_dim thread; /* counted within the team */
    fw_dim block;  /* the rank in the cluster, for tiles that span one */
    int threads;
    kb_value barrier;
    fw_dim number; /* among the block's teams that run the same code at their own pace */
} fw_team;

fw_team fw_whole_block(fw_kernel *kernel);
/* The warp's number in its block, in a form that shows ptxas that all lanes take one branch and hold one descriptor. */
fw_dim fw_uniform_warp(fw_kernel *kernel);
void fw_sync_team(fw_kernel *kernel, const fw_team *team);
/* Thread 0 initialises that many barriers in shared memory; the block must synchronise before it uses them. */
kb_value fw_make_barriers(fw_kernel *kernel, int count, int arrivals);
/* The whole team waits until other blocks have sent that many bytes to a barrier that expects one arrival. */
void fw_await_bytes(fw_kernel *kernel, const fw_team *team, kb_value barrier, int bytes, kb_value parity);
/* Shared memory for values that are written, synchronised on and read. In a loop it alternates between two buffers, so
 * that one barrier a trip is enough; `visit` is from kb_count_visits. */
kb_value fw_exchange_buffer(fw_kernel *kernel, const fw_team *team, int bytes, kb_value visit);

#endif
