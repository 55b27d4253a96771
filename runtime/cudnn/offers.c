#include "runtime/cudnn/offers.h"

#include <inttypes.h>

typedef struct {
    const fw_cudnn_builder *builder;
    cudnnBackendDescriptor_t graph;
    const fw_cudnn_choice *choice;
    fw_cudnn_offers offers;
    /* Why the first heuristic without an answer had none. */
    fw_code silence_code;
    const char *silence;
} search;

static bool exceeds(int64_t bytes, int64_t limit) { return limit != FW_CUDNN_NO_LIMIT && bytes > limit; }

static const char *exclusion_of(const fw_cudnn_builder *builder, const fw_cudnn_choice *choice,
                                const fw_cudnn_traits *traits) {
    fw_arena *arena = builder->arena;
    const char *fault =
        fw_cudnn_engine_fault(choice->faults, (int)builder->api->cudnnGetVersion(), traits->configuration.engine);
    fw_cudnn_notes unwanted = traits->notes & choice->avoided, lacking = choice->required & ~traits->notes;
    if (!fw_cudnn_fits(&traits->configuration, &choice->pinned)) return "is not what is pinned";
    if (fault) return fault;
    if (unwanted) return fw_format(arena, "has the note %s", fw_cudnn_note_name(arena, __builtin_ctzll(unwanted)));
    if (lacking) return fw_format(arena, "lacks the note %s", fw_cudnn_note_name(arena, __builtin_ctzll(lacking)));
    if (exceeds(traits->workspace, choice->most_workspace))
        return fw_format(arena, "needs %" PRId64 " bytes of workspace", traits->workspace);
    if (exceeds(traits->shared, choice->most_shared))
        return fw_format(arena, "needs %" PRId64 " bytes of shared memory", traits->shared);
    return NULL;
}

static fw_status add_offer(search *s, cudnnBackendDescriptor_t descriptor, const char *source) {
    fw_cudnn_offer offer = {descriptor, .source = source};
    FW_TRY(fw_cudnn_read_traits(s->builder, descriptor, &offer.traits));
    FW_EACH (earlier, s->offers)
        if (fw_cudnn_are_equal(&earlier->traits.configuration, &offer.traits.configuration)) return FW_OK;
    offer.exclusion = exclusion_of(s->builder, s->choice, &offer.traits);
    FW_PUSH(s->builder->arena, s->offers, offer);
    return FW_OK;
}

/* It may have been chosen at other sizes or with another cuDNN, so it is no error if it is refused. */
static fw_status add_stored(search *s, const fw_cudnn_configuration *stored) {
    if (stored->engine == FW_CUDNN_ANY_ENGINE) return FW_OK;
    cudnnBackendDescriptor_t descriptor = NULL;
    fw_status status = fw_cudnn_configure(s->builder, s->graph, stored, &descriptor);
    if (!status) return add_offer(s, descriptor, "stored");
    if (!fw_cudnn_is_lasting(status)) return status;
    fw_status_free(status);
    return FW_OK;
}

/* Fails if there is no answer. The count that comes first may be too high. */
static fw_status ask(const search *s, cudnnBackendHeurMode_t mode, fw_cudnn_descriptors *answers) {
    const fw_cudnn_builder *builder = s->builder;
    cudnnBackendDescriptor_t heuristic = NULL;
    int64_t count = 0;
    FW_TRY(fw_cudnn_create(builder, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, &heuristic));
    FW_TRY(fw_cudnn_put_descriptor(builder, heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, s->graph));
    FW_TRY(fw_cudnn_put_descriptor(builder, heuristic, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, builder->device_properties));
    FW_TRY(fw_cudnn_put(builder, heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode));
    FW_TRY(fw_cudnn_finalize(builder, heuristic));
    FW_TRY(FW_CUDNN_CALL(builder->api, cudnnBackendGetAttribute, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                         CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, NULL));
    FW_TRY(fw_cudnn_get_descriptors(builder, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                    CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count, answers));
    if (!answers->count) return fw_cudnn_no_engine(builder->arena, builder->api);
    fw_cudnn_forget_error(builder->api); /* about the engines that it left out */
    return FW_OK;
}

/* One heuristic may fail where another has an answer. */
static fw_status add_heuristic(search *s, cudnnBackendHeurMode_t mode, const char *source) {
    fw_cudnn_descriptors answers = {0};
    fw_status status = ask(s, mode, &answers);
    if (status && !fw_cudnn_is_lasting(status)) return status;
    if (status && !s->silence) {
        s->silence_code = fw_status_code(status);
        s->silence = fw_keep_message(s->builder->arena, status);
    } else {
        fw_status_free(status);
    }
    FW_EACH (answer, answers) FW_TRY(add_offer(s, *answer, source));
    return FW_OK;
}

/* Some engines are not taken without knobs, so a stored choice also stands for the offers that fit it. */
static fw_cudnn_offers with_stored_first(const search *s) {
    fw_cudnn_offers ordered = {0};
    FW_EACH (offer, s->offers)
        if (fw_cudnn_fits(&offer->traits.configuration, &s->choice->stored))
            FW_PUSH(s->builder->arena, ordered, *offer);
    FW_EACH (offer, s->offers)
        if (!fw_cudnn_fits(&offer->traits.configuration, &s->choice->stored))
            FW_PUSH(s->builder->arena, ordered, *offer);
    return ordered;
}

static fw_status report_unmet_pin(const search *s) {
    const char *pin = fw_cudnn_configuration_text(s->builder->arena, &s->choice->pinned, "");
    FW_EACH (offer, s->offers)
        if (fw_cudnn_fits(&offer->traits.configuration, &s->choice->pinned))
            return FW_FAIL(FW_INVALID, "%s is pinned, but is ruled out: it %s", pin, offer->exclusion);
    return FW_FAIL(FW_INVALID, "%s is pinned, but cuDNN does not take that for this call; `explain` lists what it does",
                   pin);
}

static fw_status expect_admitted(const search *s) {
    FW_EACH (offer, s->offers)
        if (!offer->exclusion) return FW_OK;
    if (!s->offers.count) return FW_FAIL(s->silence_code, "%s", s->silence);
    if (s->choice->pinned.engine != FW_CUDNN_ANY_ENGINE) return report_unmet_pin(s);
    const fw_cudnn_offer *first = s->offers.items;
    return FW_FAIL(FW_UNSUPPORTED, "every engine that cuDNN offers is ruled out; the first, engine %" PRId64 ", %s",
                   first->traits.configuration.engine, first->exclusion);
}

fw_status fw_cudnn_find_offers(const fw_cudnn_builder *builder, cudnnBackendDescriptor_t graph,
                               const fw_cudnn_choice *choice, fw_cudnn_offers *out) {
    search s = {builder, graph, choice};
    bool asks_all = choice->heuristics == FW_CUDNN_ASK_ALL;
    FW_TRY(add_stored(&s, &choice->stored));
    FW_TRY(add_stored(&s, &choice->pinned));
    if (asks_all || choice->heuristics == FW_CUDNN_ASK_A) FW_TRY(add_heuristic(&s, CUDNN_HEUR_MODE_A, "a"));
    if (asks_all || choice->heuristics == FW_CUDNN_ASK_B) FW_TRY(add_heuristic(&s, CUDNN_HEUR_MODE_B, "b"));
    FW_TRY(add_heuristic(&s, CUDNN_HEUR_MODE_FALLBACK, "fallback"));
    *out = with_stored_first(&s);
    return expect_admitted(&s);
}
