/* Filling a table of function pointers from a library that was opened at run time. */
#ifndef FW_RUNTIME_SYMBOLS_H
#define FW_RUNTIME_SYMBOLS_H

#include <stddef.h>

typedef struct {
    const char *name;
    size_t offset; /* in the table */
} fw_symbol;

/* Returns the name of the first symbol that the library lacks, or NULL. */
const char *fw_find_symbols(void *library, const fw_symbol *symbols, size_t count, void *table);

#endif
