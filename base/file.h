/* Whole files. */
#ifndef FW_BASE_FILE_H
#define FW_BASE_FILE_H

#include "base/text.h"

/* The contents are followed by a zero byte. Fails for a file of more than `limit` bytes. */
FW_MUST_USE fw_status fw_read_file(fw_arena *arena, const char *path, size_t limit, fw_bytes *out);
/* Readers see the old file or the whole new one. A device or pipe is written directly. */
FW_MUST_USE fw_status fw_write_file(const char *path, fw_bytes contents);

#endif
