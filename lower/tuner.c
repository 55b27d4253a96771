#include "lower/tuner.h"

#include "base/owned.h"
#include "base/table.h"
#include "lower/parallel.h"
#include "lower/verify/verify.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    fw_request request;
    const fw_testbed *testbed;
    fw_map seen_keys;
    fw_tuner_results *results;
} tuner;

bool fw_trial_is_faulty(const fw_rival *trial) {
    return trial->failure && trial->failure != FW_INVALID && trial->failure != FW_UNSUPPORTED;
}

static fw_tuning_label label(const tuner *t, const char *name, fw_size_values sizes) {
    return (fw_tuning_label){name, fw_device_description(t->testbed->device), sizes};
}

/* Compiling one unit under many settings */

typedef struct {
    const char *suggestion;
    /* Set by whichever thread compiles it. */
    fw_status status;
    fw_plan *plan;
    char *setting; /* of every knob */
} candidate;

typedef struct {
    fw_request request; /* for a graph of just that unit, with no passes left to run */
    const fw_backend *backend;
    const char *key;
    FW_VEC(candidate) candidates;
} unit_batch;

static void release_batch(void *resource) {
    const unit_batch *batch = resource;
    FW_EACH (c, batch->candidates) {
        fw_status_free(c->status);
        fw_plan_free(c->plan);
        fw_free(c->setting);
    }
}

/* The suggestion arrives as a tuning file's setting would, so what is timed is what a later compilation makes. */
static fw_status compile_in(fw_arena *scratch, const unit_batch *batch, candidate *c) {
    fw_tuning *tuning = fw_tuning_new(scratch);
    fw_tuning_set_unit(tuning, batch->key, (fw_tuning_label){0}, c->suggestion, 0);
    fw_request request = batch->request;
    request.arena = scratch;
    request.tuning = tuning;
    fw_job *job = NULL;
    FW_TRY(fw_request_lower(&request, batch->backend, &job));
    if (job->units.count != 1 || strcmp(job->units.items[0]->key, batch->key) != 0)
        return FW_FAIL(FW_INTERNAL, "the unit is not the same when it is compiled alone");
    const char *setting = fw_knob_setting(scratch, job->units.items[0]->knobs);
    c->setting = fw_hand_over(setting, strlen(setting));
    return fw_job_plan(job, &c->plan);
}

static fw_status compile_guarded(const unit_batch *batch, candidate *c) {
    FW_RETURN_GUARDED(scratch, compile_in(scratch, batch, c));
}

static void compile_candidate(void *context, size_t position) {
    const unit_batch *batch = context;
    batch->candidates.items[position].status = compile_guarded(batch, &batch->candidates.items[position]);
}

static unit_batch *start_batch(const fw_request *alone, const fw_backend *backend, const fw_unit *unit) {
    fw_arena *arena = alone->arena;
    unit_batch *batch = FW_COPY(arena, unit_batch, &((unit_batch){*alone, backend, unit->key}), 1);
    fw_arena_defer(arena, release_batch, batch);
    FW_PUSH(arena, batch->candidates, (candidate){""});
    FW_EACH (suggestion, unit->knobs->candidates) FW_PUSH(arena, batch->candidates, (candidate){*suggestion});
    return batch;
}

/* Suggestions that came to the same setting, as pins can make them, are timed once. */
static void add_trial(fw_arena *arena, const candidate *c, fw_rivals *trials) {
    const char *setting = c->setting ? c->setting : c->suggestion;
    FW_EACH (trial, *trials)
        if (strcmp(trial->name, setting) == 0) return;
    FW_PUSH(arena, *trials, (fw_rival){fw_copy_string(arena, setting), c->plan});
    fw_rival_record(arena, &FW_LAST(*trials), fw_status_copy(c->status));
}

/* Joining the suggestions that gained */

/* One that was dropped for trailing the leader counts too. */
static bool has_gained(const fw_rival *trial, double heuristic_microseconds) {
    return !trial->failure && trial->standing.microseconds < 0.99 * heuristic_microseconds;
}

static int fastest_first(const void *a, const void *b) {
    double difference = ((const fw_rival *)a)->standing.microseconds - ((const fw_rival *)b)->standing.microseconds;
    return (difference > 0) - (difference < 0);
}

static const char *suggestion_behind(const unit_batch *batch, const fw_rival *trial) {
    const candidate *c = batch->candidates.items;
    while (c->plan != trial->plan) c++;
    return c->suggestion;
}

/* Adds the suggestion's knobs to `taken`, unless one of them is there already. */
static bool take_knobs(fw_arena *arena, const char *suggestion, fw_map *taken) {
    fw_pins pins = {0};
    fw_status_free(fw_parse_pins(arena, suggestion, &pins)); /* it has been compiled, so it parses */
    FW_EACH (pin, pins)
        if (fw_map_find(taken, pin->name, strlen(pin->name))) return false;
    FW_EACH (pin, pins) fw_map_insert(arena, taken, pin->name, strlen(pin->name), 1);
    return true;
}

/* Gains from different knobs often add up. NULL unless there are at least two such. */
static const char *join_gains(fw_arena *arena, const unit_batch *batch, fw_rivals trials) {
    fw_text joined = {.arena = arena};
    fw_map taken = {0};
    int count = 0;
    double heuristic_microseconds = trials.items->standing.microseconds;
    trials.items = FW_COPY(arena, fw_rival, trials.items, trials.count);
    qsort(trials.items, trials.count, sizeof *trials.items, fastest_first);
    FW_EACH (trial, trials)
        if (has_gained(trial, heuristic_microseconds) && take_knobs(arena, suggestion_behind(batch, trial), &taken))
            fw_text_printf(&joined, "%s%s", count++ ? "," : "", suggestion_behind(batch, trial));
    return count > 1 ? fw_text_string(&joined) : NULL;
}

/* Whether that adds a trial which can be timed. */
static bool try_joined_gains(const tuner *t, fw_arena *scratch, unit_batch *batch, fw_rivals *trials) {
    const char *joined = join_gains(scratch, batch, *trials);
    size_t known = trials->count;
    if (!joined) return false;
    FW_PUSH(scratch, batch->candidates, (candidate){joined});
    compile_candidate(batch, batch->candidates.count - 1);
    add_trial(t->request.arena, &FW_LAST(batch->candidates), trials);
    return trials->count > known && !FW_LAST(*trials).failure;
}

/* Picking the winner */

static size_t fastest_challenger(const fw_rivals *trials) {
    size_t best = 0;
    for (size_t i = 1; i < trials->count; i++) {
        const fw_rival *trial = &trials->items[i];
        if (!trial->failure && trial->standing.beats_incumbent &&
            trial->standing.microseconds < trials->items[best].standing.microseconds)
            best = i;
    }
    return best;
}

static fw_status hold_duel(const tuner *t, fw_arena *arena, fw_contest contest, const fw_rival *incumbent,
                           const fw_rival *challenger, bool *challenger_wins) {
    fw_rivals pair = {0};
    contest.has_long_turns = true;
    FW_PUSH(arena, pair, (fw_rival){incumbent->name, incumbent->plan});
    FW_PUSH(arena, pair, (fw_rival){challenger->name, challenger->plan});
    fw_arena *buffers = fw_arena_new(arena);
    FW_TRY(fw_hold_contest(arena, buffers, t->testbed, contest, pair));
    fw_arena_free(buffers);
    *challenger_wins = fastest_challenger(&pair) != 0;
    return FW_OK;
}

/* The best of many noisy times flatters itself, so the winner must beat the heuristic once more, alone. */
static fw_status hold_play_off(const tuner *t, fw_arena *arena, fw_contest contest, fw_tuned_unit *tuned) {
    const fw_rival *trials = tuned->trials.items;
    bool wins_again = false;
    FW_TRY(hold_duel(t, arena, contest, trials, &trials[tuned->winner], &wins_again));
    if (!wins_again) tuned->winner = 0;
    return FW_OK;
}

/* The heuristic stays unless a challenger is both faster and right. A wrong one is put out and the contest is held
 * again, since its speed may have had better ones dropped. */
static fw_status pick_winner(const tuner *t, fw_arena *scratch, unit_batch *batch, fw_tuned_unit *tuned) {
    const fw_graph *graph = batch->request.graph;
    assert(tuned->trials.items && "the heuristic's setting is always tried");
    fw_contest contest = {graph, tuned->sizes, FW_DROP_LOSERS};
    fw_verify_options options = {sizeof options, tuned->sizes, t->testbed->options.seed};
    for (bool is_first = true;; is_first = false) {
        fw_arena *buffers = fw_arena_new(scratch);
        FW_TRY(fw_hold_contest(t->request.arena, buffers, t->testbed, contest, tuned->trials));
        fw_arena_free(buffers);
        const fw_rival heuristic = tuned->trials.items[0];
        if (heuristic.failure) return FW_FAIL(heuristic.failure, "%s", heuristic.reason);
        if (is_first && try_joined_gains(t, scratch, batch, &tuned->trials)) continue;

        tuned->winner = fastest_challenger(&tuned->trials);
        if (tuned->winner) FW_TRY(hold_play_off(t, scratch, contest, tuned));
        if (!tuned->winner) return FW_OK;
        fw_rival *trial = &tuned->trials.items[tuned->winner];
        fw_status status = fw_verify_beside(graph, trial->plan, heuristic.plan, t->testbed->device, &options);
        if (fw_status_code(status) != FW_MISMATCH)
            return fw_status_within(status, (fw_location){0}, "while checking %s", trial->name);
        fw_rival_record(t->request.arena, trial, status);
    }
}

/* Knobs belong to the variant for the typical sizes. Where another runs, every setting would time the same kernel. */
static fw_status choose_sizes(const tuner *t, const fw_job *job, const fw_unit *unit, fw_size_values *out) {
    const fw_sizes *sizes = job->plan.sizes;
    int64_t values[FW_MAX_NAMED_SIZES];
    *out = t->results->sizes;
    for (size_t i = 0; i < out->count; i++) values[i] = out->items[i].value;
    FW_EACH (variant, unit->variants)
        if (fw_typical(sizes, variant->guard) && !fw_size_evaluate(sizes, variant->guard, values))
            return fw_testbed_sizes(t->request.arena, &(fw_testbed){0}, sizes, out);
    return FW_OK;
}

static void store_winner(const tuner *t, const fw_tuned_unit *tuned) {
    const fw_rival *winner = &tuned->trials.items[tuned->winner];
    fw_tuning_set_unit(t->results->tuning, tuned->key, label(t, tuned->name, tuned->sizes), winner->name,
                       winner->standing.microseconds);
}

static fw_status tune_unit(tuner *t, fw_arena *scratch, const fw_job *job, const fw_unit *unit) {
    fw_arena *arena = t->request.arena;
    fw_request alone;
    FW_TRY(fw_request_for_unit(scratch, &t->request, job, unit, &alone));
    unit_batch *batch = start_batch(&alone, job->backend, unit);
    fw_testbed_announce(scratch, t->testbed, "tuning %s: %s", unit->name,
                        fw_counted(scratch, batch->candidates.count, "setting"));
    fw_run_in_parallel(t->testbed->options.threads, batch->candidates.count, compile_candidate, batch);
    FW_TRY(fw_status_copy(batch->candidates.items[0].status));

    fw_tuned_unit tuned = {unit->name, unit->key, job->backend->name};
    FW_EACH (c, batch->candidates) add_trial(arena, c, &tuned.trials);
    FW_TRY(choose_sizes(t, job, unit, &tuned.sizes));
    FW_TRY(pick_winner(t, scratch, batch, &tuned));

    store_winner(t, &tuned);
    FW_EACH (trial, tuned.trials) trial->plan = NULL; /* they go with the batch */
    FW_PUSH(arena, t->results->units, tuned);
    return FW_OK;
}

static fw_status tune_units(tuner *t, const fw_job *job) {
    FW_EACH (slot, job->units) {
        const fw_unit *unit = *slot;
        if (!unit->knobs->candidates.count || fw_map_find(&t->seen_keys, unit->key, strlen(unit->key))) continue;
        fw_map_insert(t->request.arena, &t->seen_keys, unit->key, strlen(unit->key), 1);
        fw_arena *scratch = fw_arena_new(t->request.arena);
        fw_status status = tune_unit(t, scratch, job, unit);
        fw_arena_free(scratch);
        FW_TRY(fw_status_within(status, (fw_location){0}, "tuning %s", unit->name));
    }
    return FW_OK;
}

/* The whole graph */

static fw_status compile_whole(const tuner *t, const fw_backend *backend, const fw_tuning *tuning, fw_rival *entry) {
    fw_request request = t->request;
    request.tuning = tuning;
    fw_job *job = NULL;
    fw_plan *plan = NULL;
    FW_TRY(fw_request_lower(&request, backend, &job));
    FW_TRY(fw_job_plan(job, &plan));
    fw_own_plan(request.arena, plan);
    entry->plan = plan;
    return FW_OK;
}

static bool has_winners(const tuner *t, const fw_backend *backend) {
    FW_EACH (tuned, t->results->units)
        if (tuned->backend == backend->name && tuned->winner) return true;
    return false;
}

/* Units share the L2 cache and the card's power, so settings that each win alone can lose together. */
static fw_status confirm_winners(const tuner *t, const fw_backend *backend, fw_rival *entry) {
    fw_arena *arena = t->request.arena;
    fw_rival untuned = {entry->name};
    bool is_untuned_faster = false;
    fw_testbed_announce(arena, t->testbed, "timing %s with and without the winners", fw_graph_name(t->request.graph));
    FW_TRY(compile_whole(t, backend, NULL, &untuned));
    fw_contest contest = {t->request.graph, t->results->sizes, FW_TIME_ALL};
    FW_TRY(hold_duel(t, arena, contest, entry, &untuned, &is_untuned_faster));
    if (!is_untuned_faster) return FW_OK;

    entry->plan = untuned.plan;
    FW_EACH (tuned, t->results->units) {
        if (tuned->backend != backend->name) continue;
        tuned->overruled = tuned->winner;
        tuned->winner = 0;
        store_winner(t, tuned);
    }
    return FW_OK;
}

/* Lowers the graph to learn its units, tunes them, and compiles it again with the winners. */
static fw_status tune_backend(tuner *t, const fw_backend *backend, fw_rival *entry) {
    fw_request survey = t->request;
    survey.options.flags |= FW_NO_ASSEMBLY;
    survey.circumstances.purpose = FW_FOR_SURVEY;
    survey.circumstances.timed_sizes = t->results->sizes;
    fw_job *job = NULL;
    FW_TRY(fw_request_lower(&survey, backend, &job));
    FW_TRY(tune_units(t, job));
    FW_TRY(compile_whole(t, backend, t->results->tuning, entry));
    return job->units.count > 1 && has_winners(t, backend) ? confirm_winners(t, backend, entry) : FW_OK;
}

static fw_status race_backends(tuner *t) {
    fw_tuner_results *results = t->results;
    const char *name = fw_graph_name(t->request.graph);
    const char *key = NULL;
    fw_testbed_announce(t->request.arena, t->testbed, "timing %s whole", name);
    fw_contest contest = {t->request.graph, results->sizes, FW_TIME_ALL};
    FW_TRY(fw_hold_contest(t->request.arena, t->request.arena, t->testbed, contest, results->backends));
    FW_TRY(fw_expect_only_excuses(results->backends));
    if (results->backends.count < 2) return FW_OK;
    FW_TRY(fw_request_key(&t->request, &key));
    FW_EACH (backend, results->backends)
        if (!backend->failure)
            fw_tuning_set_time(results->tuning, key, label(t, name, results->sizes), backend->name,
                               backend->standing.microseconds);
    return FW_OK;
}

fw_status fw_run_tuner(const fw_request *request, const fw_testbed *testbed, fw_tuner_results *out) {
    fw_arena *arena = request->arena;
    *out = (fw_tuner_results){.tuning = fw_tuning_new(arena)};
    tuner t = {.request = *request, .testbed = testbed, .results = out};
    t.request.tuning = NULL;
    t.request.options.after_pass = NULL;
    t.request.options.device = testbed->device;

    /* This gives every backend's reason if all refuse. Pins and passes are meant for the one that it picks. */
    fw_request survey = t.request;
    survey.options.flags |= FW_NO_ASSEMBLY;
    fw_choice choice;
    FW_TRY(fw_request_choose(&survey, &choice));
    if (request->options.knobs || fw_steers_passes(&request->options))
        t.request.backends = (fw_backends){&choice.job->backend, 1};
    FW_TRY(fw_testbed_sizes(arena, testbed, choice.job->plan.sizes, &out->sizes));

    for (size_t i = 0; i < t.request.backends.count; i++) {
        const fw_backend *backend = t.request.backends.items[i];
        fw_rival entry = {backend->name};
        fw_status status = tune_backend(&t, backend, &entry);
        if (status && !fw_is_excuse(fw_status_code(status))) return status;
        fw_rival_record(arena, &entry, status);
        FW_PUSH(arena, out->backends, entry);
    }
    return race_backends(&t);
}
