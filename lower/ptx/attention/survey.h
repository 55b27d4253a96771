/* A mask may be any expression, so two small launches find out what it does to each tile: the first evaluates it, and
 * the second lists the tiles that it leaves anything of. Batches and heads that the mask does not tell apart share the
 * work. */
#ifndef FW_LOWER_PTX_ATTENTION_SURVEY_H
#define FW_LOWER_PTX_ATTENTION_SURVEY_H

#include "lower/ptx/attention/work.h"

FW_MUST_USE fw_status fw_survey_mask(fw_flash *f);

#endif
