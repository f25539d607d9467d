#include "server/backends/cpu/cpu_backend.h"

const backend_t *const backend_list[] = {&cpu_backend, NULL};
