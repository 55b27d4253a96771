#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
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

/* A new file beside its destination. */
typedef struct {
    char destination[PATH_MAX], temporary[PATH_MAX + 32];
} staged_file;

/* Thread IDs repeat between machines and containers that share a folder, so a name that is taken is passed over. */
static int create_temporary(staged_file *staged) {
    for (unsigned attempt = 0;; attempt++) {
        (void)snprintf(staged->temporary, sizeof staged->temporary, "%s.%d-%u" FW_PARTIAL_FILE_ENDING,
                       staged->destination, (int)gettid(), attempt);
        int descriptor = open(staged->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor >= 0) return descriptor;
        if (errno != EEXIST) break;
    }
    staged->temporary[0] = 0;
    return -1;
}

/* Leaves `temporary` empty if there is nothing to rename or remove. */
static fw_status stage(fw_file file, staged_file *staged) {
    if (!file.path) return FW_FAIL(FW_INVALID, "the path is NULL");
    struct stat facts;
    bool exists = stat(file.path, &facts) == 0;
    if (!exists && errno == ENAMETOOLONG) return io_error(file.path, "write");
    if (exists && !S_ISREG(facts.st_mode))
        return write_and_close(open(file.path, O_WRONLY | O_CLOEXEC), file.path, file.contents);
    if (!realpath(file.path, staged->destination)) /* a symbolic link stays one */
        (void)snprintf(staged->destination, sizeof staged->destination, "%s", file.path);
    int descriptor = create_temporary(staged);
    if (descriptor >= 0 && exists) (void)fchmod(descriptor, facts.st_mode & ACCESSPERMS);
    return write_and_close(descriptor, file.path, file.contents);
}

fw_status fw_write_files(const fw_file *files, size_t count) {
    if (!count) return FW_OK;
    staged_file staged = {0};
    fw_status status = stage(files[0], &staged);
    if (!status) status = fw_write_files(files + 1, count - 1);
    if (!staged.temporary[0]) return status;
    if (!status && rename(staged.temporary, staged.destination) != 0) status = io_error(files[0].path, "write");
    if (status) unlink(staged.temporary);
    return status;
}

fw_status fw_write_file(const char *path, fw_bytes contents) { return fw_write_files(&(fw_file){path, contents}, 1); }

static void close_folder(void *folder) { (void)closedir(folder); }

DIR *fw_open_folder(fw_arena *owner, const char *path) {
    DIR *folder = opendir(path);
    if (folder) fw_arena_defer(owner, close_folder, folder);
    return folder;
}

void fw_lock_folder(fw_arena *owner, const char *path) {
    DIR *folder = fw_open_folder(owner, path);
    while (folder && flock(dirfd(folder), LOCK_EX) != 0 && errno == EINTR) continue;
}

const char *fw_file_stamp(fw_arena *arena, const char *path) {
    struct stat facts;
    if (!path || stat(path, &facts) != 0) return "none";
    return fw_format(arena, "%s %jd %jd.%09ld %ju", path, (intmax_t)facts.st_size, (intmax_t)facts.st_mtim.tv_sec,
                     facts.st_mtim.tv_nsec, (uintmax_t)facts.st_ino);
}
