/* The limits of fw_cudnn_executor. */
#ifndef FW_RUNTIME_CUDNN_EXECUTOR_H
#define FW_RUNTIME_CUDNN_EXECUTOR_H

/* How many sets of sizes each call keeps a cuDNN plan for. The one unused for longest makes way. */
enum { FW_CUDNN_CACHED_PLANS = 64 };

#endif
