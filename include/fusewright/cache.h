/* The disk cache of plans and tuning results, which fw_compile and fw_tune use unless FW_NO_CACHE is set.
 *
 * It lies in $FUSEWRIGHT_CACHE, or else in fusewright/ under $XDG_CACHE_HOME or ~/.cache. FUSEWRIGHT_CACHE=off turns it
 * off, and FUSEWRIGHT_CACHE_MB bounds it. Any number of threads and processes may share it. */
#ifndef FUSEWRIGHT_CACHE_H
#define FUSEWRIGHT_CACHE_H

#include <fusewright/explain.h>

FW_BEGIN_DECLARATIONS

/* Where it is and what it holds. `*report` is for fw_free. */
FW_API FW_MUST_USE fw_status fw_cache_describe(fw_output_format format, char **report);
/* Adds this build's tuning results to a tuning file, which need not exist. Fails if there are none. */
FW_API FW_MUST_USE fw_status fw_cache_export_tuning(const char *path);
/* Removes every plan and tuning result. */
FW_API FW_MUST_USE fw_status fw_cache_clear(void);

FW_END_DECLARATIONS
#endif
