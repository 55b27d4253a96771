/* DLPack's DLTensor, whose layout and numbers are a frozen ABI. Stating them here spares the runtime a dependency, and
 * lets callers use whichever release of dlpack.h they have. */
#ifndef FW_RUNTIME_DLPACK_H
#define FW_RUNTIME_DLPACK_H

#include <stdint.h>

enum { FW_DL_CPU = 1, FW_DL_CUDA = 2, FW_DL_PINNED = 3, FW_DL_MANAGED = 13 };
enum { FW_DL_INT = 0, FW_DL_UINT = 1, FW_DL_FLOAT = 2, FW_DL_BFLOAT = 4, FW_DL_BOOL = 6 };
enum { FW_DL_E4M3 = 10, FW_DL_E5M2 = 12, FW_DL_E8M0 = 14, FW_DL_E2M1 = 17 };

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    const int64_t *dims;
    const int64_t *strides; /* in elements; NULL for row-major order */
    uint64_t byte_offset;
} fw_dl_tensor;

#endif
