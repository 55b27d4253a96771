#include "tests/support/folder.h"

#include "base/file.h"
#include "tests/support/test.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *folder;

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void *path) {
    enum { OPEN_FOLDERS = 8 };
    (void)nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    folder = NULL;
}

const char *test_path(const char *name) {
    if (!folder) {
        const char *parent = getenv("TMPDIR");
        folder = mkdtemp(fw_format(test_arena(), "%s/fusewright-XXXXXX", parent ? parent : P_tmpdir));
        ck_assert_ptr_nonnull(folder);
        fw_arena_defer(test_arena(), remove_folder, folder);
    }
    return fw_format(test_arena(), "%s/%s", folder, name);
}

const char *test_write(const char *name, const char *text) {
    ASSERT_OK(fw_write_file(test_path(name), (fw_bytes){text, strlen(text)}));
    return test_path(name);
}

fw_bytes test_read(const char *name) {
    fw_bytes contents = {0};
    ASSERT_OK(fw_read_file(test_arena(), test_path(name), SIZE_MAX / 2, &contents));
    return contents;
}

bool test_exists(const char *name) { return access(test_path(name), F_OK) == 0; }
