#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static fw_status io_error(const char *path, const char *action) {
    return FW_FAIL_AT(FW_IO_ERROR, (fw_location){path}, "cannot %s: %s", action, strerror(errno));
}

static void close_file(void *file) { (void)fclose(file); }

static fw_status read_all(fw_arena *arena, FILE *file, const char *path, size_t limit, fw_bytes *out) {
    struct stat facts;
    size_t expected = fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode) ? (size_t)facts.st_size : 0;
    fw_text text = {.arena = arena};
    if (expected <= limit) {
        text.capacity = expected + 1;
        text.data = FW_NEW(arena, char, text.capacity);
        text.size = fread(text.data, 1, expected, file);
    }
    /* Pipes have no size to go by. */
    char chunk[1 << 14];
    while (expected <= limit && text.size <= limit && !feof(file) && !ferror(file))
        fw_text_write(&text, chunk, fread(chunk, 1, sizeof chunk, file));
    if (ferror(file)) return io_error(path, "read");
    if (expected > limit || text.size > limit)
        return FW_FAIL_AT(FW_INVALID, (fw_location){path}, "the file is larger than the limit of %zu bytes", limit);
    *out = (fw_bytes){text.data, text.size};
    return FW_OK;
}

fw_status fw_read_file(fw_arena *arena, const char *path, size_t limit, fw_bytes *out) {
    if (!path) return FW_FAIL(FW_INVALID, "the path is NULL");
    fw_arena *owner = fw_arena_new(arena);
    FILE *file = fopen(path, "rbe");
    if (file) fw_arena_defer(owner, close_file, file);
    fw_status status = file ? read_all(arena, file, path, limit, out) : io_error(path, "open");
    fw_arena_free(owner);
    return status;
}

static fw_status write_and_close(int descriptor, const char *path, fw_bytes contents) {
    if (descriptor < 0) return io_error(path, "write");
    fw_status status = FW_OK;
    for (size_t done = 0; done < contents.size && !status;) {
        ssize_t written = write(descriptor, (const char *)contents.data + done, contents.size - done);
        if (written >= 0) done += (size_t)written;
        if (written < 0 && errno != EINTR) status = io_error(path, "write");
    }
    if (close(descriptor) != 0 && !status) status = io_error(path, "write");
    return status;
}

fw_status fw_write_file(const char *path, fw_bytes contents) {
    if (!path) return FW_FAIL(FW_INVALID, "the path is NULL");
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return write_and_close(open(path, O_WRONLY | O_CLOEXEC), path, contents);

    char resolved[PATH_MAX];
    const char *destination = realpath(path, resolved) ? resolved : path; /* a symbolic link stays one */
    char temporary[PATH_MAX + 32];
    (void)snprintf(temporary, sizeof temporary, "%s.%d.part", destination, (int)gettid());
    fw_status status = write_and_close(open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), path, contents);
    if (!status && rename(temporary, destination) != 0) status = io_error(path, "write");
    if (status) unlink(temporary);
    return status;
}
