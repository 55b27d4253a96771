#include "lower/verify/sample.h"

#include "base/integer.h"
#include "lower/verify/seed.h"

#include <stdlib.h>
#include <string.h>

static const double affordable_cost = 2e9;
enum { FIRST_COUNT = 3, GROWTH = 3, MOST_ELEMENTS = 1 << 20, POISON_RUN = 16 };

typedef struct {
    const fw_schedule *schedule;
    size_t output;
    uint64_t seed;
    int64_t counts[FW_MAX_RANK];  /* how many positions to draw along each axis */
    int64_t suspect[FW_MAX_RANK]; /* an index to take in */
} sampler;

/* The positions of an axis in order of interest: its ends, both sides of the edges of tiles, and any others. */
static int64_t draw_position(fw_random *random, int64_t number, int64_t length) {
    if (number == 0) return length - 1;
    if (number == 1 || number % 3 == 0) return fw_random_below(random, length);
    enum { LARGEST_TILE = 256, TILE_SIZES = 6 };
    int64_t pair = number / 3;
    int64_t tile = LARGEST_TILE >> pair / 2 % TILE_SIZES;
    /* The last edge and the first of each tile size come first. */
    int64_t inside = pair % 2 ? tile : length - 1;
    if (pair / 2 >= TILE_SIZES) inside = fw_random_below(random, length);
    return fw_modulo(inside / tile * tile - number % 3 / 2, length);
}

static int compare_positions(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static void sample_axis(fw_arena *arena, const sampler *self, fw_array *part, int axis) {
    int64_t count = self->counts[axis];
    if (count >= part->dims[axis]) return;
    fw_random random = {self->seed + FW_MAX_RANK * self->output + (uint64_t)axis};
    int64_t *positions = FW_NEW(arena, int64_t, count + 2); /* the last stays 0 */
    for (int64_t i = 0; i < count; i++) positions[i] = draw_position(&random, i, part->dims[axis]);
    positions[count] = self->suspect[axis];
    qsort(positions, (size_t)count + 2, sizeof *positions, compare_positions);
    int64_t distinct = 1;
    for (int64_t i = 1; i < count + 2; i++)
        if (positions[i] != positions[distinct - 1]) positions[distinct++] = positions[i];
    fw_select_positions(part, axis, positions, distinct);
}

static fw_demand demand_of(fw_arena *arena, const sampler *self) {
    const fw_schedule *schedule = self->schedule;
    fw_array *wanted = FW_NEW(arena, fw_array, schedule->outputs.count);
    fw_array *part = &wanted[self->output];
    *part = schedule->shapes.items[schedule->outputs.items[self->output]];
    for (int axis = 0; axis < part->rank; axis++) sample_axis(arena, self, part, axis);
    return fw_find_demand(arena, schedule, wanted);
}

static bool try_growing(fw_arena *arena, sampler *self, int axis, double allowed_cost) {
    sampler grown = *self;
    grown.counts[axis] *= GROWTH;
    fw_arena *scratch = fw_arena_new(arena);
    fw_demand demand = demand_of(scratch, &grown);
    bool fits = demand.cost <= allowed_cost && demand.wanted[self->output].count <= MOST_ELEMENTS;
    fw_arena_free(scratch);
    if (fits) *self = grown;
    return fits;
}

/* Starts from a few positions on each axis, and grows the axes in turn for as long as that is cheap. */
static fw_demand sample_output(fw_arena *arena, sampler *self) {
    const fw_array *shape = &self->schedule->shapes.items[self->schedule->outputs.items[self->output]];
    for (int axis = 0; axis < shape->rank; axis++) self->counts[axis] = FIRST_COUNT;
    double allowed_cost =
        1.5 * demand_of(arena, self).cost + affordable_cost / 2 / (double)self->schedule->outputs.count;
    for (unsigned growing = (1U << shape->rank) - 1; growing;)
        for (int axis = 0; axis < shape->rank; axis++) {
            if (!(growing >> axis & 1)) continue;
            if (self->counts[axis] >= shape->dims[axis] || !try_growing(arena, self, axis, allowed_cost))
                growing ^= 1U << axis;
        }
    return demand_of(arena, self);
}

/* A stretch of poison is where a kernel wrote nothing, unless the reference has those values too. */
static void find_poison(const fw_stored *result, int64_t *index) {
    if (fw_has_padding(result)) return;
    char poison[POISON_RUN];
    memset(poison, fw_poison_byte(result->type), sizeof poison);
    const char *found =
        memmem(result->data, (size_t)fw_packed_bytes(result->type, fw_stored_span(result)), poison, sizeof poison);
    if (!found) return;
    int64_t element = (found + POISON_RUN / 2 - (const char *)result->data) * 8 / fw_dtype_bits(result->type);
    for (int axis = 0; axis < result->rank; axis++)
        if (result->dims[axis] > 1) index[axis] = element / result->strides[axis] % result->dims[axis];
}

bool fw_is_costly(const fw_demand *demand) { return demand->cost > 2 * affordable_cost; }

fw_demands fw_choose_samples(fw_arena *arena, const fw_schedule *schedule, const fw_stored *results, uint64_t seed,
                             bool parts_costly) {
    fw_demands apart = {0};
    fw_demand together = fw_find_demand(arena, schedule, NULL);
    if (together.cost > affordable_cost) {
        double cost_apart = 0;
        for (size_t i = 0; i < schedule->outputs.count; i++) {
            sampler self = {schedule, i, seed};
            if (results) find_poison(&results[i], self.suspect);
            FW_PUSH(arena, apart, sample_output(arena, &self));
            together.wanted[i] = FW_LAST(apart).wanted[i];
            cost_apart += FW_LAST(apart).cost;
        }
        /* Outputs share work, but some rows for one and some columns for another merge into a whole tensor. */
        together = fw_find_demand(arena, schedule, together.wanted);
        if (cost_apart < together.cost || (parts_costly && fw_is_costly(&together))) return apart;
    }
    fw_demands one = {0};
    FW_PUSH(arena, one, together);
    return one;
}
