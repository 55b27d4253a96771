#include "lower/ptx/matmul/flow.h"

#include "base/integer.h"

#include <math.h>

static const fw_knob stages_knob = {"stages", "Steps of K that shared memory holds.", 2, 16, 1};
static const fw_knob band_knob = {"band", "Clusters along M that are walked together, to reuse L2.", 1, 1024, 1};
static const fw_knob streams_knob = {"streams", "Operands that leave L2 first: 1 for A, 2 for B, 3 for both.", 0, 3, 1};
const fw_knob fw_queue_knob = {"queue", "Whether a grouped product's tiles go to the first block that is free.", 0, 1,
                               1};
static const fw_knob lookahead_knob = {"lookahead", "Steps of K that are fetched into L2 ahead of their turn.", 0, 16,
                                       1};

static double planned_bytes(const fw_task *task, const fw_product *product, int side) {
    double bytes = (double)fw_planned(task, fw_side_extent(product, side)) *
                   (double)fw_planned(task, product->terms->sum.k) * fw_dtype_bits(product->types[side]) / 8;
    return side ? bytes * product->count : bytes;
}

/* A wave's tiles should span about a square of the result. But if only A can stay in L2, a band of all of it reads B
 * once; and where groups of rows each have a small B, a band of one keeps a wave within few groups. */
int fw_default_band(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    enum { RESIDENT_BYTES = 8 << 20, EVICTED_BYTES = 32 << 20 };
    double bytes[] = {planned_bytes(task, product, 0), planned_bytes(task, product, 1)};
    if (fw_grouped_side(product) == 0 && bytes[1] <= RESIDENT_BYTES) return 1;
    if (!product->grouping && bytes[0] <= RESIDENT_BYTES && bytes[1] >= EVICTED_BYTES) {
        int64_t clusters =
            fw_divide_up(fw_planned(task, fw_side_extent(product, 0)), (int64_t)shape->tile[0] * shape->cluster[0]);
        return (int)fw_lesser(clusters, band_knob.most);
    }
    double side = sqrt((double)task->target->multiprocessors * shape->tile[0] * shape->tile[1]);
    return (int)fw_greater(fw_power_of_two_above((int64_t)(side * 0.7 / shape->tile[0] / shape->cluster[0])), 1);
}

/* The bytes of an operand that is read once, and is too large to serve a later kernel from L2; or 0. */
static int64_t streamed_bytes(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape,
                              const fw_feed *feed) {
    enum { LARGE_BYTES = 20 << 20 };
    int other = 1 - feed->operand->side;
    bool is_read_once =
        fw_planned(task, fw_side_extent(product, other)) <= (int64_t)shape->tile[other] * shape->cluster[other];
    int64_t bytes = is_read_once && feed->strided.source ? fw_planned(task, feed->strided.source->bytes) : 0;
    return bytes > LARGE_BYTES ? bytes : 0;
}

/* Such a product is bound by memory. */
static bool is_narrow(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    enum { FEW_ROWS = 32 };
    return fw_lesser(fw_planned(task, fw_side_extent(product, 0)), shape->tile[1]) <= FEW_ROWS;
}

/* Leaving L2 first spares it writing back what it holds, which is a gain once for the whole graph. But it slows a
 * stream by a few percent, and by a tenth if each step takes only one line of a row. */
static bool is_too_long_to_leave_first(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape,
                                       int64_t bytes) {
    enum { LONG_GRAPH_BYTES = 350 << 20, LONG_OPERAND_BYTES = 150 << 20 };
    return fw_whole_graph_bytes(task->job) > LONG_GRAPH_BYTES ||
           (shape->depth == fw_least_depth(product) && bytes > LONG_OPERAND_BYTES);
}

/* A streamed operand would only push other data out of L2. */
static int default_streams(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    int streams = 0;
    FW_EACH (feed, product->terms->feeds) {
        int64_t bytes = streamed_bytes(task, product, shape, feed);
        if (bytes && !(is_narrow(task, product, shape) && is_too_long_to_leave_first(task, product, shape, bytes)))
            streams |= 1 << feed->operand->side;
    }
    return streams;
}

/* From memory, more bytes in flight than hide its latency only delay the first step. */
static int enough_stages(const fw_task *task, const fw_product *product, const fw_matmul_shape *shape) {
    enum { ENOUGH_IN_FLIGHT = 80 << 10 };
    int streamed = 0;
    FW_EACH (feed, product->terms->feeds)
        streamed += streamed_bytes(task, product, shape, feed) ? fw_feed_bytes(shape, feed) : 0;
    return streamed && is_narrow(task, product, shape)
               ? (int)fw_lesser(shape->stages, fw_greater(ENOUGH_IN_FLIGHT / streamed, 4))
               : shape->stages;
}

fw_status fw_choose_flow(fw_task *task, const fw_product *product, fw_matmul_shape *shape) {
    shape->stages = 0;
    const char *misfit = fw_derive_shape(task, product, shape);
    shape->band = fw_default_band(task, product, shape);
    shape->streams = default_streams(task, product, shape);
    double microseconds = misfit ? 0 : fw_model_matmul(task, product, shape);
    if (!misfit) shape->stages = enough_stages(task, product, shape);
    FW_TRY(fw_task_knob(task, &stages_knob, &shape->stages));
    FW_TRY(fw_task_knob(task, &band_knob, &shape->band));
    FW_TRY(fw_task_knob_unless(task, fw_lack_of_wgmma(product), &streams_knob, &shape->streams));
    shape->queue = product->grouping && !shape->pingpong && shape->cluster_k == 1;
    FW_TRY(fw_task_knob_unless(task, product->grouping ? NULL : "it needs a grouped product", &fw_queue_knob,
                               &shape->queue));
    FW_TRY(fw_task_knob_unless(task, fw_lack_of_wgmma(product), &lookahead_knob, &shape->lookahead));
    if (!misfit) misfit = fw_derive_shape(task, product, shape);
    if (misfit) return FW_FAIL(FW_INVALID, "%s: with these knobs, %s", task->unit->name, misfit);
    shape->microseconds = microseconds;
    return FW_OK;
}
