#include "base/arena.h"

#include <fusewright/plugin.h>

#include <dlfcn.h>
#include <string.h>

static fw_status load(fw_arena *scratch, const char *path) {
    if (!path) return FW_FAIL(FW_INVALID, "fw_load_plugin: the path is NULL");
    /* Without a slash, the dynamic linker would search its own folders and not the current one. */
    void *library = dlopen(strchr(path, '/') ? path : fw_format(scratch, "./%s", path), RTLD_NOW | RTLD_LOCAL);
    if (!library) return FW_FAIL(FW_IO_ERROR, "cannot load the plug-in %s", dlerror());
    fw_status (*start)(void) = NULL;
    *(void **)&start = dlsym(library, "fw_plugin_main");
    if (!start) {
        dlclose(library);
        return FW_FAIL_AT(FW_INVALID, (fw_location){path}, "this is no plug-in: nothing in it is written as FW_PLUGIN");
    }
    /* It stays loaded even if it fails, since it may have registered some of its parts. */
    return fw_status_within(start(), (fw_location){0}, "%s", path);
}

fw_status fw_load_plugin(const char *path) { FW_RETURN_GUARDED(scratch, load(scratch, path)); }
