#include "base/heap.h"

#include <stdlib.h>

void *fw_heap_allocate(size_t size) { return calloc(1, size); }
