/* Graphs for the tests of the IR. They are freed after each test. */
#ifndef FW_TESTS_IR_GRAPHS_H
#define FW_TESTS_IR_GRAPHS_H

#include "tests/support/test.h"

#include <fusewright/pass.h>

fw_graph *test_new_graph(const char *name);
fw_graph *test_parse_graph(const char *text, const char *path);
const char *test_print_graph(const fw_graph *graph);
/* The ops in order, with each region's in braces: "exp fusion{neg abs}". */
const char *test_list_ops(const fw_graph *graph);

#endif
