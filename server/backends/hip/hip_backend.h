/* Hygon HCUs under DTK, and AMD GPUs under ROCm 5, 6 or 7. docs/backends.md lists its variables. */
#ifndef DEV_SERVER_HIP_BACKEND_H
#define DEV_SERVER_HIP_BACKEND_H

#include "server/backends/backend.h"

extern const backend_t hip_backend;

#endif
