#include "runtime/extensions.h"

const fw_extension_table fw_extensions = {0};
