/* How every Fusewright function reports failure. The library never exits, aborts or prints on bad input. */
#ifndef FUSEWRIGHT_STATUS_H
#define FUSEWRIGHT_STATUS_H

#include <stddef.h>

#define FW_API __attribute__((visibility("default")))
#define FW_MUST_USE __attribute__((warn_unused_result))

#ifdef __cplusplus
#define FW_BEGIN_DECLARATIONS extern "C" {
#define FW_END_DECLARATIONS }
#else
#define FW_BEGIN_DECLARATIONS
#define FW_END_DECLARATIONS
#endif

FW_BEGIN_DECLARATIONS

/* FW_OK, or an error that the receiver must return or free. */
typedef struct fw_error *fw_status;
#define FW_OK ((fw_status)NULL)

typedef enum {
    FW_SUCCESS,
    FW_INVALID,       /* the caller's graph, file or arguments are wrong */
    FW_UNSUPPORTED,   /* a backend refuses a valid graph or target */
    FW_UNAVAILABLE,   /* the machine lacks a part: a GPU, the driver, cuDNN */
    FW_OUT_OF_MEMORY, /* on the host or the device */
    FW_IO_ERROR,      /* a file could not be read or written */
    FW_DEVICE_ERROR,  /* the driver, cuDNN or the emulator reported a fault */
    FW_MISMATCH,      /* a result disagrees with the reference */
    FW_INTERNAL,      /* a fault in Fusewright */
} fw_code;

FW_API fw_code fw_status_code(fw_status status);
/* The place and the cause, such as "mlp.fwg:5:10: matmul: inner sizes differ (768 and 512)". Lives as the status does.
 */
FW_API const char *fw_status_message(fw_status status);
/* The line of Fusewright that raised the error, for bug reports. */
FW_API const char *fw_status_origin(fw_status status);
FW_API void fw_status_free(fw_status status);
/* For passes and other callbacks that must report a failure of their own. */
FW_API fw_status fw_status_new(fw_code code, const char *message);

/* Frees text or bytes that the library handed over. */
FW_API void fw_free(void *memory);

/* The library's version, as "major.minor.patch". */
FW_API const char *fw_version(void);

FW_END_DECLARATIONS
#endif
