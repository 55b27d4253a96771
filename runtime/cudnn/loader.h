/* Finding cuDNN at run time. */
#ifndef FW_RUNTIME_CUDNN_LOADER_H
#define FW_RUNTIME_CUDNN_LOADER_H

#include "base/status.h"

/* Defined in api.h, which needs the headers of cuDNN. */
typedef struct fw_cudnn_api fw_cudnn_api;

typedef struct {
    const char *path;
    const char *version_text; /* "9.19.0" */
    int version;              /* 91900 */
    const fw_cudnn_api *api;
} fw_cudnn_library;

/* Opens cuDNN 9, once: the copy that the process already has, or else the file or folder that FUSEWRIGHT_CUDNN names,
 * or else the dynamic linker's choice. It needs no GPU. FW_UNAVAILABLE where there is none that will do. */
FW_MUST_USE fw_status fw_cudnn_open(const fw_cudnn_library **out);

#endif
