/* Reading the keys of a dump's objects, with errors that name the place, the object and the key.
 *
 * The first error is kept in the graph under construction, as the builder's own are, and after it every function here
 * gives a harmless value. A key that is null counts as missing. */
#ifndef FW_FRONTEND_CUDNN_JSON_RECORD_H
#define FW_FRONTEND_CUDNN_JSON_RECORD_H

#include "frontend/cudnn_json/document.h"
#include "frontend/cudnn_json/spelling.h"
#include "ir/graph.h"

/* What all the records of one dump share. */
typedef struct {
    fw_arena *arena;
    fw_document document;
    fw_graph *graph;
    bool has_complained; /* the graph's error came from fw_complain, and so names its record */
} fw_reading;

typedef struct {
    fw_reading *reading;
    json_t *json;      /* an object, or NULL for one that is missing */
    const char *label; /* as in: tensor "x" */
    fw_map asked;      /* the keys that have been looked at */
} fw_record;

/* Complains of `key` in `parent` unless `json`, which lies there, is an object or null. */
fw_record fw_open_record(const fw_record *parent, const char *key, json_t *json, const char *label);

static inline bool fw_has_failed(const fw_record *record) { return record->reading->graph->error; }
/* At the key, or at the object if the key is NULL or missing. */
FW_PRINTF(3, 4) void fw_complain(const fw_record *record, const char *key, const char *format, ...);
/* Makes the record the place of the next nodes. */
void fw_build_for(const fw_record *record);
/* Puts the record's label into an error that the builder has raised since then. */
void fw_label_build_error(const fw_record *record);

json_t *fw_field(fw_record *record, const char *key);
/* Complains if it is missing. Returns `key`, so that it can stand in a call of the functions below. */
const char *fw_required(fw_record *record, const char *key);

/* False by default. */
bool fw_flag_field(fw_record *record, const char *key);
const char *fw_text_field(fw_record *record, const char *key, const char *otherwise);
int64_t fw_integer_field(fw_record *record, const char *key, int64_t least, int64_t most, int64_t otherwise);
/* A number, or a float in the frontend's spelling. */
double fw_real_field(fw_record *record, const char *key, double otherwise);
/* The meaning of a word of the table. */
int fw_word_field(fw_record *record, const char *key, const fw_spelling *table, int otherwise);
/* Up to FW_MAX_RANK integers; none by default. */
fw_dims fw_list_field(fw_record *record, const char *key, int64_t least, int64_t most);
/* The same for a list that lies inside the value of `key`. */
fw_dims fw_list_within(fw_record *record, const char *key, const json_t *list, int64_t least, int64_t most);

/* Accepts keys that have no bearing on results, whatever they hold. */
void fw_ignore_fields(fw_record *record, const char *const *keys);
#define FW_IGNORE(record, ...) fw_ignore_fields((record), (const char *const[]){__VA_ARGS__, NULL})
/* Complains of a key that is set but was never looked at, since it may change the meaning. `kind` is as in "key". */
void fw_expect_no_other_fields(const fw_record *record, const char *kind);

#endif
