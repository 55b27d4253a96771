#include "lower/knobs.h"

#include "base/integer.h"
#include "base/text.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static fw_status parse_pin(char *text, fw_pin *pin) {
    char *equals = strchr(text, '=');
    char *end = NULL;
    long value = equals ? strtol(equals + 1, &end, 10) : 0;
    if (!equals || equals == text || end == equals + 1 || *end || value < 0 || value > INT_MAX)
        return FW_FAIL(FW_INVALID, "knob setting \"%s\" is not NAME=NUMBER or KERNEL.NAME=NUMBER", text);
    *equals = 0;
    char *dot = strchr(text, '.');
    if (dot) *dot = 0;
    *pin = (fw_pin){dot ? text : NULL, dot ? dot + 1 : text, (int)value};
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

/* A pin that names the unit wins over one that does not, and a later over an earlier. */
static const fw_pin *find_pin(const fw_pins *pins, const char *unit, const char *name, bool uses) {
    const fw_pin *found = NULL;
    FW_EACH (pin, *pins) {
        if (strcmp(pin->name, name) != 0 || (pin->unit && strcmp(pin->unit, unit) != 0)) continue;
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
    return pin ? pin->value : -1;
}

fw_status fw_choose_knob(fw_knobs *knobs, const fw_knob *knob, int *value) {
    const fw_pin *pin = pin_of(knobs, knob, true);
    if (pin) {
        bool is_on_step = knob->step ? (pin->value - knob->least) % knob->step == 0 : fw_is_power_of_two(pin->value);
        if (pin->value < knob->least || pin->value > knob->most || !is_on_step)
            return FW_FAIL(FW_INVALID, "%s: %s is %d, but must be from %d to %d, %s", knobs->unit, knob->name,
                           pin->value, knob->least, knob->most,
                           knob->step ? fw_format(knobs->arena, "in steps of %d", knob->step) : "and a power of two");
        *value = pin->value;
    }
    FW_PUSH(knobs->arena, knobs->values, (fw_knob_value){knob, *value, pin != NULL});
    return FW_OK;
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

const char *fw_knob_setting(fw_arena *arena, const fw_knobs *knobs) {
    fw_text text = {.arena = arena};
    FW_EACH (entry, knobs->values)
        fw_text_printf(&text, "%s%s=%d", text.size ? "," : "", entry->knob->name, entry->value);
    return fw_text_string(&text);
}

bool fw_has_pinned_knob(const fw_knobs *knobs) {
    FW_EACH (value, knobs->values)
        if (value->is_pinned) return true;
    return false;
}
