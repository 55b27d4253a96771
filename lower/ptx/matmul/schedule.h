/* Which tile each piece of work is, and what each of its steps reads. Producers and consumers each find that for
 * themselves. The work is numbered batch by batch, going down a band of tiles before across. Clusters stride over it,
 * or take all but their first piece from a queue. */
#ifndef FW_LOWER_PTX_MATMUL_SCHEDULE_H
#define FW_LOWER_PTX_MATMUL_SCHEDULE_H

#include "lower/ptx/matmul/groups.h"
#include "lower/ptx/matmul/shape.h"

typedef struct {
    const fw_product *product;
    const fw_matmul_shape *shape;
    fw_group_table groups;
    fw_dim counts[2]; /* of clusters' tiles along M and N */
    fw_dim work;

    /* Once the kernel has started */
    fw_kernel *kernel;
    fw_dim place[2]; /* of this block in its cluster */
    fw_dim place_k;
    kb_value first, limit, stride;
} fw_schedule;

typedef struct {
    fw_point origin;   /* on the result's axes */
    fw_dim numbers[2]; /* of the block's tile along M and N */
    fw_group_span span;
} fw_work;

/* For a grouped product, this adds the launch that reads the offsets. */
FW_MUST_USE fw_status fw_plan_schedule(fw_task *task, const fw_product *product, const fw_matmul_shape *shape,
                                       fw_schedule *out);
void fw_start_schedule(fw_kernel *kernel, fw_schedule *schedule);

fw_work fw_locate_work(const fw_schedule *schedule, kb_value number);

/* Of one walk. Only if they vary does the work matter. */
fw_dim fw_count_steps(const fw_schedule *schedule, const fw_work *work, const fw_term *term);
/* How much of K the last step has, if it alone is short and every walk is alike; otherwise 0. */
int fw_depth_of_last_step(const fw_schedule *schedule, const fw_term *term);
static inline bool fw_steps_vary(const fw_product *product) {
    return fw_has_uneven_work(product) || product->splits > 1;
}
fw_site fw_site_of(const fw_schedule *schedule, const fw_work *work, const fw_term *term, int side, fw_dim step);

#endif
