#include "frontend/writeup.h"

#include <string.h>

fw_status fw_writeup_start(fw_arena *arena, fw_output_format format, char **destination, fw_writeup *out) {
    if (!destination) return FW_FAIL(FW_INVALID, "`report` is NULL");
    *destination = NULL;
    if (format != FW_AS_TEXT && format != FW_AS_JSON)
        return FW_FAIL(FW_INVALID, "the format must be FW_AS_TEXT or FW_AS_JSON");
    *out = (fw_writeup){arena, format, {.arena = arena}, fw_json_new(arena)};
    return FW_OK;
}

char *fw_writeup_finish(const fw_writeup *writeup) {
    const char *text = writeup->format == FW_AS_JSON ? fw_json_print_readably(writeup->arena, writeup->json)
                                                     : fw_text_string(&writeup->text);
    return fw_hand_over(text, strlen(text));
}
