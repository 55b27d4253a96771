/* Reading graph files with the safetensors files that they name, and telling cudnn-frontend's dumps from them. */
#include "base/file.h"
#include "base/map.h"
#include "frontend/cudnn_json/import.h"
#include "frontend/safetensors.h"
#include "ir/text/text.h"

#include <string.h>
#include <sys/stat.h>

typedef struct {
    fw_arena *arena;
    const char *graph_path; /* may be NULL */
    fw_map files;           /* by path, so that each is read once */
} constant_files;

static const char *path_beside(fw_arena *arena, const char *anchor, const char *path) {
    const char *slash = anchor && *path != '/' ? strrchr(anchor, '/') : NULL;
    return slash ? fw_format(arena, "%.*s/%s", (int)(slash - anchor), anchor, path) : path;
}

static fw_status load_constant(void *self, const char *name, const char *key, fw_type *type, const void **elements) {
    constant_files *constants = self;
    fw_arena *arena = constants->arena;
    const char *path = path_beside(arena, constants->graph_path, name);
    fw_safetensors *file = fw_map_insert(arena, &constants->files, path, strlen(path), sizeof *file);
    /* A pipe or a device could keep the reader waiting, or never end. */
    struct stat facts;
    if (!file->header && stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return FW_FAIL_AT(FW_INVALID, (fw_location){path}, "it is not a regular file");
    if (!file->header) FW_TRY(fw_safetensors_read(arena, path, file));

    fw_stored_tensor tensor;
    FW_TRY(fw_safetensors_fetch(arena, file, key, type->dtype == FW_I4 ? FW_I4 : FW_NO_TYPE, &tensor));
    *type = (fw_type){tensor.type, tensor.rank};
    memcpy(type->dims, tensor.dims, sizeof type->dims);
    *elements = tensor.data.data;
    return FW_OK;
}

static fw_status parse_graph(fw_arena *scratch, fw_bytes source, const char *path, const char *choice, fw_graph **out) {
    const char *name = path ? path : "<text>";
    if (fw_is_cudnn_dump(source)) return fw_import_cudnn_dump(scratch, source, name, choice, out);
    if (choice)
        return FW_FAIL_AT(FW_INVALID, (fw_location){name},
                          "only a log of cudnn-frontend's offers a choice of graphs; a graph file's is its last");
    constant_files constants = {scratch, path};
    return fw_parse_text(scratch, source, name, (fw_constant_loader){load_constant, &constants}, out);
}

fw_status fw_graph_parse_choice(const char *text, size_t size, const char *path, const char *choice, fw_graph **out) {
    if (out) *out = NULL;
    if (!out || (!text && size)) return FW_FAIL(FW_INVALID, "fw_graph_parse: an argument is NULL");
    FW_RETURN_GUARDED(scratch, parse_graph(scratch, (fw_bytes){text, size}, path, choice, out));
}

fw_status fw_graph_parse(const char *text, size_t size, const char *path, fw_graph **out) {
    return fw_graph_parse_choice(text, size, path, NULL, out);
}

static fw_status read_graph(fw_arena *scratch, const char *path, fw_graph **out) {
    fw_bytes source;
    FW_TRY(fw_read_file(scratch, path, FW_MAX_TEXT_BYTES, &source));
    return parse_graph(scratch, source, path, NULL, out);
}

fw_status fw_graph_read(const char *path, fw_graph **out) {
    if (!out) return FW_FAIL(FW_INVALID, "fw_graph_read: an argument is NULL");
    *out = NULL;
    FW_RETURN_GUARDED(scratch, read_graph(scratch, path, out));
}
