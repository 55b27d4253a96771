/* libFuzzer's entry point. FW_FUZZ_READER names the reader. */
#include "tests/fuzz/readers.h"

#include <stdio.h>
#include <stdlib.h>

/* NOLINTNEXTLINE(misc-use-internal-linkage) */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_reader *reader = fuzz_find_reader(getenv("FW_FUZZ_READER"));
    fw_status status =
        reader ? fuzz_run(reader, (fw_bytes){data, size}) : FW_FAIL(FW_INTERNAL, "FW_FUZZ_READER names no reader");
    if (status && !fuzz_is_refusal(status)) {
        (void)fprintf(stderr, "%s (%s)\n", fw_status_message(status), fw_status_origin(status));
        abort();
    }
    fw_status_free(status);
    return 0;
}
