#include "frontend/explain.h"

#include "frontend/plan_facts.h"

#include <limits.h>
#include <string.h>

typedef struct {
    fw_writeup *out;
    fw_arena *arena;
    fw_text *text;
    const fw_job *job;
    const fw_variant *variant;
} explainer;

static void put_size(const explainer *e, json_t *parent, const char *key, fw_dim size) {
    fw_put_size(e->arena, e->job->plan.sizes, parent, key, size);
}

/* The plan as a whole */

static size_t count_typical_steps(const explainer *e, fw_step_kind kind) {
    size_t count = 0;
    FW_EACH (step, e->variant->steps) count += step->kind == kind && fw_runs_typically(e->job->plan.sizes, step);
    return count;
}

static void explain_plan(explainer *e, const fw_request *request) {
    const fw_plan_data *plan = &e->job->plan;
    const char *target = request->target ? request->target->name : NULL;
    size_t launches = count_typical_steps(e, FW_STEP_LAUNCH);
    size_t calls = count_typical_steps(e, FW_STEP_CALL);

    fw_text_printf(e->text, "%s: %s on the %s backend", fw_printable(e->arena, plan->name),
                   fw_counted(e->arena, launches + calls, calls ? "library call" : "kernel"), plan->backend);
    if (target) fw_text_printf(e->text, " for %s", target);
    if (request->is_target_assumed) fw_text_add(e->text, " (assumed, with no target and no GPU)");
    fw_text_add(e->text, "\n");

    json_t *json = e->out->json;
    fw_json_put_text(json, "graph", plan->name);
    fw_json_put_text(json, "backend", plan->backend);
    fw_json_put_text(json, "target", target);
    fw_json_put_flag(json, "target_assumed", request->is_target_assumed);
    fw_write_workspace(e->out, json, plan, e->variant);
    fw_write_numerics(e->out, plan);
}

/* The backends' answers */

static const char *reason_for(const fw_request *request, const fw_choice *choice) {
    if (request->options.backend && strcmp(request->options.backend, "auto") != 0) return "it was asked for";
    bool is_first = choice->answers.items[0].backend == choice->job->backend;
    if (choice->is_by_time)
        return is_first ? "auto found it fastest when it was tuned" : "auto found that the faster backends refuse";
    return is_first ? "with no measured times to compare, auto prefers it" : "auto found that those it prefers refuse";
}

static const fw_answer *find_answer(const fw_choice *choice, const fw_backend *backend) {
    FW_EACH (answer, choice->answers)
        if (answer->backend == backend) return answer;
    return NULL;
}

typedef struct {
    const char *word, *reason;
} verdict;

/* Asks a backend that the choice did not need to. The user's pins and passes were not meant for it. */
static verdict ask_as_well(fw_request request, const fw_backend *backend) {
    request.options.knobs = request.options.passes = request.options.fusion = request.options.cost_model = NULL;
    request.options.after_pass = NULL;
    request.circumstances.purpose = FW_FOR_RUNNING;
    fw_job *job = NULL;
    fw_status status = fw_request_lower(&request, backend, &job);
    if (!status) return (verdict){"accepts"};
    const char *word = fw_status_code(status) == FW_UNSUPPORTED ? "refuses" : "fails";
    return (verdict){word, fw_keep_message(request.arena, status)};
}

static verdict verdict_of(const fw_request *request, const fw_choice *choice, const fw_backend *backend) {
    if (backend == choice->job->backend) return (verdict){"chosen", reason_for(request, choice)};
    const fw_answer *answer = find_answer(choice, backend);
    return answer && answer->refusal ? (verdict){"refuses", answer->refusal} : ask_as_well(*request, backend);
}

static fw_status explain_backends(explainer *e, const fw_request *request, const fw_choice *choice) {
    fw_backends backends = request->backends;
    if (request->target && !fw_is_plug_in(choice->job->backend)) FW_TRY(fw_find_backends(e->arena, "auto", &backends));
    json_t *list = fw_json_put_array(e->out->json, "backends");
    fw_table table = {e->arena, "lll"};
    for (size_t i = 0; i < backends.count; i++) {
        const fw_backend *backend = backends.items[i];
        const fw_answer *answer = find_answer(choice, backend);
        verdict said = verdict_of(request, choice, backend);
        json_t *json = fw_json_put_object(list, NULL);
        fw_json_put_text(json, "name", backend->name);
        fw_json_put_text(json, "answer", said.word);
        fw_json_put_text(json, "reason", said.reason);
        if (answer && answer->microseconds > 0) {
            fw_json_put_real(json, "microseconds", answer->microseconds);
            said.word = fw_format(e->arena, "%s (%s us)", said.word, fw_decimal(e->arena, answer->microseconds, 1));
        }
        FW_ROW(&table, backend->name, said.word, said.reason);
    }
    fw_text_add(e->text, "\nBackends\n");
    fw_table_print(e->text, &table, 2);
    return FW_OK;
}

/* Units and their steps */

static const char *source_of(const fw_knobs *knobs, const fw_knob_value *value) {
    static const char *const sources[] = {
        [FW_FROM_HEURISTIC] = "heuristic", [FW_FROM_TUNING] = "tuned", [FW_FROM_PIN] = "pinned"};
    return sources[fw_knob_source_of(knobs, value->knob->name)];
}

static const char *range_of(fw_arena *arena, const fw_knob *knob) {
    if (knob->words) return fw_knob_words_text(arena, knob);
    if (knob->most == INT_MAX) return knob->least < 0 ? "" : fw_format(arena, "from %d", knob->least);
    const char *range = fw_format(arena, "%d..%d", knob->least, knob->most);
    if (!knob->step) return fw_format(arena, "%s, powers of two", range);
    return knob->step > 1 ? fw_format(arena, "%s by %d", range, knob->step) : range;
}

static const fw_step *step_at(const explainer *e, size_t position) { return &e->variant->steps.items[position]; }

static bool is_typical(const explainer *e, const fw_unit_variant *variant) {
    return fw_typical(e->job->plan.sizes, variant->guard) != 0;
}

static json_t *put_kernel(const explainer *e, json_t *kernels, const fw_step *step) {
    return fw_put_step(e->arena, e->job->plan.sizes, kernels, step);
}

static void put_variant(const explainer *e, json_t *json, const fw_unit_variant *variant) {
    fw_json_put_text(json, "when", variant->when);
    put_size(e, json, "guard", variant->guard);
    fw_json_put_text(json, "method", variant->method);
    json_t *kernels = fw_json_put_array(json, "kernels");
    for (size_t i = variant->first_step; i < variant->first_step + variant->step_count; i++)
        if (step_at(e, i)->kind != FW_STEP_FILL) put_kernel(e, kernels, step_at(e, i));
}

static void put_unit(const explainer *e, json_t *kernel, const fw_unit *unit) {
    fw_json_put_text(kernel, "unit", unit->name);
    fw_json_put_text(kernel, "method", unit->method);
    json_t *variants = fw_json_put_array(kernel, "variants");
    FW_EACH (variant, unit->variants) {
        if (is_typical(e, variant))
            fw_json_put_text(kernel, "when", variant->when);
        else
            put_variant(e, fw_json_put_object(variants, NULL), variant);
    }
    json_t *nodes = fw_json_put_array(kernel, "nodes");
    json_t *knobs = fw_json_put_array(kernel, "knobs");
    FW_EACH_NODE (node, unit->body) fw_json_put_text(nodes, NULL, fw_node_label(e->arena, unit->body, node));
    FW_EACH (value, unit->knobs->values) {
        json_t *knob = fw_json_put_object(knobs, NULL);
        fw_json_put_text(knob, "name", value->knob->name);
        fw_json_put_integer(knob, "value", value->value);
        fw_json_put_text(knob, "source", source_of(unit->knobs, value));
        fw_json_put_integer(knob, "least", value->knob->least);
        fw_json_put_integer(knob, "most", value->knob->most);
        fw_json_put_integer(knob, "step", value->knob->step);
        fw_json_put_text(knob, "summary", value->knob->summary);
        json_t *words = value->knob->words ? fw_json_put_array(knob, "words") : NULL;
        for (int i = 0; words && i <= value->knob->most - value->knob->least; i++)
            fw_json_put_text(words, NULL, value->knob->words[i]);
    }
    json_t *candidates = fw_json_put_array(kernel, "candidates");
    FW_EACH (setting, unit->knobs->candidates) fw_json_put_text(candidates, NULL, *setting);
}

static void put_typical_kernels(const explainer *e, json_t *kernels, const fw_unit *unit) {
    for (size_t i = unit->first_step; i < unit->first_step + unit->step_count; i++) {
        const fw_step *step = step_at(e, i);
        if (step->kind == FW_STEP_FILL || !fw_runs_typically(e->job->plan.sizes, step)) continue;
        json_t *kernel = put_kernel(e, kernels, step);
        put_unit(e, kernel, unit);
        FW_EACH (report, unit->reports)
            if (report->step == i && json_object_update(kernel, report->json) != 0) fw_unwind_out_of_memory();
    }
}

static void print_variant(explainer *e, const fw_unit_variant *variant, const char *indent) {
    if (variant->method) fw_text_printf(e->text, "%smethod: %s\n", indent, variant->method);
    for (size_t i = variant->first_step; i < variant->first_step + variant->step_count; i++)
        fw_print_step(e->text, e->job->plan.sizes, step_at(e, i), variant->guard, indent);
}

static void print_knobs(explainer *e, const fw_knobs *knobs) {
    if (!knobs->values.count) return;
    fw_table table = {e->arena, "llll"};
    FW_EACH (value, knobs->values)
        FW_ROW(&table, fw_knob_value_text(e->arena, value), source_of(knobs, value), range_of(e->arena, value->knob),
               value->knob->summary);
    fw_text_add(e->text, "  knobs:\n");
    fw_table_print(e->text, &table, 4);
}

static void print_unit(explainer *e, const fw_unit *unit) {
    bool is_fused = fw_first_node(unit->body).id != fw_last_node(unit->body).id;
    fw_text_printf(e->text, "\nUnit %s\n  %s:", unit->name, is_fused ? "fuses" : "computes");
    FW_EACH_NODE (node, unit->body)
        fw_text_printf(e->text, " %s%s", fw_node_label(e->arena, unit->body, node),
                       fw_next_node(unit->body, node).id ? ";" : "");
    fw_text_add(e->text, "\n");
    fw_unit_variant typical = {.guard = 1, .first_step = unit->first_step, .step_count = unit->step_count};
    FW_EACH (variant, unit->variants)
        if (is_typical(e, variant)) typical = *variant;
    typical.method = unit->method;
    if (typical.when) fw_text_printf(e->text, "  where: %s\n", typical.when);
    print_variant(e, &typical, "  ");
    print_knobs(e, unit->knobs);
    FW_EACH (report, unit->reports) fw_text_add(e->text, report->text);
    FW_EACH (variant, unit->variants) {
        if (is_typical(e, variant)) continue;
        fw_text_printf(e->text, "  instead, where %s:\n", variant->when);
        print_variant(e, variant, "    ");
    }
}

static void explain_remarks(explainer *e) {
    json_t *list = fw_json_put_array(e->out->json, "remarks");
    if (e->job->passes->remarks.count) fw_text_add(e->text, "\nRemarks\n");
    FW_EACH (remark, e->job->passes->remarks) {
        fw_location where = remark->location;
        const char *place = where.file && where.line
                                ? fw_format(e->arena, "%s:%u:%u", where.file, where.line, where.column)
                                : where.file;
        json_t *json = fw_json_put_object(list, NULL);
        fw_json_put_text(json, "pass", remark->pass);
        fw_json_put_text(json, "place", place);
        fw_json_put_text(json, "node", remark->node);
        fw_json_put_text(json, "text", remark->text);
        fw_text_printf(e->text, "  %s%s%s: %s [%s]\n", place ? place : "", place ? ": " : "", remark->node,
                       remark->text, remark->pass);
    }
}

static explainer explainer_of(fw_writeup *writeup, const fw_job *job) {
    return (explainer){writeup, writeup->arena, &writeup->text, job, &job->plan.variants.items[0]};
}

static void explain_units(explainer *e, json_t *parent) {
    json_t *kernels = fw_json_put_array(parent, "kernels");
    FW_EACH (unit, e->job->units) {
        put_typical_kernels(e, kernels, *unit);
        print_unit(e, *unit);
    }
}

static void explain_detour(explainer e) {
    json_t *json = fw_json_put_object(e.out->json, "detour");
    put_size(&e, json, "guard", e.variant->guard);
    fw_text_printf(e.text, "\nThe detour for unaligned sizes, which runs in place of all the above if %s\n",
                   fw_size_text(e.arena, e.job->plan.sizes, e.variant->guard));
    fw_write_workspace(e.out, json, &e.job->plan, e.variant);
    explain_units(&e, json);
}

fw_status fw_explain_request(const fw_request *request, fw_writeup *writeup) {
    fw_choice choice;
    fw_job *detour = NULL;
    FW_TRY(fw_request_choose(request, &choice));
    FW_TRY(fw_request_lower_detour(*request, choice.job, &detour));
    explainer e = explainer_of(writeup, choice.job);
    explain_plan(&e, request);
    FW_TRY(explain_backends(&e, request, &choice));
    explain_units(&e, writeup->json);
    if (detour) explain_detour(explainer_of(writeup, detour));
    explain_remarks(&e);
    return FW_OK;
}

static fw_status explain(fw_arena *scratch, const fw_graph *graph, const fw_compile_options *options,
                         fw_output_format format, char **report) {
    fw_writeup writeup;
    fw_request request;
    FW_TRY(fw_writeup_start(scratch, format, report, &writeup));
    FW_TRY(fw_request_start(scratch, graph, options, FW_ASSUME_TARGET, &request));
    request.options.flags |= FW_NO_ASSEMBLY;
    request.circumstances.purpose = FW_FOR_SURVEY;
    FW_TRY(fw_explain_request(&request, &writeup));
    *report = fw_writeup_finish(&writeup);
    return FW_OK;
}

fw_status fw_explain(const fw_graph *graph, const fw_compile_options *options, fw_output_format format, char **report) {
    FW_RETURN_GUARDED(scratch, explain(scratch, graph, options, format, report));
}
