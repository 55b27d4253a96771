/* The safetensors format: a JSON header, then each tensor's elements in row-major order.
 *
 * The format has no four-bit integer, so an i4 tensor is stored as I8, an element a byte. F4 is packed, low bits first,
 * and its shape counts elements; an odd count is padded to a whole byte. */
#ifndef FW_FRONTEND_SAFETENSORS_H
#define FW_FRONTEND_SAFETENSORS_H

#include "base/text.h"
#include "base/vec.h"

#include <fusewright/types.h>

typedef struct {
    const char *name;
    fw_dtype type;
    int rank;
    int64_t dims[FW_MAX_RANK];
    fw_bytes data; /* packed, and not always aligned */
} fw_stored_tensor;

typedef struct {
    const char *path;
    fw_bytes body; /* what follows the header */
    struct json_t *header;
} fw_safetensors;

/* Checks the header's frame and that the file is whole. An entry is checked when it is fetched, so a file may also hold
 * tensors that Fusewright has no type for. Everything lives in `arena`. */
FW_MUST_USE fw_status fw_safetensors_read(fw_arena *arena, const char *path, fw_safetensors *out);
/* The same from memory, which is borrowed. `path` names the file in errors. */
FW_MUST_USE fw_status fw_safetensors_parse(fw_arena *arena, fw_bytes contents, const char *path, fw_safetensors *out);

/* Fails unless the file has that tensor, stored as `type`. FW_NO_TYPE takes any type. */
FW_MUST_USE fw_status fw_safetensors_fetch(fw_arena *arena, const fw_safetensors *file, const char *name, fw_dtype type,
                                           fw_stored_tensor *out);

/* The names must differ. Equal tensors give equal bytes. */
FW_MUST_USE fw_status fw_safetensors_encode(fw_arena *arena, const fw_stored_tensor *tensors, size_t count,
                                            fw_bytes *out);
/* Writes the file whole or not at all. */
FW_MUST_USE fw_status fw_safetensors_write(fw_arena *scratch, const char *path, const fw_stored_tensor *tensors,
                                           size_t count);

#endif
