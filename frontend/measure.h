/* fw_benchmark, fw_compare_policies and fw_tune once their testbed is made, so that tests can bring their own. */
#ifndef FW_FRONTEND_MEASURE_H
#define FW_FRONTEND_MEASURE_H

#include "frontend/writeup.h"
#include "lower/tuner.h"

FW_MUST_USE fw_status fw_benchmark_on(const fw_testbed *testbed, const fw_graph *graph, const fw_plan *const *plans,
                                      size_t plan_count, fw_writeup *writeup);

/* The testbed's device may be NULL. */
FW_MUST_USE fw_status fw_compare_on(const fw_testbed *testbed, const fw_request *request, const char *const *policies,
                                    size_t policy_count, fw_writeup *writeup);

/* `*report` is set once the results are stored, even if a faulty candidate is then reported. `path` may be NULL. */
FW_MUST_USE fw_status fw_tune_on(const fw_testbed *testbed, const fw_request *request, const char *path,
                                 fw_writeup *writeup, char **report);

/* Begins a report with what was timed, where, and at which sizes. */
void fw_write_setup(fw_writeup *writeup, const fw_testbed *testbed, const char *graph_name, fw_size_values sizes);

#endif
