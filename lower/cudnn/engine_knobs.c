#include "lower/cudnn/engine_knobs.h"

#include <limits.h>
#include <string.h>

enum { KIBIBYTE = 1024, LAST_ENGINE = 9999 };
enum { AVOID, ALLOW, REQUIRE };

const char *const fw_cudnn_heuristics_words[] = {
    [FW_CUDNN_ASK_A] = "a", [FW_CUDNN_ASK_B] = "b", [FW_CUDNN_ASK_FALLBACK] = "fallback", [FW_CUDNN_ASK_ALL] = "all"};
static const char *const note_words[] = {[AVOID] = "avoid", [ALLOW] = "allow", [REQUIRE] = "require"};

static const fw_knob heuristics_knob = {FW_CUDNN_HEURISTICS_KNOB,
                                        "Which of cuDNN's heuristics are asked; the fallback comes last in any case.",
                                        FW_CUDNN_ASK_A,
                                        FW_CUDNN_ASK_ALL,
                                        1,
                                        fw_cudnn_heuristics_words};
static const fw_knob engine_knob = {"engine", "The number of cuDNN's engine; -1 leaves it to the heuristics.",
                                    FW_CUDNN_ANY_ENGINE, LAST_ENGINE, 1};
static const fw_knob kernel_cache_knob = {"kernel_cache", "Whether one compiled kernel may serve many sizes.", 0, 1, 1};
static const fw_knob workspace_knob = {"max_workspace_kib", "The most workspace that an engine may need.", 0, INT_MAX,
                                       1};
static const fw_knob shared_knob = {"max_shared_kib", "The most shared memory that an engine may say it needs.", 0,
                                    INT_MAX, 1};
static const fw_knob native_relu_knob = {"native_relu", "Whether relu is cuDNN's own, which may turn NaN into 0.", 0, 1,
                                         1};
/* These two take their names from cuDNN. */
static const fw_knob note_knob = {NULL, "What becomes of engines that have this note.", AVOID, REQUIRE, 1, note_words};
static const fw_knob engines_own_knob = {NULL, "A knob of the engine, which decides its range.", -INT_MAX, INT_MAX, 1};

/* The calls of one unit share most knobs, which the first declares. */
static fw_status declare(fw_knobs *knobs, const fw_knob *model, const char *name, int *value) {
    FW_EACH (earlier, knobs->values) {
        if (strcmp(earlier->knob->name, name) != 0) continue;
        *value = earlier->value;
        return FW_OK;
    }
    fw_knob *knob = FW_COPY(knobs->arena, fw_knob, model, 1);
    knob->name = name;
    return fw_choose_knob(knobs, knob, value);
}

fw_status fw_cudnn_read_native_relu(fw_knobs *knobs, bool *is_native) {
    int value = 0;
    if (fw_knob_source_of(knobs, native_relu_knob.name) == FW_FROM_PIN)
        FW_TRY(declare(knobs, &native_relu_knob, native_relu_knob.name, &value));
    *is_native = value;
    return FW_OK;
}

/* Filters */

static fw_status read_limit(fw_knobs *knobs, const fw_knob *knob, int64_t *bytes) {
    if (fw_knob_source_of(knobs, knob->name) == FW_FROM_HEURISTIC) return FW_OK;
    int kibibytes = 0;
    FW_TRY(declare(knobs, knob, knob->name, &kibibytes));
    *bytes = (int64_t)kibibytes * KIBIBYTE;
    return FW_OK;
}

static void note_doubt(fw_job *job, const char *name) {
    const char *note =
        fw_format(job->arena, "a knob admits cuDNN's engines with the note %s, which round differently", name);
    FW_EACH (earlier, job->plan.notes)
        if (!strcmp(*earlier, note)) return;
    FW_PUSH(job->arena, job->plan.notes, note);
}

static fw_status read_note(fw_job *job, fw_knobs *knobs, const fw_cudnn_latitude *latitude, int bit,
                           fw_cudnn_choice *choice) {
    const char *name = fw_cudnn_note_name(knobs->arena, bit);
    fw_cudnn_notes note = (fw_cudnn_notes)1 << bit;
    fw_knob_source source = fw_knob_source_of(knobs, name);
    /* A tuning file may have been made under other options. */
    if (source == FW_FROM_HEURISTIC || (source == FW_FROM_TUNING && note & latitude->barred)) return FW_OK;
    int wish = AVOID;
    FW_TRY(declare(knobs, &note_knob, name, &wish));
    if (wish != AVOID && note & latitude->barred)
        return FW_FAIL(FW_INVALID, "%s: %s is %s, but the graph or the options rule out such engines", knobs->unit,
                       name, note_words[wish]);
    if (wish != AVOID && note & latitude->doubtful) note_doubt(job, name);
    choice->avoided = wish == AVOID ? choice->avoided | note : choice->avoided & ~note;
    if (wish == REQUIRE) choice->required |= note;
    return FW_OK;
}

/* The engine */

static bool is_tuned_to(const fw_knobs *knobs, const char *name, int value) {
    FW_EACH (pin, knobs->tuned)
        if (!strcmp(pin->name, name)) return pin->value == value;
    return false;
}

/* A trial is held to its setting as if that were pinned, or the tuner would time another engine under its name. */
static fw_status read_configuration(const fw_job *job, fw_knobs *knobs, const char *prefix, fw_cudnn_choice *choice) {
    const char *engine_name = fw_format(knobs->arena, "%s%s", prefix, engine_knob.name);
    int engine = FW_CUDNN_ANY_ENGINE;
    FW_TRY(declare(knobs, &engine_knob, engine_name, &engine));
    bool is_trial = job->circumstances.purpose == FW_FOR_TRIAL;
    bool takes_tuned = engine != FW_CUDNN_ANY_ENGINE && is_tuned_to(knobs, engine_name, engine);
    choice->stored.engine = engine;
    if (is_trial || fw_knob_source_of(knobs, engine_name) == FW_FROM_PIN) choice->pinned.engine = engine;

    for (int type = 0; type < FW_CUDNN_KNOB_TYPES; type++) {
        const char *name = fw_format(knobs->arena, "%s%s", prefix, fw_cudnn_knob_name(knobs->arena, type));
        fw_knob_source source = fw_knob_source_of(knobs, name);
        if (source == FW_FROM_HEURISTIC || (source == FW_FROM_TUNING && !takes_tuned)) continue;
        if (source == FW_FROM_PIN && choice->pinned.engine == FW_CUDNN_ANY_ENGINE)
            return FW_FAIL(FW_INVALID, "%s: %s is a knob of a cuDNN engine, so pin %s too", knobs->unit, name,
                           engine_name);
        int value = 0;
        FW_TRY(declare(knobs, &engines_own_knob, name, &value));
        fw_cudnn_set_knob(&choice->stored, type, value);
        if (is_trial || source == FW_FROM_PIN) fw_cudnn_set_knob(&choice->pinned, type, value);
    }
    return FW_OK;
}

fw_status fw_cudnn_read_knobs(fw_job *job, fw_knobs *knobs, fw_cudnn_latitude latitude, fw_cudnn_choice *out) {
    *out = fw_cudnn_free_choice();
    out->avoided = latitude.barred | latitude.doubtful;
    int heuristics = FW_CUDNN_ASK_A, caches_kernels = latitude.may_cache_kernels;
    FW_TRY(declare(knobs, &heuristics_knob, heuristics_knob.name, &heuristics));
    FW_TRY(read_configuration(job, knobs, latitude.prefix, out));
    if (latitude.may_cache_kernels) FW_TRY(declare(knobs, &kernel_cache_knob, kernel_cache_knob.name, &caches_kernels));
    out->heuristics = (fw_cudnn_heuristics)heuristics;
    out->caches_kernels = caches_kernels;
    for (int bit = 0; bit < FW_CUDNN_NOTE_BITS; bit++) FW_TRY(read_note(job, knobs, &latitude, bit, out));
    FW_TRY(read_limit(knobs, &workspace_knob, &out->most_workspace));
    return read_limit(knobs, &shared_knob, &out->most_shared);
}
