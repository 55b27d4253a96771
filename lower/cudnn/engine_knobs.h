/* The knobs through which users and the tuner choose among cuDNN's engines. */
#ifndef FW_LOWER_CUDNN_ENGINE_KNOBS_H
#define FW_LOWER_CUDNN_ENGINE_KNOBS_H

#include "lower/backend.h"
#include "runtime/cudnn/choice.h"

#define FW_CUDNN_HEURISTICS_KNOB "heuristics"

/* By fw_cudnn_heuristics. */
extern const char *const fw_cudnn_heuristics_words[];

/* What a call leaves open. */
typedef struct {
    const char *prefix;      /* of the knobs that are the call's own and not its unit's */
    fw_cudnn_notes barred;   /* no knob admits these */
    fw_cudnn_notes doubtful; /* avoided unless a knob admits them, which the plan then notes */
    bool may_cache_kernels;
} fw_cudnn_latitude;

/* Declares `heuristics`, `engine`, `kernel_cache` where it applies, and those of the many others that are set. */
FW_MUST_USE fw_status fw_cudnn_read_knobs(fw_job *job, fw_knobs *knobs, fw_cudnn_latitude latitude,
                                          fw_cudnn_choice *out);

/* Whether the user has pinned `native_relu` to 1. A tuning file cannot, since it changes what a graph means. */
FW_MUST_USE fw_status fw_cudnn_read_native_relu(fw_knobs *knobs, bool *is_native);

#endif
