#include "lower/cache/build_id.h"

#include "base/integer.h"

#include <link.h>
#include <string.h>

static fw_bytes find_in_notes(const char *notes, const ElfW(Phdr) * segment) {
    int64_t alignment = fw_greater((int64_t)segment->p_align, sizeof(ElfW(Word)));
    ElfW(Nhdr) note;
    for (size_t at = 0; at + sizeof note <= segment->p_memsz;) {
        memcpy(&note, notes + at, sizeof note);
        size_t name = at + sizeof note, contents = (size_t)fw_round_up((int64_t)(name + note.n_namesz), alignment);
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
            !memcmp(notes + name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU))
            return (fw_bytes){notes + contents, note.n_descsz};
        at = (size_t)fw_round_up((int64_t)(contents + note.n_descsz), alignment);
    }
    return (fw_bytes){0};
}

static bool holds_this_code(const struct dl_phdr_info *object) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && (uintptr_t)holds_this_code - start < segment->p_memsz) return true;
    }
    return false;
}

static int visit(struct dl_phdr_info *object, size_t size, void *result) {
    (void)size;
    if (!holds_this_code(object)) return 0;
    fw_bytes *id = result;
    for (int i = 0; i < object->dlpi_phnum && !id->size; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader's addresses are integers
        const char *notes = (const char *)(object->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_NOTE) *id = find_in_notes(notes, segment);
    }
    return 1;
}

fw_bytes fw_build_id(void) {
    fw_bytes id = {0};
    dl_iterate_phdr(visit, &id);
    return id;
}
