/* NVIDIA GPUs, through the driver alone. docs/backends.md lists its variables. */
#ifndef DEV_SERVER_CUDA_BACKEND_H
#define DEV_SERVER_CUDA_BACKEND_H

#include "server/backends/backend.h"

extern const backend_t cuda_backend;

#endif
