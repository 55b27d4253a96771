#include "runtime/extensions.h"

#include "lower/reference/reference.h"

const fw_extension_table fw_extensions = {.reference_executor = &fw_reference_executor};
