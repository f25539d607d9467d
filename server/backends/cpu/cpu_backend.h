/* The host's own cores and memory as a device. $DEVD_CPU_ISA forces a kernel set. */
#ifndef DEV_SERVER_CPU_BACKEND_H
#define DEV_SERVER_CPU_BACKEND_H

#include "server/backends/backend.h"

extern const backend_t cpu_backend;

#endif
