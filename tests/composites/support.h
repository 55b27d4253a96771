/* Graphs from text, and their values on the reference. All of it lives as the test does. */
#ifndef FW_TESTS_COMPOSITES_SUPPORT_H
#define FW_TESTS_COMPOSITES_SUPPORT_H

#include "ir/evaluate/array.h"
#include "ir/graph.h"
#include "tests/support/test.h"

/* `text` is a graph file without its first line. */
FW_MUST_USE fw_status composites_try_parse(const char *text, fw_graph **out);
fw_graph *composites_parse(const char *text);
/* A copy after the pass `decompose`, which must leave no composite anywhere. */
fw_graph *composites_decomposed(const fw_graph *graph);
/* The outputs of a graph without named sizes, from each input's packed elements. */
fw_array *composites_evaluate(const fw_graph *graph, void *const *inputs);

#endif
