/* The sizes that `verify` tries when the user gives none. */
#include "base/integer.h"
#include "frontend/cli/command.h"

#include <string.h>

typedef struct {
    int64_t odd, moderate;
    size_t extra_bytes; /* the most that the inputs and outputs may grow beyond their least */
} sweep_scale;

static const sweep_scale fast_device = {333, 2048, (size_t)256 << 20}, slow_device = {37, 144, (size_t)2 << 20};

typedef struct {
    fw_arena *arena;
    const fw_plan *plan;
    fw_size_values given;
} sweeper;

static const fw_size_value *find_size(fw_size_values sizes, const char *name) {
    FW_EACH (size, sizes)
        if (!strcmp(size->name, name)) return size;
    return NULL;
}

/* The given sizes, and the others as near to `aim` as their ranges allow. They differ from one another, so that a
 * kernel that takes one for another is caught. */
static fw_status sizes_near(const sweeper *s, int64_t aim, fw_size_values *out) {
    FW_VEC(fw_size_value) sizes = {0};
    FW_EACH (size, s->given) FW_PUSH(s->arena, sizes, *size);
    for (size_t i = 0; i < fw_plan_size_count(s->plan); i++) {
        fw_size_info info = {.struct_size = sizeof info};
        FW_TRY(fw_plan_size(s->plan, i, &info));
        if (find_size(s->given, info.name)) continue;
        int64_t step = fw_greater(info.multiple_of, 1);
        int64_t least = fw_divide_up(info.least, step);
        int64_t steps = fw_divide_up(aim, step);
        /* Far up a range, an odd aim becomes an odd distance from its start. */
        if (aim && steps <= least) steps += least;
        if (aim) steps += 2 * (int64_t)(i % 4);
        steps = fw_lesser(fw_greater(steps, least), info.most / step);
        FW_PUSH(s->arena, sizes, (fw_size_value){info.name, steps * step});
    }
    *out = (fw_size_values){sizes.items, sizes.count};
    return FW_OK;
}

static fw_status count_bytes(const fw_plan *plan, fw_size_values sizes, double *bytes) {
    *bytes = 0;
    for (size_t i = 0; i < fw_plan_tensor_count(plan); i++) {
        fw_tensor_info info = {.struct_size = sizeof info};
        FW_TRY(fw_plan_tensor(plan, i, sizes, &info));
        *bytes += (double)info.bytes;
    }
    return FW_OK;
}

/* Halves the aim, and keeps it odd or even, until the tensors fit. */
static fw_status sizes_within(const sweeper *s, int64_t aim, double most_bytes, fw_size_values *out) {
    for (;; aim = aim % 2 ? aim / 2 | 1 : aim / 4 * 2) {
        double bytes = 0;
        FW_TRY(sizes_near(s, aim, out));
        FW_TRY(count_bytes(s->plan, *out, &bytes));
        if (bytes <= most_bytes || aim <= 2) return FW_OK;
    }
}

static bool has_sizes(const cli_sweep *sweep, fw_size_values sizes) {
    FW_EACH (earlier, *sweep) {
        size_t equal = 0;
        while (equal < sizes.count && earlier->items[equal].value == sizes.items[equal].value) equal++;
        if (equal == sizes.count) return true;
    }
    return false;
}

fw_status cli_sweep_sizes(fw_arena *arena, const fw_plan *plan, fw_size_values given, bool is_slow_device,
                          cli_sweep *out) {
    const sweep_scale *scale = is_slow_device ? &slow_device : &fast_device;
    sweeper s = {arena, plan, given};
    fw_size_values sizes;
    double least_bytes = 0;
    FW_TRY(sizes_near(&s, 0, &sizes));
    FW_TRY(count_bytes(plan, sizes, &least_bytes));
    *out = (cli_sweep){0};
    FW_PUSH(arena, *out, sizes);

    const int64_t aims[] = {scale->odd, scale->moderate};
    for (size_t i = 0; i < FW_COUNT(aims); i++) {
        FW_TRY(sizes_within(&s, aims[i], least_bytes + (double)scale->extra_bytes, &sizes));
        if (!has_sizes(out, sizes)) FW_PUSH(arena, *out, sizes);
    }
    return FW_OK;
}
