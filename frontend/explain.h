/* fw_explain once its request is made, so that tests can bring their own backends. */
#ifndef FW_FRONTEND_EXPLAIN_H
#define FW_FRONTEND_EXPLAIN_H

#include "frontend/writeup.h"
#include "lower/compile.h"

FW_MUST_USE fw_status fw_explain_request(const fw_request *request, fw_writeup *writeup);

#endif
