/* The state of a running launch: clusters of blocks of warps. */
#ifndef FW_RUNTIME_EMULATOR_MACHINE_H
#define FW_RUNTIME_EMULATOR_MACHINE_H

#include "base/random.h"
#include "runtime/emulator/context.h"
#include "runtime/emulator/order.h"

enum {
    EMU_NAMED_BARRIERS = 16,
    EMU_BLOCK_MBARRIERS = 128,
    EMU_WARPGROUP_WARPS = 4,
    EMU_TRACKED_WGMMAS = 256,
    EMU_CHUNK = 16, /* bytes; the unit of swizzles, bulk copies and matrix rows */
};

#define EMU_ALL_LANES UINT32_MAX

typedef struct emu_block emu_block;
typedef struct emu_cluster emu_cluster;

typedef struct {
    uint32_t offset, agent;
    uint32_t expected, pending, phase;
    int64_t bytes;     /* expected and not yet landed */
    uint32_t finished; /* phases ever, through any number of mbarrier.init: its time as an agent */
    emu_stamp initialised;
    emu_knowledge *gathering, *released;
} emu_mbarrier;

/* Why lanes are parked. They may run again once `*counter` differs from `value`. */
typedef struct {
    const uint32_t *counter; /* NULL for lanes that can run */
    uint32_t value;
    const char *cause;
    const emu_instruction *instruction;
    const emu_mbarrier *mbarrier;
    bool polls; /* the instruction gave an answer, and the program may well go on without the event */
} emu_wait;

/* Lanes of one warp that stand at the same instruction. */
typedef struct {
    emu_mask lanes;
    uint32_t place;
    emu_wait wait;
} emu_path;

/* How a register stands with wgmma. Each field is a count of wgmmas or of fences. */
typedef struct {
    uint32_t accumulated_by, read_by;
    uint32_t needs_fence;
} emu_register_use;

struct emu_warp {
    emu_row *rows;
    emu_mask active, live; /* the lanes now running, and all that have not exited */
    uint32_t next;         /* the running lanes' next instruction */
    uint32_t meeting;      /* once they reach this place, other lanes get their turn */
    uint32_t path_count;   /* the live lanes that are not running */
    const emu_instruction *instruction;
    emu_block *block;
    emu_cluster *cluster;
    uint32_t index, agent; /* in its block; of its threads, with its queues next */
    emu_knowledge *clock;
    emu_mask carry;
    uint8_t *local; /* one lane's after another */
    uint32_t register_limit;
    emu_mask cluster_arrived, cluster_unwaited;
    uint32_t awaited_earlier_grid; /* its time when it ran griddepcontrol.wait or learnt that another had; else zero */
    uint64_t polled[8];            /* the address that each of a few instructions last polled */

    emu_register_use *register_uses; /* NULL in a kernel without wgmma */
    uint32_t wgmma_fences, wgmmas_done;
    uint32_t wgmma_issue_times[EMU_TRACKED_WGMMAS];

    emu_path paths[EMU_LANES];
    emu_queue copies, bulk_stores, wgmmas;
};

typedef struct {
    uint32_t arrived, expected; /* warps; zero expected means all that live */
    uint32_t waiting;           /* a bit for each warp */
    uint32_t generation;
    emu_knowledge *gathering;
} emu_named_barrier;

struct emu_block {
    emu_cluster *cluster;
    uint32_t rank, index[3];
    emu_warp *warps;
    uint32_t live_warps;

    uint8_t *shared;
    uint8_t *grains; /* for each chunk of it, the bytes that one cell of the shadow covers; zero while untouched */
    struct emu_cell *cells;
    emu_knowledge *visits;   /* all accesses that must be over before the block exits */
    emu_knowledge *departed; /* what its exited warps knew */

    emu_named_barrier barriers[EMU_NAMED_BARRIERS];
    emu_mbarrier mbarriers[EMU_BLOCK_MBARRIERS];
    uint32_t mbarrier_count;
    uint32_t free_registers; /* for each lane of a warp */
};

/* The end of asynchronous work that signals an mbarrier: an arrival, or else the bytes of a copy. */
typedef struct {
    emu_warp *warp;
    const emu_instruction *instruction;
    unsigned lane;
    uint64_t due;
    emu_block *block;
    emu_mbarrier *mbarrier;
    uint32_t arrivals, copies_done;
    uint32_t offset, size, swizzle_width;
} emu_event;

typedef struct {
    fw_arena *arena;
    emu_context *context;
    const emu_function *kernel;
    uint32_t grid[3], block[3], cluster[3];
    uint32_t block_threads, block_warps, cluster_blocks;
    uint32_t dynamic_shared_start, shared_end;
    uint8_t *parameters;
    bool may_start_early; /* before the launch ahead of it has finished */
    fw_random random;
    emu_allocation *recent_allocation;
    uint32_t progress; /* counts whatever might end another thread's wait */
    jmp_buf escape;
    fw_status fault;
} emu_launch;

struct emu_cluster {
    emu_launch *launch;
    emu_block *blocks;
    emu_warp *warps;
    uint32_t warp_count, live_blocks;
    uint32_t agent_count, agent_capacity;
    uint32_t generation; /* of the cluster's barrier */
    emu_knowledge *gathering, *released;
    emu_knowledge *flags; /* released by strong accesses to shared memory */
    FW_VEC(emu_event) events;
    uint64_t turn;
};

/* launch.c */

FW_MUST_USE fw_status emu_launch_kernel(fw_arena *scratch, const emu_function *kernel, const CUlaunchConfig *config,
                                        void **arguments);
uint32_t emu_blocks_per_multiprocessor(const emu_function *kernel, uint64_t threads, uint64_t dynamic_shared);
FW_MUST_USE fw_status emu_resident_clusters(const emu_function *kernel, const CUlaunchConfig *config, int *out);

/* cluster.c */

emu_cluster *emu_cluster_new(emu_launch *launch);
/* Makes it the cluster with this index in the grid, about to start. */
void emu_cluster_start(emu_cluster *cluster, uint64_t index);
emu_knowledge *emu_clock_new(const emu_cluster *cluster);
void emu_clock_clear(const emu_cluster *cluster, emu_knowledge *clock);
void emu_exit(emu_warp *warp, emu_mask lanes);

/* special_register.c */

uint64_t emu_special_register(const emu_warp *warp, unsigned lane, uint32_t index);
uint32_t emu_thread_index(const emu_warp *warp, unsigned lane, unsigned axis);

/* scheduler.c */

/* Runs until every block has exited (true) or nothing in the cluster can go on (false). */
bool emu_cluster_run(emu_cluster *cluster);
/* Sends running lanes to another instruction. */
void emu_branch(emu_warp *warp, emu_mask lanes, uint32_t place);
/* Parks running lanes until `*wait.counter` changes. Then they go on, or with emu_retry run this instruction again. */
void emu_park(emu_warp *warp, emu_mask lanes, emu_wait wait);
void emu_retry(emu_warp *warp, emu_mask lanes, emu_wait wait);
/* Lands the event now or later, as the seed decides. */
void emu_schedule(emu_warp *warp, unsigned lane, emu_event event);

/* report.c */

/* Ends the launch with a report on the warp's current instruction. */
_Noreturn FW_PRINTF(3, 4) void emu_fault(const emu_warp *warp, unsigned lane, const char *format, ...);
_Noreturn void emu_report_deadlock(const emu_cluster *cluster);
/* Such as "a wgmma of warp 4 (line 120)". A line of zero is left out. */
const char *emu_describe_stamp(const emu_cluster *cluster, emu_stamp stamp);

/* instructions/ */

/* Releases the barriers that waited only for lanes that have now exited. */
void emu_recount_barriers(emu_block *block);
void emu_land(emu_event event);
/* Checks and records the registers of an instruction other than wgmma. */
void emu_track_registers(emu_warp *warp, const emu_instruction *instruction, unsigned lane);

static inline unsigned emu_first_lane(emu_mask lanes) { return (unsigned)__builtin_ctz(lanes); }

static inline const uint64_t *emu_source(const emu_warp *warp, const emu_operand *operand) {
    return operand->constant ? operand->constant : warp->rows[operand->row];
}

static inline uint64_t *emu_destination(const emu_warp *warp, const emu_operand *operand) {
    return warp->rows[operand->row];
}

/* One lane's value of an operand of the current instruction. For an address it includes the offset. */
static inline uint64_t emu_value(const emu_warp *warp, unsigned operand_index, unsigned lane) {
    const emu_operand *operand = &warp->instruction->operands[operand_index];
    return emu_source(warp, operand)[lane] + operand->offset;
}

/* The lanes in which a predicate holds. */
static inline emu_mask emu_truth(const emu_warp *warp, const emu_operand *predicate) {
    const uint64_t *values = emu_source(warp, predicate);
    emu_mask truth = 0;
    for (unsigned lane = 0; lane < EMU_LANES; lane++) truth |= (emu_mask)(values[lane] & 1) << lane;
    return predicate->negated ? ~truth : truth;
}

/* Hands all that the warp has done and seen so far to whoever later acquires `clock`. */
static inline void emu_release(emu_warp *warp, emu_knowledge *clock) {
    emu_join(clock, warp->clock, warp->cluster->agent_count);
    warp->clock[warp->agent].seen++;
    warp->cluster->launch->progress++;
}

static inline void emu_acquire(emu_warp *warp, const emu_knowledge *clock) {
    emu_join(warp->clock, clock, warp->cluster->agent_count);
}

#endif
