/* The one place that takes memory from the C library, so that tests can make any allocation fail. Use an arena instead,
 * unless the memory must outlive them all. */
#ifndef FW_BASE_HEAP_H
#define FW_BASE_HEAP_H

#include <stddef.h>

/* Zeroed memory for `free`, or NULL if there is none. */
__attribute__((malloc, alloc_size(1))) void *fw_heap_allocate(size_t size);

#endif
