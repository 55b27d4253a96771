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

/* What one of the plan's tensors was seen to be. It has the plan's rank. */
typedef struct {
    const fw_plan_tensor_data *tensor;
    int64_t dims[FW_MAX_RANK], strides[FW_MAX_RANK];
    bool has_strides;
} fw_sighting;

/* A list that takes no memory: `get` may be asked for an item many times. */
typedef struct {
    size_t count;
    fw_status (*get)(const void *context, size_t position, fw_sighting *out);
    const void *context;
} fw_sightings;

/* fw_plan_infer_sizes for those. Strides that no element's address depends on are ignored. It allocates only to fail.
 */
FW_MUST_USE fw_status fw_plan_solve_sizes(const fw_plan *plan, fw_sightings sightings, fw_size_values known,
                                          fw_size_value *sizes);
/* Begins a sighting, or fails if the rank is not the tensor's. */
FW_MUST_USE fw_status fw_plan_sight(const fw_plan *plan, int position, const int64_t *dims, int64_t rank,
                                    fw_sighting *out);

#endif
