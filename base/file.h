/* Whole files. */
#ifndef FW_BASE_FILE_H
#define FW_BASE_FILE_H

#include "base/text.h"

#include <dirent.h>

/* Of a file that is still being written, or whose writer was killed. */
#define FW_PARTIAL_FILE_ENDING ".part"

/* The contents are followed by a zero byte. Fails for a file of more than `limit` bytes. */
FW_MUST_USE fw_status fw_read_file(fw_arena *arena, const char *path, size_t limit, fw_bytes *out);
/* Readers see the old file or the whole new one. A device or pipe is written directly. */
FW_MUST_USE fw_status fw_write_file(const char *path, fw_bytes contents);

typedef struct {
    const char *path;
    fw_bytes contents;
} fw_file;

/* The same for a few files that belong together: none is replaced until all are written. */
FW_MUST_USE fw_status fw_write_files(const fw_file *files, size_t count);

/* It is closed with `owner`. NULL, with errno set, if it cannot be opened. */
DIR *fw_open_folder(fw_arena *owner, const char *path);
/* Keeps out others who lock the folder, until `owner` is freed. Where no lock can be had, it does nothing. */
void fw_lock_folder(fw_arena *owner, const char *path);
/* Text that changes when the file is changed or replaced. `path` may be NULL. */
const char *fw_file_stamp(fw_arena *arena, const char *path);

#endif
