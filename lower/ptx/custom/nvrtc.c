#include "lower/ptx/custom/nvrtc.h"

#include "base/vec.h"
#include "lower/ptx/toolkit.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* As nvrtc.h declares them, which the build can thus do without. A result of 0 is success. */
typedef struct nvrtc_program *program_handle;
enum { NVRTC_OUT_OF_MEMORY = 1, NVRTC_COMPILATION_FAILED = 6 };

typedef struct {
    int (*Version)(int *major, int *minor);
    const char *(*GetErrorString)(int result);
    int (*CreateProgram)(program_handle *, const char *source, const char *name, int header_count,
                         const char *const *headers, const char *const *header_names);
    int (*CompileProgram)(program_handle, int option_count, const char *const *options);
    int (*GetProgramLogSize)(program_handle, size_t *);
    int (*GetProgramLog)(program_handle, char *);
    int (*GetPTXSize)(program_handle, size_t *);
    int (*GetPTX)(program_handle, char *);
    int (*DestroyProgram)(program_handle *);
    const char *folder; /* of the library */
} nvrtc;

/* The library and its helper stay loaded, so that opening them again costs nothing. */
static fw_status open_nvrtc(fw_arena *arena, nvrtc *api) {
    const char *path = fw_find_nvrtc(arena);
    void *library =
        path || !getenv("FUSEWRIGHT_NVRTC") ? dlopen(path ? path : FW_NVRTC_NAME, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!library && path) return FW_FAIL(FW_UNAVAILABLE, "cannot load NVRTC: %s", dlerror());
    if (!library)
        return FW_FAIL(FW_UNAVAILABLE, FW_NVRTC_NAME " was not found; set CUDA_HOME, or FUSEWRIGHT_NVRTC to its path");
#define ENTRY(name)                                                                                                    \
    {                                                                                                                  \
        "nvrtc" #name, (void **)&api->name                                                                             \
    }
    const struct {
        const char *name;
        void **address;
    } entries[] = {ENTRY(Version),           ENTRY(GetErrorString), ENTRY(CreateProgram), ENTRY(CompileProgram),
                   ENTRY(GetProgramLogSize), ENTRY(GetProgramLog),  ENTRY(GetPTXSize),    ENTRY(GetPTX),
                   ENTRY(DestroyProgram)};
#undef ENTRY
    for (size_t i = 0; i < FW_COUNT(entries); i++) {
        *entries[i].address = dlsym(library, entries[i].name);
        if (!*entries[i].address)
            return FW_FAIL(FW_UNAVAILABLE, "%s has no %s", path ? path : FW_NVRTC_NAME, entries[i].name);
    }
    Dl_info found = {0};
    const char *slash = dladdr(*entries[0].address, &found) ? strrchr(found.dli_fname, '/') : NULL;
    api->folder = slash ? fw_copy_chars(arena, found.dli_fname, (size_t)(slash - found.dli_fname)) : ".";

    /* NVRTC asks for its helper by name alone, which fails outside the linker's folders unless it is loaded already. */
    int major = 0, minor = 0;
    api->Version(&major, &minor);
    if (slash)
        (void)dlopen(fw_format(arena, "%s/libnvrtc-builtins.so.%d.%d", api->folder, major, minor),
                     RTLD_NOW | RTLD_LOCAL);
    return FW_OK;
}

fw_status fw_describe_nvrtc(fw_arena *arena, const char **version, const char **path) {
    nvrtc api;
    int major = 0, minor = 0;
    FW_TRY(open_nvrtc(arena, &api));
    api.Version(&major, &minor);
    *version = fw_format(arena, "%d.%d", major, minor);
    *path = api.folder;
    return FW_OK;
}

typedef struct {
    nvrtc api;
    program_handle handle;
} program;

static void destroy_program(void *resource) {
    program *p = resource;
    if (p->handle) p->api.DestroyProgram(&p->handle);
}

static char *fetch(fw_arena *arena, const program *p, int (*measure)(program_handle, size_t *),
                   int (*copy)(program_handle, char *)) {
    size_t size = 0;
    if (measure(p->handle, &size)) return "";
    char *text = FW_NEW(arena, char, size + 1);
    if (copy(p->handle, text)) *text = 0;
    return text;
}

/* The log ends with a count of its errors, and a name that the user has never seen. */
static const char *messages_of(char *log) {
    char *end = strstr(log, " detected in the compilation of ");
    while (end && end > log && *end != '\n') end--;
    if (!end) end = log + strlen(log);
    while (end > log && end[-1] == '\n') end--;
    *end = 0;
    return log;
}

static fw_status compile(fw_arena *arena, const char *source, const fw_target *target, const char **ptx) {
    program *p = FW_NEW(arena, program, 1);
    FW_TRY(open_nvrtc(arena, &p->api));
    fw_arena_defer(arena, destroy_program, p);
    const char *const options[] = {fw_format(arena, "--gpu-architecture=compute_%s", target->ptx_name + strlen("sm_")),
                                   "--device-as-default-execution-space",
                                   "--std=c++17",
                                   "--device-int128",
                                   "--no-source-include",
                                   "--define-macro=INFINITY=__int_as_float(0x7f800000)",
                                   "--define-macro=NAN=__int_as_float(0x7fffffff)",
                                   "--define-macro=M_PI=3.14159265358979323846",
                                   fw_format(arena, "--include-path=%s/../include", p->api.folder),
                                   fw_format(arena, "--include-path=%s/../include/cccl", p->api.folder)};
    int result = p->api.CreateProgram(&p->handle, source, "code", 0, NULL, NULL);
    if (!result) result = p->api.CompileProgram(p->handle, (int)FW_COUNT(options), options);
    if (result == NVRTC_OUT_OF_MEMORY) return fw_out_of_memory();
    if (result) {
        const char *log = p->handle ? messages_of(fetch(arena, p, p->api.GetProgramLogSize, p->api.GetProgramLog)) : "";
        if (result == NVRTC_COMPILATION_FAILED) return FW_FAIL(FW_INVALID, "its code does not compile:\n%.4000s", log);
        return FW_FAIL(FW_UNAVAILABLE, "%s %.1000s", p->api.GetErrorString(result), log);
    }
    *ptx = fetch(arena, p, p->api.GetPTXSize, p->api.GetPTX);
    return FW_OK;
}

/* One op is compiled for each kernel that holds it, and the evaluator may ask for it once for each row. */

enum { REMEMBERED = 64 };

static struct {
    pthread_mutex_t lock;
    char *entries[REMEMBERED]; /* a key, a zero byte and the PTX */
    size_t next;
} memory = {PTHREAD_MUTEX_INITIALIZER};

static void unlock(void *lock) { pthread_mutex_unlock(lock); }

static const char *recall(fw_arena *arena, const char *key) {
    fw_arena *held = fw_arena_new(arena);
    pthread_mutex_lock(&memory.lock);
    fw_arena_defer(held, unlock, &memory.lock);
    const char *ptx = NULL;
    for (size_t i = 0; i < REMEMBERED && !ptx; i++)
        if (memory.entries[i] && !strcmp(memory.entries[i], key))
            ptx = fw_copy_string(arena, memory.entries[i] + strlen(key) + 1);
    fw_arena_free(held);
    return ptx;
}

static void remember(fw_arena *arena, const char *key, const char *ptx) {
    char *entry = fw_hand_over(fw_format(arena, "%s%c%s", key, 0, ptx), strlen(key) + 1 + strlen(ptx));
    pthread_mutex_lock(&memory.lock);
    fw_free(memory.entries[memory.next]);
    memory.entries[memory.next] = entry;
    memory.next = (memory.next + 1) % REMEMBERED;
    pthread_mutex_unlock(&memory.lock);
}

fw_status fw_compile_cuda(fw_arena *arena, const char *source, const fw_target *target, const char **ptx) {
    const char *key = fw_format(arena, "%s %s", target->ptx_name, source);
    *ptx = recall(arena, key);
    if (*ptx) return FW_OK;
    FW_TRY(compile(arena, source, target, ptx));
    remember(arena, key, *ptx);
    return FW_OK;
}
