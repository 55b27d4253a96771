#include "runtime/cudnn/api.h"

#include "base/vec.h"
#include "runtime/cudnn/faults.h"
#include "runtime/symbols.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { PER_MAJOR = 10000, PER_MINOR = 100 };

static const char soname[] = "libcudnn.so.9";

static struct {
    fw_cudnn_library library;
    fw_cudnn_api api;
    char path[PATH_MAX], version_text[32], failure[PATH_MAX + 256];
} loaded;

FW_PRINTF(1, 2) static void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(loaded.failure, sizeof loaded.failure, format, arguments);
    va_end(arguments);
}

/* cuDNN finds its own parts by name, so two copies in one process would mix. A setting that is wrong is an error. */
static void *open_library(void) {
    void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    if (library) return library;
    const char *setting = secure_getenv("FUSEWRIGHT_CUDNN");
    if (!setting || !*setting) {
        library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
        if (!library) fail("cuDNN 9 was not found (%s); install it, or set FUSEWRIGHT_CUDNN to its path", dlerror());
        return library;
    }
    struct stat facts;
    bool is_folder = stat(setting, &facts) == 0 && S_ISDIR(facts.st_mode);
    (void)snprintf(loaded.path, sizeof loaded.path, "%s/%s", setting, soname);
    library = dlopen(is_folder ? loaded.path : setting, RTLD_NOW | RTLD_LOCAL);
    if (!library) fail("the cuDNN that FUSEWRIGHT_CUDNN names did not load (%s)", dlerror());
    return library;
}

static void load(void) {
    static const fw_symbol symbols[] = {
#define FW_CUDNN_SYMBOL(name) {#name, offsetof(fw_cudnn_api, name)},
        FW_CUDNN_ENTRY_POINTS(FW_CUDNN_SYMBOL)
#undef FW_CUDNN_SYMBOL
    };
    void *library = open_library();
    if (!library) return;
    const struct link_map *map = NULL;
    (void)snprintf(loaded.path, sizeof loaded.path, "%s",
                   dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0 ? map->l_name : soname);
    const char *missing = fw_find_symbols(library, symbols, FW_COUNT(symbols), &loaded.api);
    if (missing) {
        fail("%s is not cuDNN 9: it lacks %s", loaded.path, missing);
        return;
    }
    int version = (int)loaded.api.cudnnGetVersion();
    (void)snprintf(loaded.version_text, sizeof loaded.version_text, "%d.%d.%d", version / PER_MAJOR,
                   version % PER_MAJOR / PER_MINOR, version % PER_MINOR);
    if (version < FW_CUDNN_EARLIEST || version > FW_CUDNN_LATEST)
        fail("%s is cuDNN %s, and Fusewright needs 9.%d or a later 9", loaded.path, loaded.version_text,
             FW_CUDNN_EARLIEST % PER_MAJOR / PER_MINOR);
    loaded.library = (fw_cudnn_library){loaded.path, loaded.version_text, version, &loaded.api};
}

fw_status fw_cudnn_open(const fw_cudnn_library **out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    *out = loaded.failure[0] ? NULL : &loaded.library;
    return loaded.failure[0] ? FW_FAIL(FW_UNAVAILABLE, "%s", loaded.failure) : FW_OK;
}
