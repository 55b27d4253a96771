#include "runtime/emulator/order.h"

#include <string.h>

void emu_queue_reset(emu_queue *queue, uint32_t agent) {
    memset(queue, 0, offsetof(emu_queue, group_ends));
    queue->agent = agent;
}

uint32_t emu_queue_issue(emu_queue *queue, emu_mask lanes) {
    queue->issued++;
    EMU_EACH_LANE (lane, lanes) queue->last_issued[lane] = queue->issued;
    return queue->issued;
}

void emu_queue_commit(emu_queue *queue, emu_mask lanes) {
    EMU_EACH_LANE (lane, lanes) {
        uint32_t group = queue->group_count[lane]++;
        queue->group_ends[group % EMU_TRACKED_GROUPS][lane] = queue->last_issued[lane];
    }
}

uint32_t emu_queue_awaited(const emu_queue *queue, emu_mask lanes, uint64_t pending) {
    if (pending >= EMU_TRACKED_GROUPS) pending = EMU_TRACKED_GROUPS - 1;
    uint32_t time = 0;
    EMU_EACH_LANE (lane, lanes) {
        if (queue->group_count[lane] <= pending) continue;
        uint32_t end = queue->group_ends[(queue->group_count[lane] - 1 - pending) % EMU_TRACKED_GROUPS][lane];
        if (end > time) time = end;
    }
    return time;
}
