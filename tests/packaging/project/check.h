#ifndef OUTSIDE_CHECK_H
#define OUTSIDE_CHECK_H

#include <fusewright/status.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(fw_status status) {
    if (!status) return;
    (void)fprintf(stderr, "%s\n", fw_status_message(status));
    exit(EXIT_FAILURE);
}

#endif
