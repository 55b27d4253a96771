/* A hand-made plan that uses every part of the model, for the runtime's suites to change and load. */
#ifndef FW_TESTS_RUNTIME_SAMPLE_PLAN_H
#define FW_TESTS_RUNTIME_SAMPLE_PLAN_H

#include "runtime/plan.h"

enum { SAMPLE_X, SAMPLE_GAIN, SAMPLE_Y };
enum { SAMPLE_COLUMNS = 8, SAMPLE_THREADS = 32 };
enum { SAMPLE_FILL, SAMPLE_LAUNCH };

/* y: f32[M,8] = x * gain + offsets + 1 for sm_90, with M in 0..2^40 and offsets = (0, 10, ... 70). A fill puts the ones
 * in a workspace slot, and the offsets are a constant. UIDs are positions plus one. */
fw_plan_data *sample_plan(void);
fw_dim sample_rows(const fw_plan_data *data);
fw_step *sample_step(fw_plan_data *data, int position);

/* Encodes and decodes it. The plan is freed after the test. */
fw_plan *sample_load(const fw_plan_data *data);

#endif
