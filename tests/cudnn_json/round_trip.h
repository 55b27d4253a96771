/* Exporting a graph, importing the file, and comparing the two graphs. */
#ifndef FW_TESTS_CUDNN_JSON_ROUND_TRIP_H
#define FW_TESTS_CUDNN_JSON_ROUND_TRIP_H

#include "base/arena.h"

#include <fusewright/fusewright.h>

/* The text lives in `arena`. */
FW_MUST_USE fw_status export_json(fw_arena *arena, const fw_graph *graph, fw_size_values sizes, const char **json);
/* Checks that the file's inputs and outputs have the graph's names, UIDs and places in memory, and that it gives the
 * graph's results on the reference backend. `options` holds the sizes that it was exported with, and may be NULL. */
FW_MUST_USE fw_status check_round_trip(fw_arena *arena, const fw_graph *graph, const char *json,
                                       const fw_verify_options *options);
/* Each node's tag, or mode if it is pointwise, with spaces between. */
const char *outline_of(const char *json);

#endif
