/* Compiling a graph while taking a picture after each pass. */
#include "base/number.h"
#include "base/table.h"
#include "frontend/draw/drawing.h"
#include "ir/text/text.h"

#include <string.h>

typedef struct {
    fw_drawing *drawing;
    fw_compile_options callers;
    uint64_t last_text; /* the hash of the last stage's graph, as it prints */
} recorder;

static uint64_t hash_of_text(fw_arena *arena, const fw_graph *graph) {
    fw_text text = {.arena = fw_arena_new(arena)};
    fw_print_graph(&text, graph);
    uint64_t hash = fw_hash(text.data, text.size);
    fw_arena_free(text.arena);
    return hash;
}

static fw_stage *add_stage(recorder *r, const char *name, const fw_graph *graph, const fw_job *lowered) {
    fw_drawing *drawing = r->drawing;
    fw_arena *arena = drawing->arena;
    uint64_t text = hash_of_text(arena, graph);
    fw_stage stage = {fw_copy_string(arena, name), .is_changed = drawing->stages.count && text != r->last_text,
                      .picture = fw_picture_of(arena, graph, lowered)};
    r->last_text = text;
    if (stage.is_changed) fw_mark_changes(arena, &FW_LAST(drawing->stages).picture, &stage);
    FW_PUSH(arena, drawing->stages, stage);
    return &FW_LAST(drawing->stages);
}

static fw_status record_pass(void *self, const fw_pass_report *report) {
    recorder *r = self;
    fw_arena *arena = r->drawing->arena;
    /* Another backend begins only if the one before has refused. */
    if (!report->pass) r->drawing->stages.count = 0;
    fw_stage *stage = add_stage(r, report->pass ? report->pass : "written", report->graph, NULL);
    stage->microseconds = report->microseconds;
    for (size_t i = 0; i < report->rule_use_count; i++) {
        const fw_rule_use *use = &report->rule_uses[i];
        FW_PUSH(arena, stage->rules,
                (fw_mention){fw_copy_string(arena, use->rule), fw_copy_string(arena, use->node),
                             fw_place_text(arena, (fw_location){use->file, use->line, use->column})});
    }
    return r->callers.after_pass ? r->callers.after_pass(r->callers.after_pass_context, report) : FW_OK;
}

static fw_status choose_stage(fw_drawing *drawing, const char *wanted) {
    uint64_t number = drawing->stages.count - 1;
    drawing->wants_all = wanted && !strcmp(wanted, "all");
    bool is_found = !wanted || drawing->wants_all || fw_read_number(wanted, 0, drawing->stages.count - 1, &number);
    for (size_t i = drawing->stages.count; !is_found && i-- > 0;) {
        is_found = !strcmp(drawing->stages.items[i].name, wanted);
        number = i;
    }
    drawing->chosen = number;
    if (is_found) return FW_OK;
    fw_text stages = {.arena = drawing->arena};
    for (size_t i = 0; i < drawing->stages.count; i++)
        fw_text_printf(&stages, "%s%zu %s", i ? ", " : "", i, drawing->stages.items[i].name);
    return FW_FAIL(FW_INVALID, "there is no stage \"%s\"; on the %s backend they are %s",
                   fw_printable(drawing->arena, wanted), drawing->backend, stages.data);
}

static const char *describe_setting(const fw_request *request, const fw_job *job) {
    fw_text text = {.arena = request->arena};
    fw_size_values sizes = fw_typical_values(text.arena, job->plan.sizes);
    fw_text_printf(&text, "%s backend", job->backend->name);
    if (request->target) fw_text_printf(&text, " for %s", request->target->name);
    if (request->is_target_assumed) fw_text_add(&text, " (assumed)");
    if (sizes.count) fw_text_printf(&text, ", at %s", fw_sizes_text(text.arena, sizes));
    return text.data;
}

fw_status fw_draw_on(const fw_testbed *testbed, fw_request request, const char *stage, fw_drawing *out) {
    *out = (fw_drawing){request.arena};
    recorder r = {out, request.options};
    request.options.after_pass = record_pass;
    request.options.after_pass_context = &r;
    request.circumstances.testbed = testbed;
    fw_choice choice;
    FW_TRY(fw_request_choose(&request, &choice));
    const fw_job *job = choice.job;
    out->graph = fw_printable(out->arena, job->plan.name);
    out->backend = job->backend->name;
    out->setting = describe_setting(&request, job);
    /* Lowering may still order writes and add copies, so the plan is a stage of its own. */
    add_stage(&r, "plan", job->graph, job);
    FW_TRY(choose_stage(out, stage));
    fw_annotate_passes(out, job->passes);
    return fw_annotate_units(out, request.graph, job, testbed);
}

static fw_status draw(fw_arena *scratch, const fw_graph *graph, const fw_compile_options *compile,
                      const fw_draw_options *given, fw_drawing_format format, char **out) {
    fw_draw_options options;
    fw_compile_options compiling;
    fw_testbed testbed;
    FW_TRY(fw_copy_sized(&options, sizeof options, given, "fw_draw_options"));
    FW_TRY(fw_read_compile_options(graph, compile, &compiling));
    if (options.device) {
        const fw_measure_options measuring = {sizeof measuring, .seed = options.seed, .progress = compiling.progress,
                                              .progress_context = compiling.progress_context};
        FW_TRY(fw_testbed_start(options.device, &measuring, &testbed));
        compiling.device = options.device;
    } else {
        compiling.flags |= FW_NO_ASSEMBLY;
    }
    fw_request request;
    fw_drawing drawing;
    FW_TRY(fw_request_start(scratch, graph, &compiling, FW_ASSUME_TARGET, &request));
    FW_TRY(fw_draw_on(options.device ? &testbed : NULL, request, options.stage, &drawing));
    const char *text = format == FW_AS_DOT ? fw_drawing_as_dot(&drawing) : fw_drawing_as_html(&drawing);
    *out = fw_hand_over(text, strlen(text));
    return FW_OK;
}

fw_status fw_draw(const fw_graph *graph, const fw_compile_options *compile, const fw_draw_options *options,
                  fw_drawing_format format, char **drawing) {
    if (!drawing) return FW_FAIL(FW_INVALID, "fw_draw: `drawing` is NULL");
    *drawing = NULL;
    if (format != FW_AS_HTML && format != FW_AS_DOT)
        return FW_FAIL(FW_INVALID, "fw_draw: the format must be FW_AS_HTML or FW_AS_DOT");
    FW_RETURN_GUARDED(scratch, draw(scratch, graph, compile, options, format, drawing));
}
