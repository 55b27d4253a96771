/* Running cuDNN plans on the stand-in of fake/. */
#ifndef FW_TESTS_CUDNN_FAKE_GPU_H
#define FW_TESTS_CUDNN_FAKE_GPU_H

#include "tests/cudnn/fake/fake.h"
#include "tests/support/kernel_test.h"

/* Host memory, in the guise of an sm_90. From here on the test's cuDNN is the stand-in. */
fw_device *fake_gpu(void);
/* Loads the stand-in, with the same effect. */
fake_cudnn_state *fake_state(void);

#endif
