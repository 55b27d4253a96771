/* A decoded plan, as the rest of the runtime sees it. */
#ifndef FW_RUNTIME_LOADED_PLAN_H
#define FW_RUNTIME_LOADED_PLAN_H

#include "base/map.h"
#include "runtime/plan.h"

#include <stdatomic.h>

struct fw_plan {
    fw_arena *arena;
    atomic_size_t owners; /* the caller and each program */
    fw_bytes bytes;
    fw_plan_data data;
    bool uses_size[FW_MAX_PLAN_SIZES]; /* whether any expression depends on it */
    fw_map names, uids;                /* to a tensor's position, as an int */
};

/* Fills `data` and `uses_size` from `bytes`, which the result points into. */
FW_MUST_USE fw_status fw_plan_decode(fw_plan *plan);
/* Adds an owner, who calls fw_plan_free in turn. */
fw_plan *fw_plan_share(const fw_plan *plan);
/* A tensor's position by name, or by UID if `name` is NULL. */
FW_MUST_USE fw_status fw_plan_find_tensor(const fw_plan *plan, const char *name, int64_t uid, int *position);

/* Checks the given sizes and puts them in `values` by number. A size that is not given is FW_NO_SIZE, unless it has
 * only one value or nothing depends on it. */
FW_MUST_USE fw_status fw_plan_take_sizes(const fw_plan *plan, fw_size_values given, int64_t *values);
/* Fails if one of `values` is FW_NO_SIZE. */
FW_MUST_USE fw_status fw_plan_require_sizes(const fw_plan *plan, const int64_t *values);

#endif
