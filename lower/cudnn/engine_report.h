/* What `explain` says of a call's engines. */
#ifndef FW_LOWER_CUDNN_ENGINE_REPORT_H
#define FW_LOWER_CUDNN_ENGINE_REPORT_H

#include "lower/backend.h"
#include "runtime/cudnn/offers.h"

typedef struct {
    const char *version;
    const char *prefix; /* of the call's own knobs */
    fw_cudnn_offers offers;
    fw_cudnn_engines engines;
} fw_cudnn_findings;

fw_step_report fw_cudnn_report_engines(fw_arena *arena, size_t step, const fw_cudnn_findings *findings);

#endif
