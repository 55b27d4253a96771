/* What cuDNN would refuse, or leave undefined, ends the process with the reason: a test must not pass over it. */
#ifndef FW_TESTS_CUDNN_FAKE_REQUIRE_H
#define FW_TESTS_CUDNN_FAKE_REQUIRE_H

#include "base/status.h"

FW_PRINTF(3, 4) _Noreturn void refuse(const char *file, int line, const char *format, ...);

#define REFUSE(...) refuse(__FILE__, __LINE__, __VA_ARGS__)
#define REQUIRE(condition, ...) ((condition) ? (void)0 : REFUSE(__VA_ARGS__))

#endif
