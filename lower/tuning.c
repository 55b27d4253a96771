#include "lower/tuning.h"

#include "base/file.h"
#include "lower/json.h"
#include "lower/knobs.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1, LARGEST_FILE = 256 << 20 };
#define VERSION_KEY "fusewright_tuning"

struct fw_tuning {
    json_t *document;
    json_t *units, *graphs; /* its two tables */
};

fw_tuning *fw_tuning_new(fw_arena *arena) {
    fw_tuning *tuning = FW_NEW(arena, fw_tuning, 1);
    tuning->document = fw_json_new(arena);
    fw_json_put_integer(tuning->document, VERSION_KEY, FORMAT_VERSION);
    tuning->units = fw_json_put_object(tuning->document, "units");
    tuning->graphs = fw_json_put_object(tuning->document, "graphs");
    return tuning;
}

/* Reading */

static const char *setting_of(const json_t *unit) { return json_string_value(json_object_get(unit, "setting")); }

static fw_status check_unit(fw_arena *arena, const json_t *unit) {
    if (!setting_of(unit)) return FW_FAIL(FW_INVALID, "\"setting\" must be a string");
    fw_pins pins = {0};
    return fw_parse_pins(arena, setting_of(unit), &pins);
}

static fw_status check_graph(const json_t *graph) {
    json_t *times = json_object_get(graph, "microseconds");
    json_t *time = NULL;
    const char *backend = NULL;
    bool is_valid = json_is_object(times);
    json_object_foreach (times, backend, time) is_valid &= json_number_value(time) > 0;
    return is_valid ? FW_OK : FW_FAIL(FW_INVALID, "\"microseconds\" must give a positive time for each backend");
}

fw_status fw_tuning_parse(fw_arena *arena, fw_bytes text, fw_tuning **out) {
    fw_tuning *tuning = *out = FW_NEW(arena, fw_tuning, 1);
    FW_TRY(fw_status_within(fw_json_parse(arena, text, &tuning->document), (fw_location){0}, "not a tuning file"));
    const json_t *version = json_object_get(tuning->document, VERSION_KEY);
    if (!json_is_integer(version)) return FW_FAIL(FW_INVALID, "not a tuning file: it has no \"" VERSION_KEY "\"");
    if (json_integer_value(version) != FORMAT_VERSION)
        return FW_FAIL(FW_INVALID, "the tuning file has version %lld, but Fusewright " FW_VERSION " reads version %d",
                       (long long)json_integer_value(version), FORMAT_VERSION);
    tuning->units = json_object_get(tuning->document, "units");
    tuning->graphs = json_object_get(tuning->document, "graphs");
    if (!json_is_object(tuning->units) || !json_is_object(tuning->graphs))
        return FW_FAIL(FW_INVALID, "\"units\" and \"graphs\" must be objects");

    const char *key = NULL;
    json_t *entry = NULL;
    json_object_foreach (tuning->units, key, entry)
        FW_TRY(fw_status_within(check_unit(arena, entry), (fw_location){0}, "unit %.100s", key));
    json_object_foreach (tuning->graphs, key, entry)
        FW_TRY(fw_status_within(check_graph(entry), (fw_location){0}, "graph %.100s", key));
    return FW_OK;
}

fw_status fw_tuning_read(fw_arena *arena, const char *path, fw_tuning **out) {
    fw_bytes text;
    FW_TRY(fw_read_file(arena, path, LARGEST_FILE, &text));
    return fw_status_within(fw_tuning_parse(arena, text, out), (fw_location){0}, "%s", path);
}

const char *fw_tuning_setting(const fw_tuning *tuning, const char *unit_key) {
    return tuning ? setting_of(json_object_get(tuning->units, unit_key)) : NULL;
}

size_t fw_tuning_unit_count(const fw_tuning *tuning) { return tuning ? json_object_size(tuning->units) : 0; }

double fw_tuning_time(const fw_tuning *tuning, const char *graph_key, const char *backend) {
    const json_t *times = json_object_get(json_object_get(tuning->graphs, graph_key), "microseconds");
    return json_number_value(json_object_get(times, backend));
}

/* Writing */

static json_t *put_entry(json_t *table, const char *key, fw_tuning_label label) {
    json_t *entry = fw_json_put_object(table, key);
    fw_json_put_text(entry, "name", label.name);
    fw_json_put_text(entry, "device", label.device);
    fw_json_put_sizes(entry, "sizes", label.sizes);
    return entry;
}

void fw_tuning_set_unit(fw_tuning *tuning, const char *key, fw_tuning_label label, const char *setting,
                        double microseconds) {
    json_t *unit = put_entry(tuning->units, key, label);
    fw_json_put_text(unit, "setting", setting);
    fw_json_put_real(unit, "microseconds", microseconds);
}

void fw_tuning_set_time(fw_tuning *tuning, const char *graph_key, fw_tuning_label label, const char *backend,
                        double microseconds) {
    json_t *times = json_object_get(json_object_get(tuning->graphs, graph_key), "microseconds");
    if (!times) times = fw_json_put_object(put_entry(tuning->graphs, graph_key, label), "microseconds");
    fw_json_put_real(times, backend, microseconds);
}

static fw_status read_if_there(fw_arena *arena, const char *path, fw_tuning **out) {
    struct stat facts;
    if (stat(path, &facts) == 0 && facts.st_size > 0) return fw_tuning_read(arena, path, out);
    *out = fw_tuning_new(arena);
    return FW_OK;
}

fw_status fw_tuning_check_destination(fw_arena *scratch, const char *path) {
    if (access(path, W_OK) != 0 && access(dirname(fw_copy_string(scratch, path)), W_OK) != 0)
        return FW_FAIL_AT(FW_IO_ERROR, (fw_location){path}, "cannot write: %s", strerror(errno));
    fw_tuning *present = NULL;
    return read_if_there(scratch, path, &present);
}

void fw_tuning_add(fw_tuning *tuning, const fw_tuning *newer) {
    if (json_object_update(tuning->units, newer->units) || json_object_update(tuning->graphs, newer->graphs))
        fw_unwind_out_of_memory();
}

fw_bytes fw_tuning_print(fw_arena *arena, const fw_tuning *tuning) {
    const char *text = fw_json_print_readably(arena, tuning->document);
    return (fw_bytes){text, strlen(text)};
}

/* The lock is on the folder because the file is replaced, not changed. Where it cannot be had, a simultaneous writer's
 * entries may be lost, but the file is still whole. */
static fw_status merge_into(fw_arena *arena, const fw_tuning *tuning, const char *path) {
    fw_lock_folder(arena, dirname(fw_copy_string(arena, path)));
    fw_tuning *merged = NULL;
    FW_TRY(read_if_there(arena, path, &merged));
    fw_tuning_add(merged, tuning);
    return fw_write_file(path, fw_tuning_print(arena, merged));
}

fw_status fw_tuning_merge_into(fw_arena *scratch, const fw_tuning *tuning, const char *path) {
    fw_arena *arena = fw_arena_new(scratch);
    fw_status status = merge_into(arena, tuning, path);
    fw_arena_free(arena);
    return status;
}
