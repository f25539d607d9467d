/* The collectives library, which devd has no reason to load. */
#include "tests/standins/acl/core/process.h"

__attribute__((constructor)) static void refuse(void)
{
    sim_misuse("dlopen", "libhccl.so was loaded");
}
