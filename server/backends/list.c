/* The one list that a new back end joins. */
#include "server/backends/cpu/cpu_backend.h"

extern const backend_t ascend_backend, cuda_backend, hip_backend;

const backend_t *const backend_list[] = {&cpu_backend, &hip_backend, &ascend_backend, &cuda_backend,
                                         NULL};
