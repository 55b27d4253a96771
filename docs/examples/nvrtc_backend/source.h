/* A body of pointwise ops as a kernel in CUDA C, in which each thread computes one element of every output. */
#ifndef SOURCE_H
#define SOURCE_H

#include <fusewright/backend.h>

#include <stdio.h>

enum { MOST_ARGUMENTS = 256 };

/* The kernel's parameters, in order. */
typedef struct {
    fw_kernel_argument items[MOST_ARGUMENTS];
    size_t count;
} argument_list;

/* Refuses a body that cannot be one such kernel. */
fw_status check_body(const fw_graph *body);
/* The inside of the kernel, for a body that has passed that check. It finds out what the arguments are. */
void write_statements(FILE *out, fw_graph *body, argument_list *arguments);
/* All that comes before the kernel's opening brace. Its name is `kernel`. */
void write_heading(FILE *out, const argument_list *arguments);

#endif
