#include "runtime/symbols.h"

#include <dlfcn.h>
#include <string.h>

const char *fw_find_symbols(void *library, const fw_symbol *symbols, size_t count, void *table) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) return symbols[i].name;
        memcpy((char *)table + symbols[i].offset, (const void *)&address, sizeof address);
    }
    return NULL;
}
