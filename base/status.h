/* Making and passing on errors. Bad input returns a status; `assert` is for Fusewright's own bugs. */
#ifndef FW_BASE_STATUS_H
#define FW_BASE_STATUS_H

#include <fusewright/status.h>

#include <stdarg.h>
#include <stdint.h>

#define FW_PRINTF(format_index, first_argument) __attribute__((format(printf, format_index, first_argument)))

/* A place in the user's source. `file` is NULL where there is none, and `line` is 0 for a whole file. */
typedef struct {
    const char *file;
    uint32_t line, column;
} fw_location;

#define FW_STRINGIFY_(x) #x
#define FW_STRINGIFY(x) FW_STRINGIFY_(x)
#define FW_ORIGIN __FILE__ ":" FW_STRINGIFY(__LINE__)

#define FW_FAIL(code, ...) fw_error_new((code), (fw_location){0}, FW_ORIGIN, __VA_ARGS__)
#define FW_FAIL_AT(code, location, ...) fw_error_new((code), (location), FW_ORIGIN, __VA_ARGS__)

#define FW_TRY(expression)                                                                                             \
    do {                                                                                                               \
        fw_status fw_try_ = (expression);                                                                              \
        if (fw_try_) return fw_try_;                                                                                   \
    } while (0)

FW_MUST_USE __attribute__((returns_nonnull)) FW_PRINTF(4, 5) fw_status
    fw_error_new(fw_code code, fw_location where, const char *origin, const char *format, ...);
FW_MUST_USE __attribute__((returns_nonnull)) FW_PRINTF(4, 0) fw_status
    fw_error_new_v(fw_code code, fw_location where, const char *origin, const char *format, va_list arguments);

/* A static status: making it allocates nothing. */
__attribute__((returns_nonnull)) fw_status fw_out_of_memory(void);

/* Consumes `status` and returns it with "place: context: " in front. FW_OK passes through. */
FW_MUST_USE FW_PRINTF(3, 4) fw_status fw_status_within(fw_status status, fw_location where, const char *format, ...);
FW_MUST_USE fw_status fw_status_copy(fw_status status);

/* Copies a caller's size-prefixed struct over `ours`, zeroing the fields that the caller's version lacks. NULL gives
 * all defaults. Fails if the caller set a field that this version does not know. */
FW_MUST_USE fw_status fw_copy_sized(void *ours, size_t our_size, const void *theirs, const char *struct_name);
/* The reverse, for structs that the library fills: writes no more than the caller's `struct_size`. */
FW_MUST_USE fw_status fw_return_sized(void *theirs, const void *ours, size_t our_size, const char *struct_name);

#endif
