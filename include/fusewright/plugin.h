/* Adding passes, cost models and backends. What is added serves the whole process until it ends. The structs are
 * copied, and the strings and functions in them must last as long. Any thread may add at any time. */
#ifndef FUSEWRIGHT_PLUGIN_H
#define FUSEWRIGHT_PLUGIN_H

#include <fusewright/backend.h>
#include <fusewright/pass.h>

FW_BEGIN_DECLARATIONS

/* A plug-in is a shared library with one function that registers its parts:
 *
 *   FW_PLUGIN { return fw_register_pass(&my_pass); } */
#define FW_PLUGIN                                                                                                      \
    FW_BEGIN_DECLARATIONS                                                                                              \
    extern FW_API fw_status fw_plugin_main(void);                                                                      \
    FW_END_DECLARATIONS                                                                                                \
    extern fw_status fw_plugin_main(void)

/* Runs the code in that file, which must be trusted as any library is. Loading it again does no harm. */
FW_API FW_MUST_USE fw_status fw_load_plugin(const char *path);

/* Names are of small letters, digits, - and _, and each is taken once. */

FW_API FW_MUST_USE fw_status fw_register_pass(const fw_pass *pass);
FW_API FW_MUST_USE fw_status fw_register_backend(const fw_backend *backend);

/* A fusion that the backend would take, at the sizes that heuristics plan for. Fields are only appended. */
typedef struct {
    const fw_graph *body;
    double flops, bytes;                                 /* of its products, and of its inputs and outputs */
    double microseconds;                                 /* the backend's own estimate */
    double flops_per_microsecond, bytes_per_microsecond; /* of a typical card of the target */
} fw_unit_facts;

/* What passes are told a fusion would take. It may also refuse, with FW_UNSUPPORTED and the reason. */
typedef struct {
    const char *name;
    const char *summary;
    fw_status (*estimate)(const fw_unit_facts *unit, double *microseconds);
} fw_cost_model;

FW_API FW_MUST_USE fw_status fw_register_cost_model(const fw_cost_model *model);
/* Those that `cost_model` in fw_compile_options can name. NULL past the last. */
FW_API const fw_cost_model *fw_cost_model_at(size_t position);

FW_END_DECLARATIONS
#endif
