#include "base/status.h"

#include "base/heap.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct fw_error {
    fw_code code;
    const char *origin;
    const char *message;
    bool is_static; /* not told by its address, since a program may hold a second copy of this file */
};

static const struct fw_error out_of_memory = {FW_OUT_OF_MEMORY, FW_ORIGIN, "out of host memory", true};

fw_status fw_out_of_memory(void) { return (fw_status)&out_of_memory; }

static int print_place(char *buffer, size_t size, fw_location where) {
    if (!where.file) return 0;
    if (!where.line) return snprintf(buffer, size, "%s: ", where.file);
    return snprintf(buffer, size, "%s:%u:%u: ", where.file, where.line, where.column);
}

/* One allocation holds the error and its message: "place: text", then ": cause" if there is one. */
FW_PRINTF(5, 0)
static fw_status compose(fw_code code, fw_location where, const char *origin, const char *cause, const char *format,
                         va_list arguments) {
    va_list measuring;
    va_copy(measuring, arguments);
    int text_length = vsnprintf(NULL, 0, format, measuring);
    va_end(measuring);
    int place_length = print_place(NULL, 0, where);
    if (text_length < 0 || place_length < 0) return fw_out_of_memory();

    size_t head = (size_t)place_length + (size_t)text_length;
    size_t size = head + (cause ? 2 + strlen(cause) : 0) + 1;
    struct fw_error *error = fw_heap_allocate(sizeof *error + size);
    if (!error) return fw_out_of_memory();
    char *message = (char *)(error + 1);
    print_place(message, size, where);
    (void)vsnprintf(message + place_length, size - (size_t)place_length, format, arguments);
    if (cause) (void)snprintf(message + head, size - head, ": %s", cause);
    *error = (struct fw_error){code, origin, message};
    return error;
}

fw_status fw_error_new_v(fw_code code, fw_location where, const char *origin, const char *format, va_list arguments) {
    return compose(code, where, origin, NULL, format, arguments);
}

fw_status fw_error_new(fw_code code, fw_location where, const char *origin, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fw_status status = compose(code, where, origin, NULL, format, arguments);
    va_end(arguments);
    return status;
}

fw_status fw_status_within(fw_status status, fw_location where, const char *format, ...) {
    if (!status || status->is_static) return status;
    va_list arguments;
    va_start(arguments, format);
    fw_status wider = compose(status->code, where, status->origin, status->message, format, arguments);
    va_end(arguments);
    fw_status_free(status);
    return wider;
}

fw_status fw_status_copy(fw_status status) {
    if (!status || status->is_static) return status;
    return fw_error_new(status->code, (fw_location){0}, status->origin, "%s", status->message);
}

fw_status fw_status_new(fw_code code, const char *message) {
    return FW_FAIL(code == FW_SUCCESS ? FW_INTERNAL : code, "%s", message ? message : "no cause was given");
}

fw_code fw_status_code(fw_status status) { return status ? status->code : FW_SUCCESS; }
const char *fw_status_message(fw_status status) { return status ? status->message : "success"; }
const char *fw_status_origin(fw_status status) { return status ? status->origin : ""; }

void fw_status_free(fw_status status) {
    if (status && !status->is_static) free(status);
}

void fw_free(void *memory) { free(memory); }

const char *fw_version(void) { return FW_VERSION; }

static fw_status read_struct_size(const void *theirs, const char *struct_name, size_t *size) {
    enum { LARGEST_PLAUSIBLE = 4096 };
    memcpy(size, theirs, sizeof *size);
    if (!*size || *size % sizeof *size || *size > LARGEST_PLAUSIBLE)
        return FW_FAIL(FW_INVALID, "%s: struct_size is %zu; set it to sizeof(%s)", struct_name, *size, struct_name);
    return FW_OK;
}

fw_status fw_copy_sized(void *ours, size_t our_size, const void *theirs, const char *struct_name) {
    memset(ours, 0, our_size);
    size_t their_size = 0;
    if (theirs) {
        FW_TRY(read_struct_size(theirs, struct_name, &their_size));
        memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
    }
    for (size_t i = our_size; i < their_size; i++)
        if (((const unsigned char *)theirs)[i])
            return FW_FAIL(FW_INVALID, "%s: a field at byte %zu is set, which Fusewright %s does not know", struct_name,
                           i, FW_VERSION);
    memcpy(ours, &our_size, sizeof our_size);
    return FW_OK;
}

fw_status fw_return_sized(void *theirs, const void *ours, size_t our_size, const char *struct_name) {
    if (!theirs) return FW_FAIL(FW_INVALID, "%s: the pointer is NULL", struct_name);
    size_t their_size = 0;
    FW_TRY(read_struct_size(theirs, struct_name, &their_size));
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, their_size < our_size ? their_size : our_size);
    memcpy(theirs, &their_size, sizeof their_size);
    return FW_OK;
}
