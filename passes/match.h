/* Questions that rules ask of a graph, answered through the public pass interface. */
#ifndef FW_PASSES_MATCH_H
#define FW_PASSES_MATCH_H

#include "base/dtype.h"

#include <fusewright/pass.h>

bool fw_same_dims(fw_dims a, fw_dims b);
/* Whether a >= b at every value of the named sizes. */
bool fw_always_at_least(fw_graph *graph, fw_dim a, fw_dim b);
/* Whether every value of `narrow` survives a conversion to `wide`. */
bool fw_holds_exactly(fw_dtype wide, fw_dtype narrow);

/* Whether it is a constant with one value throughout; if so, gives that value in the tensor's type. */
bool fw_is_splat(const fw_graph *graph, fw_tensor tensor, fw_scalar *value);

/* What a view or cast makes of a value. Between equal types it is not converted, and so does not saturate. */
static inline fw_scalar fw_moved_value(fw_scalar value, fw_dtype from, fw_dtype to) {
    return from == to ? value : fw_convert(value, from, to);
}

#endif
