#include "runtime/emulator/form.h"

#include "base/vec.h"

#include <stdlib.h>
#include <string.h>

const emu_type_info emu_types[] = {
#define EMU_TYPE_INFO(name, text, bits, kind, element, architecture)                                                   \
    {text, bits, EMU_KIND_##kind, EMU_##element, architecture},
    EMU_TYPES(EMU_TYPE_INFO)
#undef EMU_TYPE_INFO
};

typedef enum { FLAG, SPACE, ROUNDING, INTEGER_ROUNDING, COMPARISON, OPERATION, COUNT } field;

/* A word that an instruction accepts and that is not here, such as a cache hint, changes nothing. */
static const struct {
    const char *word;
    field field;
    unsigned value;
    int architecture;
} modifiers[] = {
    {"ftz", FLAG, EMU_FLUSH},
    {"sat", FLAG, EMU_SATURATE},
    {"satfinite", FLAG, EMU_FINITE},
    {"relu", FLAG, EMU_RELU},
    {"NaN", FLAG, EMU_KEEP_NAN},
    {"cc", FLAG, EMU_SETS_CARRY},
    {"clamp", FLAG, EMU_CLAMP},
    {"shiftamt", FLAG, EMU_SHIFT_AMOUNT},
    {"volatile", FLAG, EMU_STRONG},
    {"relaxed", FLAG, EMU_STRONG},
    {"acquire", FLAG, EMU_STRONG},
    {"release", FLAG, EMU_STRONG},
    {"acq_rel", FLAG, EMU_STRONG},
    {"trans", FLAG, EMU_TRANSPOSED},
    {"multicast::cluster", FLAG, EMU_MULTICAST},
    {"L2::cache_hint", FLAG, EMU_CACHE_HINT},
    {"noinc", FLAG, EMU_NO_INCREMENT},
    {"tensor", FLAG, EMU_TENSOR},
    {"im2col", FLAG, EMU_IM2COL},
    {"cluster", FLAG, 0, 90},
    {"global", SPACE, EMU_GLOBAL},
    {"const", SPACE, EMU_GLOBAL},
    {"shared", SPACE, EMU_SHARED},
    {"shared::cta", SPACE, EMU_SHARED},
    {"shared::cluster", SPACE, EMU_SHARED_CLUSTER, 90},
    {"local", SPACE, EMU_LOCAL},
    {"param", SPACE, EMU_PARAMETER},
    {"param::entry", SPACE, EMU_PARAMETER},
    {"param::func", SPACE, EMU_PARAMETER},
    {"rn", ROUNDING, EMU_NEAREST_EVEN},
    {"rna", ROUNDING, EMU_NEAREST_AWAY},
    {"rz", ROUNDING, EMU_TOWARD_ZERO},
    {"rm", ROUNDING, EMU_DOWN},
    {"rp", ROUNDING, EMU_UP},
    {"rni", INTEGER_ROUNDING, EMU_NEAREST_EVEN},
    {"rzi", INTEGER_ROUNDING, EMU_TOWARD_ZERO},
    {"rmi", INTEGER_ROUNDING, EMU_DOWN},
    {"rpi", INTEGER_ROUNDING, EMU_UP},
    {"eq", COMPARISON, EMU_EQUAL},
    {"ne", COMPARISON, EMU_LESS | EMU_GREATER},
    {"lt", COMPARISON, EMU_LESS},
    {"le", COMPARISON, EMU_LESS | EMU_EQUAL},
    {"gt", COMPARISON, EMU_GREATER},
    {"ge", COMPARISON, EMU_GREATER | EMU_EQUAL},
    {"lo", COMPARISON, EMU_LESS},
    {"ls", COMPARISON, EMU_LESS | EMU_EQUAL},
    {"hi", COMPARISON, EMU_GREATER},
    {"hs", COMPARISON, EMU_GREATER | EMU_EQUAL},
    {"equ", COMPARISON, EMU_UNORDERED | EMU_EQUAL},
    {"neu", COMPARISON, EMU_UNORDERED | EMU_LESS | EMU_GREATER},
    {"ltu", COMPARISON, EMU_UNORDERED | EMU_LESS},
    {"leu", COMPARISON, EMU_UNORDERED | EMU_LESS | EMU_EQUAL},
    {"gtu", COMPARISON, EMU_UNORDERED | EMU_GREATER},
    {"geu", COMPARISON, EMU_UNORDERED | EMU_GREATER | EMU_EQUAL},
    {"num", COMPARISON, EMU_LESS | EMU_EQUAL | EMU_GREATER},
    {"nan", COMPARISON, EMU_UNORDERED},
    {"add", OPERATION, EMU_ADD},
    {"min", OPERATION, EMU_MINIMUM},
    {"max", OPERATION, EMU_MAXIMUM},
    {"and", OPERATION, EMU_AND},
    {"or", OPERATION, EMU_OR},
    {"xor", OPERATION, EMU_XOR},
    {"exch", OPERATION, EMU_EXCHANGE},
    {"cas", OPERATION, EMU_COMPARE_AND_SWAP},
    {"inc", OPERATION, EMU_INCREMENT},
    {"dec", OPERATION, EMU_DECREMENT},
    {"v2", COUNT, 2},
    {"v4", COUNT, 4},
    {"v8", COUNT, 8},
    {"x2", COUNT, 2},
    {"x4", COUNT, 4},
    {"2d", COUNT, 2},
    {"3d", COUNT, 3},
    {"4d", COUNT, 4},
    {"5d", COUNT, 5},
};

static bool is_word(const char *known, const char *word, size_t length) {
    return known[0] == word[0] && strncmp(known, word, length) == 0 && !known[length];
}

emu_type emu_type_named(const char *word, size_t length) {
    for (size_t type = 1; type < FW_COUNT(emu_types); type++)
        if (is_word(emu_types[type].name, word, length)) return (emu_type)type;
    return EMU_NO_TYPE;
}

static void add_type(emu_form *form, emu_type type) {
    if (!form->type_count) {
        form->bits = emu_types[type].bits;
        form->is_signed = emu_types[type].kind == EMU_KIND_SIGNED;
    }
    if (form->type_count < FW_COUNT(form->types)) form->types[form->type_count++] = type;
}

/* Such as m64n256k16. */
static void add_shape(emu_form *form, const char *word) {
    char *end = NULL;
    form->m = (unsigned)strtoul(word + 1, &end, 10);
    if (*end == 'n') form->n = (unsigned)strtoul(end + 1, &end, 10);
    if (*end == 'k') form->k = (unsigned)strtoul(end + 1, &end, 10);
}

static void set_field(emu_form *form, field which, unsigned value) {
    switch (which) {
    case FLAG: form->flags |= value; break;
    case COMPARISON: form->comparison = value; break;
    case OPERATION: form->operation = (emu_operation)value; break;
    case COUNT: form->count = value; break;
    case SPACE:
        if (form->space_count < FW_COUNT(form->spaces)) form->spaces[form->space_count++] = (emu_space)value;
        break;
    case ROUNDING:
    case INTEGER_ROUNDING:
        form->rounding = (emu_rounding)value;
        form->flags |= which == ROUNDING ? EMU_ROUNDED : EMU_INTEGRAL;
        break;
    }
}

int emu_form_add(emu_form *form, const char *word, size_t length) {
    emu_type type = emu_type_named(word, length);
    if (type) {
        add_type(form, type);
        return emu_types[type].architecture;
    }
    for (size_t i = 0; i < FW_COUNT(modifiers); i++) {
        if (!is_word(modifiers[i].word, word, length)) continue;
        set_field(form, modifiers[i].field, modifiers[i].value);
        return modifiers[i].architecture;
    }
    if (length > 1 && word[0] == 'm' && word[1] >= '0' && word[1] <= '9') add_shape(form, word);
    return 0;
}
