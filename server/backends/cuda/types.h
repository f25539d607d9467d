/* CUDA's types as far as a caller needs them, in place of headers that the build need not have. */
#ifndef DEV_SERVER_CUDA_TYPES_H
#define DEV_SERVER_CUDA_TYPES_H

typedef void *CUcontext, *CUstream, *CUevent, *CUmodule, *CUfunction, *cublasHandle_t;
typedef unsigned long long CUdeviceptr;
typedef int CUresult, CUdevice_attribute, cudaDataType;
typedef int cublasMath_t, cublasOperation_t, cublasComputeType_t, cublasGemmAlgo_t;

#endif
