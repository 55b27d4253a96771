/* The graphs of the conformance suite. */
#ifndef FW_FRONTEND_CONFORMANCE_CASES_H
#define FW_FRONTEND_CONFORMANCE_CASES_H

#include "base/vec.h"

/* A graph may use the named size N, which the suite declares. */
typedef struct {
    const char *group, *name;
    const char *graph; /* from its inputs' opening bracket on */
} fw_conformance_case;

typedef FW_VEC(fw_conformance_case) fw_conformance_cases;

/* Those made from the op table may be invalid, as an integer op on reals is, and are then passed over. */
fw_conformance_cases fw_list_conformance_cases(fw_arena *arena);

#endif
