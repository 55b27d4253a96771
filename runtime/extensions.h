/* What libfusewright adds to the runtime. It links lower/extensions.c; libfusewright_rt links standalone/. */
#ifndef FW_RUNTIME_EXTENSIONS_H
#define FW_RUNTIME_EXTENSIONS_H

#include "runtime/device.h"
#include "runtime/emulator/emulator.h"

/* A part that the library lacks is NULL. */
typedef struct {
    const fw_executor *reference_executor;
    __typeof__(fw_emulator_driver) *emulator_driver;
    __typeof__(fw_emulator_create) *emulator_create;
    __typeof__(fw_emulator_destroy) *emulator_destroy;
    __typeof__(fw_emulator_forget) *emulator_forget;
} fw_extension_table;

extern const fw_extension_table fw_extensions;

#endif
