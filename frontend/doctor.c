#include "base/target.h"
#include "frontend/writeup.h"
#include "lower/ptx/custom/nvrtc.h"
#include "lower/ptx/toolkit.h"
#include "runtime/cudnn/properties.h"
#include "runtime/driver.h"

#include <string.h>

typedef struct {
    fw_writeup *out;
    fw_arena *arena;
    fw_table table;
    json_t *parts;
} examination;

typedef struct {
    const char *version, *detail; /* either may be NULL */
} finding;

/* Consumes `status`, which says why the part is missing if it is. */
static void write_part(examination *e, const char *name, fw_status status, finding found, const char *rules_out) {
    json_t *json = fw_json_put_object(e->parts, NULL);
    fw_json_put_text(json, "name", name);
    fw_json_put_flag(json, "found", !status);
    if (status) found = (finding){.detail = fw_keep_message(e->arena, status)};
    fw_json_put_text(json, "version", found.version);
    fw_json_put_text(json, "detail", found.detail);
    FW_ROW(&e->table, name, status ? "missing" : found.version ? found.version : "found", found.detail);
    if (!status) return;
    fw_json_put_text(json, "rules_out", rules_out);
    FW_ROW(&e->table, "", "", fw_format(e->arena, "rules out %s", rules_out));
}

/* It makes no context, which would take memory on every card. */
static fw_status examine_card(fw_arena *arena, const fw_driver *driver, int ordinal, finding *found) {
    CUdevice card = 0;
    char name[256] = "";
    int major = 0;
    int minor = 0;
    int multiprocessors = 0;
    FW_TRY(FW_DRIVER_CALL(driver, cuDeviceGet, &card, ordinal));
    FW_TRY(FW_DRIVER_CALL(driver, cuDeviceGetName, name, sizeof name - 1, card));
    FW_TRY(FW_DRIVER_CALL(driver, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card));
    FW_TRY(FW_DRIVER_CALL(driver, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card));
    FW_TRY(
        FW_DRIVER_CALL(driver, cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card));
    const fw_target *target = NULL;
    FW_TRY(fw_status_within(fw_target_for_card(10 * major + minor, &target), (fw_location){0}, "%s", name));
    *found = (finding){fw_format(arena, "sm_%d%d", major, minor),
                       fw_format(arena, "%s, %d multiprocessors, target %s", name, multiprocessors, target->name)};
    return FW_OK;
}

static void examine_driver(examination *e) {
    const fw_driver *driver = NULL;
    int version = 0;
    int card_count = 0;
    fw_status status = fw_driver_open(&driver);
    if (!status) status = FW_DRIVER_CALL(driver, cuDriverGetVersion, &version);
    if (!status) status = FW_DRIVER_CALL(driver, cuDeviceGetCount, &card_count);
    finding found = {fw_format(e->arena, "CUDA %d.%d", version / 1000, version % 1000 / 10),
                     fw_counted(e->arena, (size_t)card_count, "GPU")};
    write_part(e, "driver", status, found, "running on a GPU, bench and tune; compiling needs a target");
    for (int ordinal = 0; ordinal < card_count; ordinal++) {
        const char *name = fw_format(e->arena, "cuda:%d", ordinal);
        status = examine_card(e->arena, driver, ordinal, &found);
        write_part(e, name, status, found, "running on that card");
    }
}

static void examine_cudnn(examination *e) {
    const fw_cudnn_library *cudnn = NULL;
    fw_status status = fw_cudnn_open(&cudnn);
    write_part(e, "cuDNN", status, status ? (finding){0} : (finding){cudnn->version_text, cudnn->path},
               "running plans of the cudnn backend, which still compile");
}

static void write_file_part(examination *e, const char *name, const char *path, const char *variable,
                            const char *rules_out) {
    fw_status status = path ? FW_OK : FW_FAIL(FW_UNAVAILABLE, "set CUDA_HOME, or %s to its path", variable);
    write_part(e, name, status, (finding){.detail = path}, rules_out);
}

static void examine_code_generator(examination *e) {
    write_file_part(e, "ptxas", fw_find_ptxas(e->arena), "FUSEWRIGHT_PTXAS",
                    "cubins in plans, so the driver compiles their PTX when they are loaded");
    write_file_part(e, "libdevice", fw_find_libdevice(e->arena), "FUSEWRIGHT_LIBDEVICE",
                    "compiling kernels that need exact math functions");
    finding nvrtc = {0};
    fw_status status = fw_describe_nvrtc(e->arena, &nvrtc.version, &nvrtc.detail);
    write_part(e, "NVRTC", status, nvrtc, "custom ops");
    write_part(e, "LLVM", FW_OK, (finding){fw_llvm_version(), "built in"}, NULL);
}

static fw_status doctor(fw_arena *scratch, fw_output_format format, char **report) {
    fw_writeup writeup;
    FW_TRY(fw_writeup_start(scratch, format, report, &writeup));
    fw_json_put_text(writeup.json, "version", fw_version());
    examination e = {&writeup, scratch, {scratch, "lll"}, fw_json_put_array(writeup.json, "parts")};
    examine_driver(&e);
    examine_cudnn(&e);
    examine_code_generator(&e);
    write_part(&e, "Jansson", FW_OK, (finding){jansson_version_str()}, NULL);
    write_part(&e, "emulator", FW_OK, (finding){fw_version(), "built in; runs PTX for any target"}, NULL);
    fw_text_printf(&writeup.text, "Fusewright %s\n", fw_version());
    fw_table_print(&writeup.text, &e.table, 2);
    *report = fw_writeup_finish(&writeup);
    return FW_OK;
}

fw_status fw_doctor(fw_output_format format, char **report) {
    FW_RETURN_GUARDED(scratch, doctor(scratch, format, report));
}

static fw_status describe_device(fw_arena *scratch, const fw_device *device, char **out) {
    const fw_cudnn_library *cudnn = NULL;
    fw_cudnn_builder builder;
    const char *json = NULL;
    FW_TRY(fw_cudnn_open(&cudnn));
    FW_TRY(fw_cudnn_builder_on(scratch, cudnn->api, device, &builder));
    FW_TRY(fw_cudnn_describe(&builder, &json));
    json = fw_format(scratch, "%s\n", json);
    *out = fw_hand_over(json, strlen(json));
    return FW_OK;
}

fw_status fw_describe_device(const fw_device *device, char **json) {
    if (json) *json = NULL;
    if (!device || !json) return FW_FAIL(FW_INVALID, "fw_describe_device: an argument is NULL");
    if (device->kind != FW_DEVICE_CUDA)
        return FW_FAIL(FW_INVALID, "only a real GPU can be described, and the device is %s", device->description);
    FW_RETURN_GUARDED(scratch, describe_device(scratch, device, json));
}
