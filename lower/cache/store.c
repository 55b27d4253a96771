#include "lower/cache/store.h"

#include "base/file.h"
#include "base/map.h"
#include "base/number.h"
#include "base/vec.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { DEFAULT_MEBIBYTES = 1024, MEBIBYTE_BITS = 20, HASH_DIGITS = 16, ABANDONED_AFTER_SECONDS = 3600 };

static const char *const endings[FW_STORED_KINDS] = {".fwplan", ".fwtuning"};

/* The key and the value follow. */
typedef struct {
    uint64_t checksum; /* of all after it */
    uint64_t key_size;
} entry_header;

/* Where it is */

static const char *default_folder(fw_arena *arena) {
    const char *caches = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
    if (caches && *caches == '/') return fw_format(arena, "%s/fusewright", caches);
    return home && *home == '/' ? fw_format(arena, "%s/.cache/fusewright", home) : NULL;
}

fw_status fw_store_locate(fw_arena *arena, const fw_store **out) {
    const char *chosen = secure_getenv("FUSEWRIGHT_CACHE"), *size = secure_getenv("FUSEWRIGHT_CACHE_MB");
    const char *folder = chosen && *chosen ? fw_copy_string(arena, chosen) : default_folder(arena);
    uint64_t mebibytes = DEFAULT_MEBIBYTES;
    *out = NULL;
    if (!folder || !strcmp(folder, "off")) return FW_OK;
    if (size && *size && !fw_read_number(size, 1, INT32_MAX, &mebibytes))
        return FW_FAIL(FW_INVALID, "FUSEWRIGHT_CACHE_MB is \"%.40s\", and must be a whole number above 0", size);
    *out = FW_COPY(arena, fw_store, &((fw_store){folder, mebibytes << MEBIBYTE_BITS}), 1);
    return FW_OK;
}

/* A plan is code, so new folders are the user's alone. */
fw_status fw_store_prepare(fw_arena *scratch, const fw_store *store) {
    char *path = fw_format(scratch, "%s/", store->folder);
    int first_error = 0;
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST && !first_error) first_error = errno;
        *slash = '/';
    }
    if (access(path, W_OK | X_OK) == 0) return FW_OK;
    return FW_FAIL_AT(FW_IO_ERROR, (fw_location){store->folder}, "cannot write to the cache: %s",
                      strerror(first_error ? first_error : errno));
}

/* Its files */

typedef struct {
    const char *path;
    fw_stored_kind kind;
    bool is_partial;
    uint64_t bytes;
    struct timespec used;
} stored_file;

typedef FW_VEC(stored_file) stored_files;

static const char *path_of(fw_arena *arena, const fw_store *store, fw_stored_kind kind, fw_bytes key) {
    return fw_format(arena, "%s/%0*" PRIx64 "%s", store->folder, HASH_DIGITS, fw_hash(key.data, key.size),
                     endings[kind]);
}

static bool read_name(const char *name, stored_file *file) {
    if (strspn(name, "0123456789abcdef") != HASH_DIGITS) return false;
    const char *ending = name + HASH_DIGITS;
    for (int kind = 0; kind < FW_STORED_KINDS; kind++) {
        if (strncmp(ending, endings[kind], strlen(endings[kind])) != 0) continue;
        file->kind = (fw_stored_kind)kind;
        file->is_partial = !strcmp(strrchr(ending, '.'), FW_PARTIAL_FILE_ENDING);
        return file->is_partial || !strcmp(ending, endings[kind]);
    }
    return false;
}

static stored_files list_files(fw_arena *arena, const fw_store *store) {
    stored_files files = {0};
    fw_arena *owner = fw_arena_new(arena);
    DIR *folder = fw_open_folder(owner, store->folder);
    for (const struct dirent *item = NULL; folder && (item = readdir(folder));) {
        stored_file file = {0};
        struct stat facts;
        if (!read_name(item->d_name, &file)) continue;
        file.path = fw_format(arena, "%s/%s", store->folder, item->d_name);
        if (stat(file.path, &facts) != 0) continue;
        file.bytes = (uint64_t)facts.st_size;
        file.used = facts.st_mtim;
        FW_PUSH(arena, files, file);
    }
    fw_arena_free(owner);
    return files;
}

static int compare_worth(const void *first, const void *second) {
    const stored_file *a = first, *b = second;
    if (a->kind != b->kind) return a->kind < b->kind ? -1 : 1;
    if (a->used.tv_sec != b->used.tv_sec) return a->used.tv_sec < b->used.tv_sec ? -1 : 1;
    return (a->used.tv_nsec > b->used.tv_nsec) - (a->used.tv_nsec < b->used.tv_nsec);
}

/* A process that has an entry open still reads all of it after it is removed. */
static void trim(fw_arena *scratch, const fw_store *store) {
    stored_files files = list_files(scratch, store);
    uint64_t total = 0;
    FW_EACH (file, files) {
        if (!file->is_partial) total += file->bytes;
        if (file->is_partial && file->used.tv_sec < time(NULL) - ABANDONED_AFTER_SECONDS) (void)unlink(file->path);
    }
    if (total <= store->most_bytes || !files.items) return;
    qsort(files.items, files.count, sizeof *files.items, compare_worth);
    FW_EACH (file, files)
        if (!file->is_partial && total > store->most_bytes && (unlink(file->path) == 0 || errno == ENOENT))
            total -= file->bytes;
}

fw_store_usage fw_store_measure(fw_arena *scratch, const fw_store *store) {
    stored_files files = list_files(scratch, store);
    fw_store_usage usage = {0};
    FW_EACH (file, files) {
        usage.entries[file->kind] += !file->is_partial;
        usage.bytes += file->bytes;
    }
    return usage;
}

fw_status fw_store_clear(fw_arena *scratch, const fw_store *store) {
    stored_files files = list_files(scratch, store);
    FW_EACH (file, files)
        if (unlink(file->path) != 0 && errno != ENOENT)
            return FW_FAIL_AT(FW_IO_ERROR, (fw_location){file->path}, "cannot remove: %s", strerror(errno));
    return FW_OK;
}

/* Its entries */

static uint64_t checksum_of(fw_bytes entry) {
    const size_t skipped = offsetof(entry_header, key_size);
    return fw_hash((const char *)entry.data + skipped, entry.size - skipped);
}

static bool holds(fw_bytes entry, fw_bytes key) {
    entry_header header;
    if (entry.size < sizeof header + key.size) return false;
    memcpy(&header, entry.data, sizeof header);
    return header.key_size == key.size && header.checksum == checksum_of(entry) &&
           !memcmp((const char *)entry.data + sizeof header, key.data, key.size);
}

fw_status fw_store_find(fw_arena *arena, const fw_store *store, fw_stored_kind kind, fw_bytes key, fw_bytes *value) {
    const char *path = path_of(arena, store, kind, key);
    fw_bytes entry = *value = (fw_bytes){0};
    fw_status status = fw_read_file(arena, path, store->most_bytes, &entry);
    if (fw_status_code(status) == FW_OUT_OF_MEMORY) return status;
    fw_status_free(status);
    if (!holds(entry, key)) return FW_OK;
    size_t head = sizeof(entry_header) + key.size;
    *value = (fw_bytes){(const char *)entry.data + head, entry.size - head};
    (void)utimensat(AT_FDCWD, path, NULL, 0);
    return FW_OK;
}

fw_status fw_store_put(fw_arena *scratch, const fw_store *store, fw_stored_kind kind, fw_bytes key, fw_bytes value) {
    entry_header header = {.key_size = key.size};
    if (sizeof header + key.size + value.size > store->most_bytes)
        return FW_FAIL_AT(FW_IO_ERROR, (fw_location){store->folder}, "the entry is larger than FUSEWRIGHT_CACHE_MB");
    FW_TRY(fw_store_prepare(scratch, store));
    fw_text entry = {.arena = scratch};
    fw_text_write(&entry, &header, sizeof header);
    fw_text_write(&entry, key.data, key.size);
    fw_text_write(&entry, value.data, value.size);
    fw_bytes bytes = {entry.data, entry.size};
    header.checksum = checksum_of(bytes);
    memcpy(entry.data, &header, sizeof header);
    FW_TRY(fw_write_file(path_of(scratch, store, kind, key), bytes));
    trim(scratch, store);
    return FW_OK;
}
