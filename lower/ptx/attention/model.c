/* The time of an attention kernel, from the clocks that one step takes on each unit of a multiprocessor. */
#include "base/integer.h"
#include "lower/ptx/attention/shape.h"

#include <math.h>

static const double clocks_per_microsecond = 1650;
static const double l2_bytes_per_clock = 40;    /* for each multiprocessor */
static const double softmax_instructions = 8;   /* for each score; the exponential counts for four */
static const double step_clocks = 400;          /* of latency, which other warpgroups hide */
static const double item_clocks = 2500;         /* the first load, the ends of the pipeline, and the results */
static const double load_latency_clocks = 1200; /* that a computing loader waits in each of its trips */

static double weight_along(const fw_expressions *set, fw_axes varying) {
    double weight = 0;
    FW_EACH (entry, set->exprs) {
        const fw_expr *expr = *entry;
        if ((expr->axes & varying) == varying && expr->kind != FW_EXPR_ANCHOR)
            weight += fw_expr_weight(set, expr) / (expr->kind == FW_EXPR_RANDOM ? 4.0 : 1);
    }
    return weight;
}

static double tensor_clocks(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape) {
    const fw_target *target = task->target;
    double rate = a->engine == FW_MMA_SCALAR
                      ? 64
                      : target->flops_per_microsecond / target->multiprocessors / clocks_per_microsecond;
    double clocks = 0;
    for (int source = FW_KEYS; source <= FW_VALUES; source++)
        clocks += 2.0 * shape->tile_m * shape->tile_n * fw_padded_features(a, source) / rate /
                  (fw_dtype_bits(fw_source_type(a, source)) == 8 ? 2 : 1);
    /* Narrow products spend their time reading Q from shared memory. */
    return clocks * (1 + 8.0 / shape->tile_n);
}

static double loading_clocks(const fw_attention *a, const fw_flash_shape *shape, int source) {
    const fw_shared_tile tile = fw_landing_tile(a, shape, source).tile;
    const fw_attention_source *s = &a->sources[source];
    double elements = (double)tile.rows * tile.columns / PTX_WARPGROUP; /* for each thread */
    double bytes = fw_shared_tile_bytes(&tile);
    if (s->feed.loader == FW_LOAD_BY_TMA) return bytes / shape->cluster / l2_bytes_per_clock;
    if (s->feed.loader == FW_LOAD_BY_COPY) return bytes / l2_bytes_per_clock * FW_VECTOR_BYTES / s->feed.copy_bytes;
    return elements * (load_latency_clocks / 32 + 2 * s->operand.weight);
}

static double clocks_of_step(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape) {
    double tensor = tensor_clocks(task, a, shape);
    double each = softmax_instructions + weight_along(a->scoring, 1U << FW_KEY_AXIS) +
                  weight_along(a->masking, 1U << FW_KEY_AXIS) / 2;
    double scalar = shape->tile_m * (shape->tile_n * each + fw_padded_features(a, FW_VALUES)) / PTX_WARPGROUP;
    double exposed = a->engine != FW_MMA_WARPGROUP ? 1.2 / shape->consumers
                                                   : (shape->overlap ? 0.5 : 1) / (shape->consumers * shape->consumers);
    double computing = fmax(tensor, scalar) + exposed * fmin(tensor, scalar) + step_clocks / shape->consumers;
    double loading = loading_clocks(a, shape, FW_KEYS) + loading_clocks(a, shape, FW_VALUES);
    if (shape->stages == 1) return computing + loading + load_latency_clocks;
    return fmax(computing, loading) + 0.05 * fmin(computing, loading);
}

static double mean_steps(const fw_attention *a, const fw_flash_shape *shape, double rows, double keys) {
    double span = fmin(fw_cluster_rows(a, shape), rows);
    double lead = a->band.ends_together ? keys - rows : 0;
    double seen = keys;
    if (a->band.limits_after) seen = fmin(keys, fmax(lead + (rows + span) / 2 + (double)a->band.after, 0));
    if (a->band.limits_before && a->band.limits_after)
        seen = fmin(seen, (double)(a->band.before + a->band.after) + span);
    bool is_aligned =
        !a->band.limits_after || (fw_cluster_rows(a, shape) % shape->tile_n == 0 && !a->band.limits_before);
    return is_aligned ? ceil(seen / shape->tile_n) : seen / shape->tile_n + 0.5;
}

/* The share of the work that a mask's blocks leave, once they are rounded out to tiles. */
static double rounding_of_blocks(const fw_attention *a, const fw_flash_shape *shape) {
    fw_dims block = fw_node_ints(a->graph, a->node, "block");
    const int tile[] = {fw_cluster_rows(a, shape), shape->tile_n};
    double growth = 1;
    for (size_t i = 0; i < block.count; i++)
        if (block.items[i] >= 32 && block.items[i] % tile[i]) growth *= 1.5;
    return growth;
}

double fw_model_attention(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape, int64_t rows) {
    const fw_flash_grid grid = fw_flash_grid_of(task, a, shape);
    double sequences = (double)fw_planned(task, a->scores.dims[FW_BATCH_AXIS]);
    double keys = (double)fw_planned(task, a->scores.dims[FW_KEY_AXIS]);
    if (a->offsets[FW_KEYS].id)
        keys = fmin(keys,
                    (double)fw_planned(task, a->sources[FW_KEYS].operand.set->extents[FW_OUTER]) / fmax(sequences, 1));
    double splits = (double)fw_planned(task, grid.splits);
    double items = sequences * (double)fw_planned(task, grid.head_groups) * splits *
                   (double)fw_divide_up(rows, fw_cluster_rows(a, shape));
    double waves = items * shape->cluster / task->target->multiprocessors;
    waves = a->band.limits_after && waves > 2 ? waves + 0.25 : ceil(waves);
    double steps = mean_steps(a, shape, (double)rows, keys) / splits * rounding_of_blocks(a, shape);
    double ends = item_clocks + weight_along(a->results, 1U << FW_FEATURE_AXIS) * fw_padded_features(a, FW_VALUES);
    if (!fw_is_loaded_by_tma(a, FW_QUERIES)) ends += loading_clocks(a, shape, FW_QUERIES);
    double computing = waves * (steps * clocks_of_step(task, a, shape) + ends) / clocks_per_microsecond;
    double moving = fw_transfer_microseconds(task);
    int launches = 1 + (splits > 1) + 2 * (a->mask != NULL);
    return fmax(computing, moving) + 0.05 * fmin(computing, moving) + launches * FW_LAUNCH_MICROSECONDS;
}
