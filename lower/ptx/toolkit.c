#include "lower/ptx/toolkit.h"

#include "base/file.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_OUTPUT_BYTES = 1 << 30 };

/* A path from the build that starts with a dot is relative to this library, as it is in the Python package. */
static const char *beside_library(fw_arena *arena, const char *path) {
    Dl_info info;
    static const char anchor = 0;
    const char *slash = *path == '.' && dladdr(&anchor, &info) ? strrchr(info.dli_fname, '/') : NULL;
    return slash ? fw_format(arena, "%.*s/%s", (int)(slash - info.dli_fname), info.dli_fname, path) : path;
}

static const char *find_part(fw_arena *arena, const char *variable, const char *within_toolkit, const char *built_with,
                             int mode) {
    const char *chosen = getenv(variable);
    if (chosen) return access(chosen, mode) == 0 ? chosen : NULL;
    const char *home = getenv("CUDA_HOME");
    const char *const candidates[] = {fw_format(arena, "%s/%s", home ? home : "/nonexistent", within_toolkit),
                                      beside_library(arena, built_with),
                                      fw_format(arena, "/usr/local/cuda/%s", within_toolkit)};
    for (size_t i = 0; i < sizeof candidates / sizeof *candidates; i++)
        if (access(candidates[i], mode) == 0) return candidates[i];
    return NULL;
}

const char *fw_find_libdevice(fw_arena *arena) {
    return find_part(arena, "FUSEWRIGHT_LIBDEVICE", "nvvm/libdevice/libdevice.10.bc", FW_BUILD_LIBDEVICE, R_OK);
}

const char *fw_find_ptxas(fw_arena *arena) {
    const char *found = find_part(arena, "FUSEWRIGHT_PTXAS", "bin/ptxas", FW_BUILD_PTXAS, X_OK);
    char *rest = getenv("FUSEWRIGHT_PTXAS") ? NULL : fw_copy_string(arena, getenv("PATH"));
    while (!found && rest) {
        const char *folder = strsep(&rest, ":");
        const char *candidate = fw_format(arena, "%s/ptxas", folder);
        if (*folder == '/' && access(candidate, X_OK) == 0) found = candidate;
    }
    return found;
}

const char *fw_find_nvrtc(fw_arena *arena) {
    return find_part(arena, "FUSEWRIGHT_NVRTC", "lib64/" FW_NVRTC_NAME, FW_BUILD_NVRTC, R_OK);
}

void fw_describe_toolkit(fw_text *text) {
    fw_text_printf(text, "NVRTC %s\n", fw_file_stamp(text->arena, fw_find_nvrtc(text->arena)));
    fw_text_printf(text, "ptxas %s\n", fw_file_stamp(text->arena, fw_find_ptxas(text->arena)));
    fw_text_printf(text, "libdevice %s\n", fw_file_stamp(text->arena, fw_find_libdevice(text->arena)));
}

static void remove_path(void *path) { (void)remove(path); }

static const char *temporary_file(fw_arena *arena, const char *folder, const char *name) {
    char *path = fw_format(arena, "%s/%s", folder, name);
    fw_arena_defer(arena, remove_path, path);
    return path;
}

/* Runs a program with its output in the file `log`. */
static fw_status run(const char *const *arguments, const char *log, bool *succeeded) {
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0) return fw_out_of_memory();
    int error = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child = 0;
    if (!error) error = posix_spawn(&child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error) return FW_FAIL(FW_IO_ERROR, "cannot run %s: %s", arguments[0], strerror(error));
    /* A host that ignores SIGCHLD leaves no status to collect; a missing cubin then tells of failure. */
    int outcome = 0;
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR) continue;
    *succeeded = WIFEXITED(outcome) && WEXITSTATUS(outcome) == 0;
    return FW_OK;
}

static int number_before(const char *log, const char *phrase) {
    const char *digits = strstr(log, phrase);
    if (!digits) return 0;
    while (digits > log && digits[-1] >= '0' && digits[-1] <= '9') digits--;
    return (int)strtol(digits, NULL, 10);
}

static fw_status assemble(fw_arena *arena, fw_arena *files, const char *ptxas, const fw_target *target, const char *ptx,
                          fw_assembly *out) {
    const char *root = getenv("TMPDIR");
    char *folder = fw_format(files, "%s/fusewright-XXXXXX", root && *root ? root : "/tmp");
    if (!mkdtemp(folder)) return FW_FAIL(FW_IO_ERROR, "cannot make the folder %s: %s", folder, strerror(errno));
    fw_arena_defer(files, remove_path, folder);
    const char *source = temporary_file(files, folder, "kernel.ptx");
    const char *cubin = temporary_file(files, folder, "kernel.cubin");
    const char *log = temporary_file(files, folder, "log");
    FW_TRY(fw_write_file(source, (fw_bytes){ptx, strlen(ptx)}));
    bool succeeded = false;
    FW_TRY(
        run((const char *[]){ptxas, "--verbose", "--gpu-name", target->ptx_name, "--output-file", cubin, source, NULL},
            log, &succeeded));

    fw_bytes said = {0};
    FW_TRY(fw_read_file(files, log, MAX_OUTPUT_BYTES, &said));
    if (!succeeded) return FW_FAIL(FW_INTERNAL, "%s failed: %.1000s", ptxas, (const char *)said.data);
    const char *warning = strstr(said.data, "(C75");
    out->warning = warning ? fw_copy_chars(arena, warning, strcspn(warning, "\n")) : NULL;
    out->registers = number_before(said.data, " registers");
    out->spilled_bytes = number_before(said.data, " bytes spill stores");
    return fw_read_file(arena, cubin, MAX_OUTPUT_BYTES, &out->cubin);
}

fw_status fw_assemble(fw_arena *arena, const char *ptxas, const fw_target *target, const char *ptx, fw_assembly *out) {
    fw_arena *files = fw_arena_new(arena);
    fw_status status = assemble(arena, files, ptxas, target, ptx, out);
    fw_arena_free(files);
    return status;
}
