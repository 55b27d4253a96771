#include "passes/pipeline.h"

#include "base/text.h"

#include <string.h>

#define SPACES " \t\r\n"

typedef struct {
    fw_arena *arena;
    const char *text, *cursor;
} reader;

static bool take(reader *r, char mark) {
    r->cursor += strspn(r->cursor, SPACES);
    if (*r->cursor != mark) return false;
    r->cursor++;
    return true;
}

static const char *take_word(reader *r) {
    const char *start = r->cursor + strspn(r->cursor, SPACES);
    size_t length = strcspn(start, "(),=" SPACES);
    r->cursor = start + length;
    return fw_copy_chars(r->arena, start, length);
}

static fw_status expected(const reader *r, const char *what) {
    return FW_FAIL(FW_INVALID, "in the pipeline \"%s\", at column %td: expected %s", fw_printable(r->arena, r->text),
                   r->cursor - r->text + 1, what);
}

static fw_status read_options(reader *r, fw_pipeline_stage *stage) {
    if (!take(r, '(') || take(r, ')')) return FW_OK;
    do {
        fw_pass_setting option = {take_word(r)};
        if (!*option.name || !take(r, '=')) return expected(r, "an option, written NAME=VALUE");
        option.value = take_word(r);
        FW_EACH (earlier, stage->options)
            if (!strcmp(earlier->name, option.name)) return expected(r, "each option only once");
        FW_PUSH(r->arena, stage->options, option);
    } while (take(r, ','));
    return take(r, ')') ? FW_OK : expected(r, "a comma or a closing bracket");
}

static fw_status report_unknown(fw_arena *arena, const char *name) {
    fw_text known = {.arena = arena};
    for (size_t i = 0; fw_pass_at(i); i++) fw_text_printf(&known, "%s%s", i ? ", " : "", fw_pass_at(i)->name);
    return FW_FAIL(FW_INVALID, "there is no pass \"%s\"; the passes are %s", fw_printable(arena, name),
                   fw_text_string(&known));
}

/* A policy is a pipeline, in which the passes fuse-NAME may be called just NAME. */
static const fw_pass *find_in_policy(fw_arena *arena, const char *name) {
    if (!strcmp(name, "default")) return fw_find_pass("fuse");
    const fw_pass *pass = fw_find_pass(fw_format(arena, "fuse-%s", name));
    return pass ? pass : fw_find_pass(name);
}

static fw_status append_stages(reader r, fw_pipeline_words words, bool is_policy, fw_pipeline *out) {
    for (r.cursor = r.text; *(r.cursor += strspn(r.cursor, "," SPACES));) {
        const char *name = take_word(&r);
        if (!*name) return expected(&r, "the name of a pass");
        if (!is_policy && !strcmp(name, "default")) {
            reader inner = {r.arena, words.backend_pipeline ? words.backend_pipeline : ""};
            FW_TRY(append_stages(inner, (fw_pipeline_words){NULL, words.fusion_policy}, false, out));
        } else if (words.fusion_policy && !strcmp(name, "fuse")) {
            FW_TRY(append_stages((reader){r.arena, words.fusion_policy}, (fw_pipeline_words){0}, true, out));
        } else {
            fw_pipeline_stage stage = {is_policy ? find_in_policy(r.arena, name) : fw_find_pass(name)};
            if (!stage.pass) return report_unknown(r.arena, name);
            FW_TRY(read_options(&r, &stage));
            FW_PUSH(r.arena, *out, stage);
        }
    }
    return FW_OK;
}

fw_status fw_parse_pipeline(fw_arena *arena, const char *text, fw_pipeline_words words, fw_pipeline *out) {
    *out = (fw_pipeline){0};
    if (words.fusion_policy) /* a mistake in it counts even where the pipeline has no `fuse` */
        FW_TRY(append_stages((reader){arena, words.fusion_policy}, (fw_pipeline_words){0}, true, &(fw_pipeline){0}));
    return append_stages((reader){arena, text}, words, false, out);
}

static fw_status check_pipeline(fw_arena *scratch, const char *passes, const char *fusion) {
    fw_pipeline pipeline;
    FW_TRY(fw_parse_pipeline(scratch, passes ? passes : "", (fw_pipeline_words){NULL, fusion}, &pipeline));
    if (!passes || !fusion) return FW_OK;
    FW_TRY(fw_parse_pipeline(scratch, passes, (fw_pipeline_words){"fuse"}, &pipeline));
    FW_EACH (stage, pipeline)
        if (!strcmp(stage->pass->name, "fuse")) return FW_OK;
    return FW_FAIL(FW_INVALID, "the policy %s would not run, since the passes include neither `fuse` nor `default`",
                   fw_printable(scratch, fusion));
}

fw_status fw_check_pipeline(const char *passes, const char *fusion) {
    FW_RETURN_GUARDED(scratch, check_pipeline(scratch, passes, fusion));
}
