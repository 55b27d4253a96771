/* What runs the reference backend's plans on the "cpu" device. */
#ifndef FW_LOWER_REFERENCE_REFERENCE_H
#define FW_LOWER_REFERENCE_REFERENCE_H

#include "runtime/device.h"

extern const fw_executor fw_reference_executor;

#endif
