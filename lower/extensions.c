#include "runtime/extensions.h"

#include "lower/reference/reference.h"

const fw_extension_table fw_extensions = {
    .emulator_driver = fw_emulator_driver,
    .emulator_create = fw_emulator_create,
    .emulator_destroy = fw_emulator_destroy,
    .emulator_forget = fw_emulator_forget,
    .reference_executor = &fw_reference_executor,
};
