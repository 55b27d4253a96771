#ifndef FW_LOWER_CACHE_BUILD_ID_H
#define FW_LOWER_CACHE_BUILD_ID_H

#include "base/text.h"

/* The linker's hash of the library or program that holds this code, LLVM included. Empty if the linker left none. */
fw_bytes fw_build_id(void);

#endif
