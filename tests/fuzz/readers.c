#include "tests/fuzz/readers.h"

#include "base/vec.h"

#include <string.h>

fuzz_reader *fuzz_find_reader(const char *name) {
    static const struct {
        const char *name;
        fuzz_reader *read;
    } readers[] = {{"text", fuzz_text}, {"json", fuzz_json}, {"safetensors", fuzz_safetensors}, {"plan", fuzz_plan}};
    for (size_t i = 0; name && i < FW_COUNT(readers); i++)
        if (!strcmp(readers[i].name, name)) return readers[i].read;
    return NULL;
}

fw_status fuzz_run(fuzz_reader *reader, fw_bytes input) { FW_RETURN_GUARDED(scratch, reader(scratch, input)); }

bool fuzz_is_refusal(fw_status status) {
    return fw_status_code(status) == FW_INVALID || fw_status_code(status) == FW_UNSUPPORTED;
}

fw_status fuzz_require(fw_status status, const char *step) {
    if (!fuzz_is_refusal(status)) return status;
    fw_status fault = FW_FAIL(FW_INTERNAL, "%s: %s", step, fw_status_message(status));
    fw_status_free(status);
    return fault;
}
