/* Asking the real cuDNN about a GPU that is only described. */
#ifndef FW_TESTS_CUDNN_DESCRIBED_H
#define FW_TESTS_CUDNN_DESCRIBED_H

#include "runtime/cudnn/loader.h"

#define CUDNN_H100 "tests/cudnn/h100.json"

/* The real cuDNN, on a machine that has the toolkit's stub and no driver. NULL if the test is skipped. */
const fw_cudnn_library *cudnn_open_without_driver(void);

#endif
