#include "lower/knobs.h"

#include "base/integer.h"
#include "base/text.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static fw_status parse_pin(char *text, fw_pin *pin) {
    char *equals = strchr(text, '=');
    char *end = NULL;
    long value = equals ? strtol(equals + 1, &end, 10) : 0;
    bool is_word = equals && equals[1] >= 'a' && equals[1] <= 'z';
    bool is_number = equals && end != equals + 1 && !*end && value >= -INT_MAX && value <= INT_MAX;
    if (equals == text || !(is_word || is_number))
        return FW_FAIL(FW_INVALID, "knob setting \"%s\" is not NAME=VALUE or KERNEL.NAME=VALUE", text);
    *equals = 0;
    char *dot = strchr(text, '.');
    if (dot) *dot = 0;
    *pin = (fw_pin){dot ? text : NULL, dot ? dot + 1 : text, (int)value, is_word ? equals + 1 : NULL};
    return FW_OK;
}

fw_status fw_parse_pins(fw_arena *arena, const char *setting, fw_pins *pins) {
    static const char separators[] = ", \t\n";
    for (const char *cursor = setting ? setting : ""; *(cursor += strspn(cursor, separators));) {
        size_t length = strcspn(cursor, separators);
        fw_pin pin = {0};
        FW_TRY(parse_pin(fw_copy_chars(arena, cursor, length), &pin));
        FW_PUSH(arena, *pins, pin);
        cursor += length;
    }
    return FW_OK;
}

static bool is_meant_for(const fw_pin *pin, const char *unit) { return !pin->unit || !strcmp(pin->unit, unit); }

/* A pin that names the unit wins over one that does not, and a later over an earlier. */
static const fw_pin *find_pin(const fw_pins *pins, const char *unit, const char *name, bool uses) {
    const fw_pin *found = NULL;
    FW_EACH (pin, *pins) {
        if (strcmp(pin->name, name) != 0 || !is_meant_for(pin, unit)) continue;
        pin->is_used |= uses;
        if (!found || pin->unit || !found->unit) found = pin;
    }
    return found;
}

static const fw_pin *pin_of(const fw_knobs *knobs, const fw_knob *knob, bool uses) {
    const fw_pin *pin = find_pin(knobs->pins, knobs->unit, knob->name, uses);
    return pin ? pin : find_pin(&knobs->tuned, knobs->unit, knob->name, uses);
}

int fw_pinned_value(const fw_knobs *knobs, const fw_knob *knob) {
    const fw_pin *pin = pin_of(knobs, knob, false);
    return pin && !pin->word && pin->value >= 0 ? pin->value : -1;
}

fw_knob_source fw_knob_source_of(const fw_knobs *knobs, const char *name) {
    if (find_pin(knobs->pins, knobs->unit, name, false)) return FW_FROM_PIN;
    return find_pin(&knobs->tuned, knobs->unit, name, false) ? FW_FROM_TUNING : FW_FROM_HEURISTIC;
}

static fw_status refuse_value(const fw_knobs *knobs, const fw_knob *knob, const fw_pin *pin, const char *rule) {
    const char *given = pin->word ? pin->word : fw_format(knobs->arena, "%d", pin->value);
    return FW_FAIL(FW_INVALID, "%s: %s is %s, but must be %s", knobs->unit, knob->name, given, rule);
}

static fw_status read_word(const fw_knobs *knobs, const fw_knob *knob, const fw_pin *pin, int *value) {
    for (*value = knob->least; pin->word && *value <= knob->most; ++*value)
        if (!strcmp(knob->words[*value - knob->least], pin->word)) return FW_OK;
    return refuse_value(knobs, knob, pin, fw_format(knobs->arena, "one of %s", fw_knob_words_text(knobs->arena, knob)));
}

static fw_status read_number(const fw_knobs *knobs, const fw_knob *knob, const fw_pin *pin, int *value) {
    *value = pin->value;
    bool is_on_step = knob->step ? ((int64_t)*value - knob->least) % knob->step == 0 : fw_is_power_of_two(*value);
    if (!pin->word && *value >= knob->least && *value <= knob->most && is_on_step) return FW_OK;
    const char *steps = knob->step ? fw_format(knobs->arena, "in steps of %d", knob->step) : "and a power of two";
    return refuse_value(knobs, knob, pin, fw_format(knobs->arena, "from %d to %d, %s", knob->least, knob->most, steps));
}

fw_status fw_choose_knob(fw_knobs *knobs, const fw_knob *knob, int *value) {
    const fw_pin *pin = pin_of(knobs, knob, true);
    if (pin) FW_TRY(knob->words ? read_word(knobs, knob, pin, value) : read_number(knobs, knob, pin, value));
    FW_PUSH(knobs->arena, knobs->values, (fw_knob_value){knob, *value, pin != NULL});
    return FW_OK;
}

void fw_withhold_knobs(const fw_knobs *knobs, const char *pattern, const char *obstacle) {
    FW_EACH (pin, *knobs->pins)
        if (!fnmatch(pattern, pin->name, 0) && is_meant_for(pin, knobs->unit)) pin->obstacle = obstacle;
}

void fw_suggest_knobs(fw_knobs *knobs, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *setting = fw_format_v(knobs->arena, format, arguments);
    va_end(arguments);
    FW_EACH (known, knobs->candidates)
        if (!strcmp(*known, setting)) return;
    FW_PUSH(knobs->arena, knobs->candidates, setting);
}

const char *fw_knob_value_text(fw_arena *arena, const fw_knob_value *value) {
    const fw_knob *knob = value->knob;
    if (knob->words) return fw_format(arena, "%s=%s", knob->name, knob->words[value->value - knob->least]);
    return fw_format(arena, "%s=%d", knob->name, value->value);
}

const char *fw_knob_words_text(fw_arena *arena, const fw_knob *knob) {
    fw_text text = {.arena = arena};
    for (int i = 0; i <= knob->most - knob->least; i++) fw_text_printf(&text, "%s%s", i ? ", " : "", knob->words[i]);
    return fw_text_string(&text);
}

static fw_text list_values(fw_arena *arena, const fw_knobs *knobs, bool only_pinned) {
    fw_text text = {.arena = arena};
    FW_EACH (entry, knobs->values)
        if (entry->is_pinned || !only_pinned)
            fw_text_printf(&text, "%s%s", text.size ? "," : "", fw_knob_value_text(arena, entry));
    return text;
}

const char *fw_knob_setting(fw_arena *arena, const fw_knobs *knobs) {
    const fw_text text = list_values(arena, knobs, false);
    return fw_text_string(&text);
}

const char *fw_pinned_setting(fw_arena *arena, const fw_knobs *knobs) { return list_values(arena, knobs, true).data; }
