#include "tests/cudnn/fake/require.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void refuse(const char *file, int line, const char *format, ...) {
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "%s:%d: the stand-in for cuDNN refuses the graph: %s\n", file, line, reason);
    abort();
}
