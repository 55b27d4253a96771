/* What the fuzzer does with its bytes: it gives them to a reader, and then uses what was read. */
#ifndef FW_TESTS_FUZZ_READERS_H
#define FW_TESTS_FUZZ_READERS_H

#include "base/text.h"

/* FW_OK if the input is accepted, and a status for which fuzz_is_refusal holds if it is not. Any other is a fault. */
typedef fw_status fuzz_reader(fw_arena *scratch, fw_bytes input);

fuzz_reader fuzz_text, fuzz_json, fuzz_safetensors, fuzz_plan;

/* By its name without `fuzz_`; NULL if there is none. */
fuzz_reader *fuzz_find_reader(const char *name);
FW_MUST_USE fw_status fuzz_run(fuzz_reader *reader, fw_bytes input);
bool fuzz_is_refusal(fw_status status);

/* For a step that must not fail: turns a refusal into a fault. */
FW_MUST_USE fw_status fuzz_require(fw_status status, const char *step);

#endif
