/* The time of an attention kernel, from the clocks that one step takes on each unit of a multiprocessor. */
#include "base/integer.h"
#include "lower/ptx/attention/shape.h"

#include <math.h>

static const double clocks_per_microsecond = 1650;
static const double l2_bytes_per_clock = 40;    /* for each multiprocessor */
static const double softmax_instructions = 8;   /* for each score; the exponential counts for four */
static const double converting_clocks = 0.1;    /* that the helpers take for each element */
static const double step_clocks = 400;          /* of latency, which other warpgroups hide */
static const double item_clocks = 2500;         /* the first load, the ends of the pipeline, and the results */
static const double adding_clocks = 350;        /* to send a step's dq on its way */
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
    for (int i = 0; i < a->product_count + a->result_count; i++) {
        int source = i < a->product_count ? a->products[i][FW_WALKED] : a->results[i - a->product_count].source;
        double speed = rate * (fw_dtype_bits(fw_source_type(a, source)) == 8 ? 2 : 1);
        /* A narrow product along the features spends its time reading the own side from shared memory. */
        double waste = i < a->product_count ? fmax(1 + 16.0 / shape->tile_n, 0.75 + 32.0 / shape->tile_n) : 1;
        clocks += 2.0 * shape->tile_m * shape->tile_n * fw_padded_features(a, source) * waste / speed;
    }
    if (a->dq) /* both operands come from shared memory, for a narrow product */
        clocks += 2.0 * shape->tile_m * shape->tile_n * fw_count_dq_feature_blocks(a) * FW_DQ_BLOCK * 1.25 / rate;
    return clocks;
}

static double loading_clocks(const fw_attention *a, const fw_flash_shape *shape, int source) {
    const fw_attention_source *s = &a->sources[source];
    double elements = (double)(s->side == FW_OWN ? shape->tile_m : shape->tile_n) * fw_padded_features(a, source);
    double clocks = elements * fw_dtype_bits(s->feed.value->type) / 8 / l2_bytes_per_clock;
    if (s->preparation == FW_CONVERTED) return elements * converting_clocks;
    if (s->feed.loader == FW_LOAD_BY_TMA) return clocks / (s->side == FW_OWN ? 1 : shape->cluster);
    if (s->feed.loader == FW_LOAD_BY_COPY) return clocks * FW_VECTOR_BYTES / s->feed.copy_bytes;
    return elements / PTX_WARPGROUP * (load_latency_clocks / 32 + 2 * s->operand.weight);
}

static double streaming_clocks(const fw_attention *a, const fw_flash_shape *shape) {
    if (!a->is_wide) return loading_clocks(a, shape, a->walked[0]) + loading_clocks(a, shape, a->walked[1]);
    double clocks = 0;
    for (int i = 0; i < 2 * a->product_count; i++) clocks += loading_clocks(a, shape, a->products[i / 2][i % 2]);
    for (int i = 0; i < a->result_count; i++) clocks += loading_clocks(a, shape, a->results[i].source);
    return clocks;
}

/* A wide kernel writes each weight once, and reads it for each slice. */
static double replay_clocks(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape) {
    double passes = 0;
    for (int i = 0; i < a->result_count && a->is_wide; i++)
        passes += 1 + (double)fw_divide_up(fw_padded_features(a, a->results[i].source), shape->slice);
    double bytes_per_clock =
        task->target->bytes_per_microsecond / task->target->multiprocessors / clocks_per_microsecond;
    return passes * shape->consumers * PTX_WARPGROUP * fw_weight_words(a, shape) * 4 / bytes_per_clock;
}

/* A wide kernel sums each slice in parts of a step, and waits for each part's product before it starts the next. */
static double part_clocks(const fw_attention *a, const fw_flash_shape *shape) {
    const double wait_clocks = 60;
    double clocks = 0;
    for (int i = 0; i < a->result_count && a->is_wide; i++) {
        int source = a->results[i].source;
        int64_t parts = shape->tile_n / fw_gcd(shape->tile_n, FW_WARPGROUP_ROWS);
        clocks += wait_clocks * (double)(parts * fw_divide_up(fw_padded_features(a, source), shape->slice));
    }
    return clocks;
}

/* The share of the shorter of a step's products and its softmax that the longer does not hide. */
static double exposed_share(const fw_attention *a, const fw_flash_shape *shape) {
    if (a->engine != FW_MMA_WARPGROUP || a->is_wide) return 1.2 / shape->consumers;
    bool gains_by_overlap = shape->overlap && !fw_is_turned_over(a, FW_VALUES); /* FP8's second product is too short */
    return (gains_by_overlap ? 0.5 : 1.5) / (shape->consumers * shape->consumers);
}

static double clocks_of_step(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape) {
    double tensor = tensor_clocks(task, a, shape) + part_clocks(a, shape);
    double each = softmax_instructions + weight_along(a->scoring, 1U << FW_KEY_AXIS) +
                  weight_along(a->masking, 1U << FW_KEY_AXIS) / 2;
    double scalar = shape->tile_m * (shape->tile_n * each + fw_padded_features(a, a->results->source)) / PTX_WARPGROUP;
    double computing = fmax(tensor, scalar) + exposed_share(a, shape) * fmin(tensor, scalar) +
                       step_clocks / shape->consumers + (a->dq ? adding_clocks : 0);
    double replay = replay_clocks(task, a, shape);
    double loading = fmax(streaming_clocks(a, shape), replay);
    if (shape->stages == 1) return computing + loading + load_latency_clocks;
    double exposed = a->is_wide ? 0.15 : 0.05; /* a wide kernel's loads nearly fill L2, and cost power */
    return fmax(computing, loading) + exposed * fmin(computing, loading) + 0.25 * replay;
}

/* Those of the tile in the middle. */
static double mean_steps(const fw_attention *a, const fw_flash_shape *shape, double rows, double keys) {
    const fw_band *band = &a->band;
    double span = fmin(fw_cluster_rows(a, shape), rows);
    double diagonal = (band->ends_together ? keys - rows : 0) + rows / 2;
    double first = band->limits_before ? fmax(diagonal - span / 2 - (double)band->before, 0) : 0;
    double end = band->limits_after ? fmin(diagonal + span / 2 + (double)band->after, keys) : keys;
    double steps = fmax(end - first, 0) / shape->tile_n;
    if (!band->limits_before && !band->limits_after) return ceil(steps);
    /* An edge that does not fall between two steps wastes half of one. */
    bool are_rows_aligned = fw_cluster_rows(a, shape) % shape->tile_n == 0;
    bool is_start_aligned = are_rows_aligned && (band->before + 1) % shape->tile_n <= 1;
    return steps + 0.5 * ((band->limits_before && !is_start_aligned) + (band->limits_after && !are_rows_aligned));
}

/* The share of the work that a mask's blocks leave, once they are rounded out to tiles. */
static double rounding_of_blocks(const fw_attention *a, const fw_flash_shape *shape) {
    fw_dims block = fw_node_ints(a->graph, a->node, "block");
    const int tile[] = {fw_cluster_rows(a, shape), shape->tile_n};
    double growth = 1;
    for (size_t i = 0; i < block.count; i++)
        if (block.items[i] >= 32 && block.items[i] % tile[i ^ a->is_transposed]) growth *= 1.5;
    return growth;
}

int64_t fw_planned_sequences(const fw_task *task, const fw_attention *a) {
    enum { LONG = 1024 };
    fw_dim count = a->scores.dims[FW_BATCH_AXIS];
    int64_t sequences = fw_planned(task, count);
    for (int side = FW_OWN; side <= FW_WALKED; side++)
        if (a->offsets[side].id)
            sequences = fw_lesser(sequences,
                                  fw_planned(task, fw_source_shape(a, a->products[0][side])->dims[FW_ROW_AXIS]) / LONG);
    return fw_greater(sequences, fw_greater(fw_size_least(task->sizes, count), 1));
}

/* Under a band, short tiles fill the last wave. A wide kernel runs at the power limit, so the blocks of a last wave
 * that is not full run faster. */
static double count_waves(const fw_attention *a, double whole) {
    if (whole <= 2) return ceil(whole);
    if (a->band.limits_after || a->band.limits_before) return whole + 0.25;
    return a->is_wide ? (whole + ceil(whole)) / 2 : ceil(whole);
}

double fw_part_bytes(const fw_task *task, const fw_attention *a, int64_t (*value_of)(const fw_sizes *, fw_dim)) {
    double members = (double)value_of(task->sizes, fw_members_apart(a));
    double elements = 0;
    for (int i = 0; i < a->result_count && members > 1; i++)
        elements +=
            (double)value_of(task->sizes, fw_size_product(task->sizes, a->results[i].type.dims, FW_ATTENTION_RANK));
    return members * elements * sizeof(float);
}

/* Its sums are zeroed, fetched, written back and read. The members' parts are written and read. */
static double dq_microseconds(const fw_task *task, const fw_attention *a) {
    if (!a->dq) return 0;
    double sums =
        sizeof(float) * (double)fw_planned(task, fw_size_product(task->sizes, a->dq->type.dims, FW_ATTENTION_RANK));
    double parts = fw_part_bytes(task, a, fw_typical);
    return (4 * sums + 2 * parts) / task->target->bytes_per_microsecond + (parts > 0 ? 4 : 2) * FW_LAUNCH_MICROSECONDS;
}

double fw_model_attention(const fw_task *task, const fw_attention *a, const fw_flash_shape *shape, int64_t rows) {
    const fw_flash_grid grid = fw_flash_grid_of(task, a, shape);
    double sequences = (double)fw_planned_sequences(task, a);
    double keys = (double)fw_planned(task, a->scores.dims[FW_KEY_AXIS]);
    if (a->offsets[FW_WALKED].id)
        keys = fmin(keys, (double)fw_planned(task, fw_source_shape(a, a->walked[0])->dims[FW_ROW_AXIS]) / sequences);
    double splits = (double)fw_planned(task, grid.splits);
    double tiles = (double)fw_divide_up(rows, fw_cluster_rows(a, shape));
    /* The planned rows stand for others too, of which half leave a block of the last cluster idle. */
    if (!fw_has_fixed_rows(a) && shape->cluster > 1) tiles += 0.25;
    double items = sequences * (double)fw_planned(task, grid.head_groups) * splits * tiles;
    double waves = items * shape->cluster / task->target->multiprocessors;
    waves = count_waves(a, waves);
    double steps = mean_steps(a, shape, (double)rows, keys) / splits * rounding_of_blocks(a, shape);
    double ends = item_clocks * (a->dq ? 2 : 1); /* the last product for dq keeps the next keys waiting */
    for (const fw_attention_result *result = a->results; result < a->results + a->result_count; result++)
        ends += weight_along(result->set, 1U << FW_FEATURE_AXIS) * fw_padded_features(a, result->source);
    for (int i = 0; i < a->product_count; i++)
        if (!fw_is_loaded_by_tma(a, a->products[i][FW_OWN]))
            ends += loading_clocks(a, shape, a->products[i][FW_OWN]) / shape->consumers;
    steps *= (double)fw_planned(task, fw_members_together(a));
    double computing = waves * (steps * clocks_of_step(task, a, shape) + ends) / clocks_per_microsecond;
    double moving = fw_transfer_microseconds(task);
    int launches = 1 + (splits > 1) + 2 * (a->mask != NULL);
    /* Memory rests while a block works through its last step. */
    moving += clocks_of_step(task, a, shape) / clocks_per_microsecond;
    return fmax(computing, moving) + 0.05 * fmin(computing, moving) + launches * FW_LAUNCH_MICROSECONDS +
           dq_microseconds(task, a);
}
