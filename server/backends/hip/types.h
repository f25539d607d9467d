/* HIP's types as far as a caller needs them, in place of a header that the build need not have. */
#ifndef DEV_SERVER_HIP_TYPES_H
#define DEV_SERVER_HIP_TYPES_H

typedef void *hipStream_t, *hipEvent_t, *hipModule_t, *hipFunction_t;
typedef int hipMemcpyKind;

#endif
