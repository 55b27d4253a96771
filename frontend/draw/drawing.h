/* What a drawing says, whatever its format. Parts refer to each other by their positions in a picture's lists. */
#ifndef FW_FRONTEND_DRAW_DRAWING_H
#define FW_FRONTEND_DRAW_DRAWING_H

#include "lower/compile.h"
#include "lower/contest.h"

#include <fusewright/draw.h>

enum { FW_NO_PART = -1 };

typedef enum { FW_AS_BEFORE, FW_ALTERED, FW_ADDED } fw_change;

typedef struct {
    const char *name, *method;
    const char *kernels, *knobs; /* a line for each */
    int64_t flops, bytes;
    double microseconds; /* measured if the drawing has a device, else estimated; 0 if unknown */
} fw_drawn_unit;

typedef enum { FW_BOX_FUSION, FW_BOX_CALL, FW_BOX_REGION, FW_BOX_UNIT } fw_box_kind;

/* A box comes after the one that holds it. */
typedef struct {
    fw_box_kind kind;
    const char *title;
    int parent;
    fw_node owner; /* the top-level node that it is, or lies in */
    fw_change change;
    const fw_drawn_unit *unit; /* only in the plan */
} fw_drawn_box;

typedef enum { FW_DRAWN_OP, FW_DRAWN_INPUT, FW_DRAWN_OUTPUT, FW_DRAWN_PARAMETER } fw_drawn_kind;

typedef struct {
    fw_drawn_kind kind;
    const char *op;     /* NULL unless it is one */
    const char *label;  /* "y = matmul" */
    const char *detail; /* its literals, and the attributes that are not defaults */
    const char *place;  /* in the source; may be NULL */
    int box;
    fw_node owner; /* empty for the graph's inputs and outputs */
    fw_change change;
} fw_drawn_node;

typedef struct {
    int node;            /* that makes it */
    const char *name;    /* may be NULL */
    const char *type;    /* "bf16[M,768]" */
    const char *strides; /* NULL if it is row-major */
    int64_t bytes;       /* at the typical sizes; -1 if it never reaches memory */
} fw_drawn_tensor;

typedef struct {
    int tensor, reader;
    const char *port;   /* the operand or region that it is to the reader; may be NULL */
    const char *reason; /* why its ends are not fused; may be NULL */
} fw_drawn_edge;

/* A graph with its regions opened: an edge runs from the node that makes a tensor to one that reads it, through any
 * boxes between. Producers come first. */
typedef struct {
    FW_VEC(fw_drawn_box) boxes;
    FW_VEC(fw_drawn_node) nodes;
    FW_VEC(fw_drawn_tensor) tensors;
    FW_VEC(fw_drawn_edge) edges;
    double bytes; /* that the top-level nodes read and write */
} fw_picture;

/* A rule that was applied, a remark, or a node that was removed. */
typedef struct {
    const char *text; /* the rule's name or the remark; NULL for a removal */
    const char *label, *place;
    int node; /* the nearest that the stage's picture has, if any */
} fw_mention;

typedef FW_VEC(fw_mention) fw_mentions;

typedef struct {
    const char *name;
    double microseconds; /* that its pass took */
    bool is_changed;     /* since the stage before */
    fw_picture picture;
    fw_mentions rules, remarks, removed;
} fw_stage;

typedef struct {
    fw_arena *arena;
    const char *graph, *backend;
    const char *setting;     /* the target and the sizes, for people */
    const char *device;      /* that timed the units; NULL if none did */
    double microseconds;     /* of the whole plan on it */
    FW_VEC(fw_stage) stages; /* the graph as written, after each pass, and the plan */
    size_t chosen;
    bool wants_all;
} fw_drawing;

/* picture.c */

/* `lowered` may be NULL. Otherwise each of its units gets a box, even if it is a single node. */
fw_picture fw_picture_of(fw_arena *arena, const fw_graph *graph, const fw_job *lowered);
/* Whether the edge leaves a top-level node, or an input, so that the tensor passes through memory. */
bool fw_is_through_memory(const fw_picture *picture, const fw_drawn_edge *edge);
/* "file:line:column", as much as is known, or NULL. */
const char *fw_place_text(fw_arena *arena, fw_location where);

/* changes.c */

/* Marks what is new or altered in the stage, and lists what is gone. */
void fw_mark_changes(fw_arena *arena, const fw_picture *before, fw_stage *stage);

/* annotate.c: these need every stage, the plan's included. */

/* Puts the reasons on edges, and finds the nodes that rules and remarks speak of. */
void fw_annotate_passes(fw_drawing *drawing, const fw_pass_context *passes);
/* Times the units, or estimates them if `testbed` is NULL. `graph` is the one that the job started from. */
FW_MUST_USE fw_status fw_annotate_units(fw_drawing *drawing, const fw_graph *graph, const fw_job *job,
                                        const fw_testbed *testbed);

/* dot.c and html.c */

const char *fw_drawing_as_dot(const fw_drawing *drawing);
const char *fw_drawing_as_html(const fw_drawing *drawing);

/* draw.c */

/* fw_draw up to the choice of a format, so that tests can bring their own testbed. That and `stage` may be NULL. */
FW_MUST_USE fw_status fw_draw_on(const fw_testbed *testbed, fw_request request, const char *stage, fw_drawing *out);

#endif
