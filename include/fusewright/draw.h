/* Pictures of a graph on its way through the passes. docs/drawing.md says how to read them. */
#ifndef FUSEWRIGHT_DRAW_H
#define FUSEWRIGHT_DRAW_H

#include <fusewright/compile.h>

FW_BEGIN_DECLARATIONS

typedef enum {
    FW_AS_HTML, /* one page that holds every stage and needs nothing else */
    FW_AS_DOT,  /* for Graphviz */
} fw_drawing_format;

/* Fields are only appended, and zero always means the default. */
typedef struct {
    size_t struct_size;
    /* The stage that DOT holds, and that the page opens at: "written", a pass (its last run), "plan" (the default), or
     * a stage's number from 0. Under "all", DOT holds a graph for each. */
    const char *stage;
    fw_device *device; /* a GPU to compile for and to time the units on; with none, their times are estimates */
    uint64_t seed;     /* of the random inputs that they are timed on */
} fw_draw_options;

/* Draws what fw_compile would do with `compile`: the graph as written, after each pass of the backend that takes it,
 * and as the plan's units. With no target and no GPU it assumes sm_90, and says so. FW_UNSUPPORTED if the graph is
 * refused. `compile` and `options` may be NULL. `*drawing` is UTF-8, for fw_free. */
FW_API FW_MUST_USE fw_status fw_draw(const fw_graph *graph, const fw_compile_options *compile,
                                     const fw_draw_options *options, fw_drawing_format format, char **drawing);

FW_END_DECLARATIONS
#endif
