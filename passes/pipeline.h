/* Pipelines as text: "inline,gradient(for=x+w,keep=false),dce". */
#ifndef FW_PASSES_PIPELINE_H
#define FW_PASSES_PIPELINE_H

#include "base/vec.h"

#include <fusewright/pass.h>

typedef struct {
    const char *name, *value;
    bool was_read;
} fw_pass_setting;

typedef struct {
    const fw_pass *pass;
    FW_VEC(fw_pass_setting) options;
} fw_pipeline_stage;

typedef FW_VEC(fw_pipeline_stage) fw_pipeline;

/* What the words with a special meaning stand for. Each may be NULL. */
typedef struct {
    const char *backend_pipeline; /* `default` */
    const char *fusion_policy;    /* `fuse` */
} fw_pipeline_words;

FW_MUST_USE fw_status fw_parse_pipeline(fw_arena *arena, const char *text, fw_pipeline_words words, fw_pipeline *out);

/* NULL if there is none. */
const fw_pass *fw_find_pass(const char *name);
bool fw_is_built_in_pass(const fw_pass *pass);
bool fw_has_registered_passes(void);

#endif
