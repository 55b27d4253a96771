/* What happens before what, by vector clocks.
 *
 * An agent is anything that touches shared memory and has its own count of time: a warp, each of a warp's queues of
 * asynchronous work, and each mbarrier, whose time is its number of finished phases. */
#ifndef FW_RUNTIME_EMULATOR_ORDER_H
#define FW_RUNTIME_EMULATOR_ORDER_H

#include "runtime/emulator/program.h"

typedef enum {
    EMU_THREADS,
    EMU_COPY_QUEUE,  /* cp.async */
    EMU_BULK_QUEUE,  /* bulk stores */
    EMU_WGMMA_QUEUE, /* that of a warpgroup's first warp stands for all four */
    EMU_AGENTS_PER_WARP,
} emu_agent_kind;

/* A clock is an array of these, one for each agent. */
typedef struct {
    uint32_t seen;   /* all that the agent did up to this time has happened before */
    uint32_t fenced; /* and up to this time a proxy fence lies in between */
} emu_knowledge;

static inline void emu_join(emu_knowledge *restrict into, const emu_knowledge *restrict from, uint32_t agent_count) {
    for (uint32_t agent = 0; agent < agent_count; agent++) {
        into[agent].seen = from[agent].seen > into[agent].seen ? from[agent].seen : into[agent].seen;
        into[agent].fenced = from[agent].fenced > into[agent].fenced ? from[agent].fenced : into[agent].fenced;
    }
}

static inline void emu_learn(emu_knowledge *clock, uint32_t agent, uint32_t time) {
    if (clock[agent].seen < time) clock[agent].seen = time;
}

/* Who touched memory, when, and from which line. Time zero means nobody. */
typedef struct {
    uint32_t time;
    uint32_t agent : 12, is_atomic : 1, line : 19;
} emu_stamp;

#define EMU_IN_FLIGHT UINT32_MAX /* a time that no clock reaches */

static inline bool emu_has_seen(const emu_knowledge *clock, emu_stamp stamp) {
    return clock[stamp.agent].seen >= stamp.time;
}

enum { EMU_TRACKED_GROUPS = 64 };

/* Asynchronous work that finishes in order and is awaited in groups. Each thread has groups of its own. */
typedef struct {
    uint32_t agent, issued;
    uint32_t last_issued[EMU_LANES], group_count[EMU_LANES];
    uint32_t group_ends[EMU_TRACKED_GROUPS][EMU_LANES];
} emu_queue;

void emu_queue_reset(emu_queue *queue, uint32_t agent);
/* Returns the new work's time. */
uint32_t emu_queue_issue(emu_queue *queue, emu_mask lanes);
void emu_queue_commit(emu_queue *queue, emu_mask lanes);
/* The time up to which work is done once these lanes have at most `pending` groups left. */
uint32_t emu_queue_awaited(const emu_queue *queue, emu_mask lanes, uint64_t pending);

/* `lane` takes the index of each set bit in turn. */
#define EMU_EACH_LANE(lane, lanes)                                                                                     \
    for (emu_mask lane##_rest = (lanes), (lane) = 0;                                                                   \
         lane##_rest && ((lane) = (emu_mask)__builtin_ctz(lane##_rest), true); lane##_rest &= lane##_rest - 1)

#endif
