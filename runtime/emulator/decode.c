/* Matches a mnemonic to its row of the instruction set. */
#include "base/integer.h"
#include "runtime/emulator/instructions/set.h"

static const emu_definition *const families[] = {
    emu_move_instructions,    emu_integer_instructions, emu_float_instructions,   emu_load_store_instructions,
    emu_control_instructions, emu_warp_instructions,    emu_barrier_instructions, emu_mbarrier_instructions,
    emu_copy_instructions,    emu_mma_instructions,     emu_wgmma_instructions,
};

static bool lists_word(const char *list, const char *word, size_t length) {
    while (*(list += strspn(list, " "))) {
        size_t listed = strcspn(list, " ");
        bool is_stem = list[listed - 1] == '*';
        if ((is_stem ? listed <= length : listed == length) && memcmp(list, word, listed - is_stem) == 0) return true;
        list += listed;
    }
    return false;
}

static bool lists_a_type(const char *list) {
    for (; *(list += strspn(list, " ")); list += strcspn(list, " "))
        if (emu_type_named(list, strcspn(list, " "))) return true;
    return false;
}

/* How far the mnemonic fits the row: to its end, to the dot before a word that the row lacks, or not at all. */
static const char *match(const emu_definition *definition, const char *mnemonic) {
    if (definition->name[0] != mnemonic[0]) return mnemonic;
    size_t name_length = strlen(definition->name);
    if (strncmp(mnemonic, definition->name, name_length) != 0) return mnemonic;
    const char *rest = mnemonic + name_length;
    if (*rest && *rest != '.') return mnemonic;
    while (*rest && lists_word(definition->words, rest + 1, strcspn(rest + 1, "."))) rest += 1 + strcspn(rest + 1, ".");
    return rest;
}

static const char *apply(fw_arena *arena, const emu_definition *definition, emu_instruction *instruction,
                         int architecture, bool specific) {
    const char *mnemonic = instruction->mnemonic;
    int64_t needed = definition->architecture;
    instruction->form = (emu_form){.bits = 64, .count = 1};
    for (const char *rest = mnemonic + strlen(definition->name); *rest; rest += 1 + strcspn(rest + 1, "."))
        needed = fw_greater(needed, emu_form_add(&instruction->form, rest + 1, strcspn(rest + 1, ".")));
    if (!instruction->form.type_count && lists_a_type(definition->words))
        return fw_format(arena, "%s lacks a type", mnemonic);
    if (definition->traits & EMU_WARPGROUP && (architecture != 90 || !specific))
        return fw_format(arena, "%s needs the target sm_90a", mnemonic);
    if (definition->traits & EMU_SPECIFIC && !specific)
        return fw_format(arena, "%s needs a target such as sm_90a", mnemonic);
    if (architecture < needed) return fw_format(arena, "%s needs the target sm_%d or newer", mnemonic, (int)needed);
    instruction->execute = definition->execute;
    instruction->traits = definition->traits;
    instruction->writes = definition->operands[0] == 'd' || definition->operands[0] == 'D';
    return NULL;
}

const char *emu_decode(fw_arena *arena, emu_instruction *instruction, int architecture, bool specific,
                       const emu_definition **definition) {
    const char *mnemonic = instruction->mnemonic, *furthest = mnemonic;
    for (size_t family = 0; family < FW_COUNT(families); family++) {
        for (*definition = families[family]; (*definition)->name; ++*definition) {
            const char *rest = match(*definition, mnemonic);
            if (!*rest) return apply(arena, *definition, instruction, architecture, specific);
            if (rest > furthest) furthest = rest;
        }
    }
    if (furthest == mnemonic) return fw_format(arena, "unknown instruction %s", mnemonic);
    return fw_format(arena, "unknown modifier .%.*s in %s", (int)strcspn(furthest + 1, "."), furthest + 1, mnemonic);
}
