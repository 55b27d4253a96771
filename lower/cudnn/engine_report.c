#include "lower/cudnn/engine_report.h"

#include "base/table.h"
#include "lower/json.h"

#include <inttypes.h>

static const char *bytes_text(fw_arena *arena, int64_t bytes) {
    return bytes == FW_CUDNN_NOT_STATED ? "?" : fw_format(arena, "%" PRId64, bytes);
}

static void add_offer(fw_table *table, json_t *json, const fw_cudnn_offer *offer, const char *prefix) {
    fw_arena *arena = table->arena;
    const fw_cudnn_traits *traits = &offer->traits;
    const char *setting = fw_cudnn_configuration_text(arena, &traits->configuration, prefix);
    FW_ROW(table, offer->source, bytes_text(arena, traits->workspace), bytes_text(arena, traits->shared),
           offer->exclusion ? fw_format(arena, "%s (passed over: it %s)", setting, offer->exclusion) : setting);
    fw_json_put_text(json, "setting", setting);
    fw_json_put_integer(json, "engine", traits->configuration.engine);
    json_t *knobs = fw_json_put_object(json, "knobs");
    for (int type = 0; type < FW_CUDNN_KNOB_TYPES; type++)
        if (fw_cudnn_has_bit(traits->configuration.knobs, type))
            fw_json_put_integer(knobs, fw_cudnn_knob_name(arena, type), traits->configuration.values[type]);
    fw_json_put_text(json, "source", offer->source);
    fw_json_put_integer(json, "workspace_bytes", traits->workspace);
    if (traits->shared != FW_CUDNN_NOT_STATED) fw_json_put_integer(json, "shared_bytes", traits->shared);
    fw_json_put_text(json, "excluded", offer->exclusion);
}

static void put_engine(fw_arena *arena, json_t *json, const fw_cudnn_engine *engine) {
    fw_json_put_integer(json, "engine", engine->number);
    json_t *notes = fw_json_put_array(json, "notes");
    for (int bit = 0; bit < FW_CUDNN_NOTE_BITS; bit++)
        if (fw_cudnn_has_bit(engine->notes, bit)) fw_json_put_text(notes, NULL, fw_cudnn_note_name(arena, bit));
    json_t *knobs = fw_json_put_array(json, "knobs");
    FW_EACH (range, engine->knobs) {
        json_t *knob = fw_json_put_object(knobs, NULL);
        fw_json_put_text(knob, "name", fw_cudnn_knob_name(arena, range->type));
        fw_json_put_integer(knob, "least", range->least);
        fw_json_put_integer(knob, "most", range->most);
        fw_json_put_integer(knob, "step", range->step);
    }
}

static void print_engine(fw_text *text, const fw_cudnn_engine *engine) {
    fw_text_printf(text, "  engine %" PRId64 "\n", engine->number);
    if (engine->notes) fw_text_printf(text, "    notes: %s\n", fw_cudnn_notes_text(text->arena, engine->notes));
    if (!engine->knobs.count) return;
    fw_text_add(text, "    knobs:");
    FW_EACH (range, engine->knobs) {
        fw_text_printf(text, " %s=%" PRId64 "..%" PRId64, fw_cudnn_knob_name(text->arena, range->type), range->least,
                       range->most);
        if (range->step > 1) fw_text_printf(text, " (by %" PRId64 ")", range->step);
    }
    fw_text_add(text, "\n");
}

static bool is_offered(const fw_cudnn_findings *findings, const fw_cudnn_engine *engine) {
    FW_EACH (offer, findings->offers)
        if (offer->traits.configuration.engine == engine->number) return true;
    return false;
}

fw_step_report fw_cudnn_report_engines(fw_arena *arena, size_t step, const fw_cudnn_findings *findings) {
    json_t *document = fw_json_new(arena), *json = fw_json_put_object(document, "cudnn");
    fw_json_put_text(json, "version", findings->version);
    json_t *configurations = fw_json_put_array(json, "configurations"), *engines = fw_json_put_array(json, "engines");

    fw_table table = {arena, "lrrl"};
    FW_ROW(&table, "from", "workspace", "shared", "setting");
    FW_EACH (offer, findings->offers)
        add_offer(&table, fw_json_put_object(configurations, NULL), offer, findings->prefix);
    fw_text text = {.arena = arena}, others = {.arena = arena};
    fw_text_printf(&text, "  configurations of cuDNN %s, in the order that they are tried:\n", findings->version);
    fw_table_print(&text, &table, 4);
    FW_EACH (engine, findings->engines) {
        put_engine(arena, fw_json_put_object(engines, NULL), engine);
        if (is_offered(findings, engine))
            print_engine(&text, engine);
        else
            fw_text_printf(&others, " %" PRId64, engine->number);
    }
    if (others.size) fw_text_printf(&text, "  engines that are not offered:%s\n", others.data);
    return (fw_step_report){step, fw_text_string(&text), document};
}
