/* Users' names in C. Whatever they hold, they stay an identifier, a string or a comment. */
#ifndef FW_FRONTEND_C_SOURCE_SPELLING_H
#define FW_FRONTEND_C_SOURCE_SPELLING_H

#include "base/map.h"

/* As near to `name` as C and C++ allow, and not yet in `taken`, to which it is added. */
const char *fw_c_identifier(fw_arena *arena, fw_map *taken, const char *name);
/* With its quotes. */
const char *fw_c_string(fw_arena *arena, const char *text);
/* For one line inside a block comment. */
const char *fw_c_remark(fw_arena *arena, const char *text);

#endif
