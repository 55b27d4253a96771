/* The conversions that cuDNN makes without a node, written out, and small pieces of graph that several tags need. An
 * absent tensor is passed on. */
#ifndef FW_FRONTEND_CUDNN_JSON_ARITHMETIC_H
#define FW_FRONTEND_CUDNN_JSON_ARITHMETIC_H

#include "frontend/cudnn_json/dump.h"

static inline bool fw_is_half_type(fw_dtype type) { return type == FW_F16 || type == FW_BF16; }

/* What a fresh result must become before `type` is written on it: cuDNN rounds to the nearest integer and saturates,
 * where the IR would truncate and wrap. */
fw_tensor fw_saturated(fw_graph *graph, fw_tensor result, fw_dtype type);
/* A fresh result, rounded to the compute type on its way to the port's type if that makes a difference. */
fw_tensor fw_leaving_compute_type(fw_dumped_node *node, fw_tensor result, const char *port);
/* An operand as the node's compute type holds it. */
fw_tensor fw_entering_compute_type(const fw_dumped_node *node, fw_tensor x);
/* Tensor cores take operands of one type, so a virtual f32 operand beside a 16-bit one is rounded to that. */
fw_tensor fw_beside(fw_dumped_node *node, const char *port, fw_tensor x, fw_tensor other);
/* Both of those conversions, for the operands of a product. */
void fw_match_factors(fw_dumped_node *node, const char *a_port, fw_tensor *a, const char *b_port, fw_tensor *b);

/* x * factor in f32. Gives the one that is present if the other is not. */
fw_tensor fw_scaled(fw_graph *graph, fw_tensor x, fw_tensor factor);
/* x where `is_kept`, and `filler` elsewhere. Gives x if `is_kept` is absent. */
fw_tensor fw_kept_where(fw_graph *graph, fw_tensor is_kept, fw_tensor x, double filler);
/* Whether both hold. Gives the one that is present if the other is not. */
fw_tensor fw_both(fw_graph *graph, fw_tensor a, fw_tensor b);
fw_tensor fw_zeros(fw_graph *graph, fw_type type);
/* If the port is wanted, writes to it the greatest magnitude in x. */
void fw_write_amax(fw_dumped_node *node, const char *port, fw_tensor x);

#define FW_SHAPE(...) ((fw_type){.rank = (int)FW_COUNT(((fw_dim[]){__VA_ARGS__})), .dims = {__VA_ARGS__}})

#endif
