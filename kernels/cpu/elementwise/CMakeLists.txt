# Every op but the matmuls. The kernels are plain loops, which the compiler vectorises for each set.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/elementwise.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/move.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/grid.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/strided.c)
target_link_libraries(kernels_cpu PUBLIC kernels_reference)

set(isas portable avx2 avx512)
devd_isa_sources(elementwise ISAS ${isas} SOURCES activate.c convert.c kernel_set.c quantize.c)
foreach(isa IN LISTS isas)
  if(TARGET elementwise_${isa})
    target_compile_options(elementwise_${isa} PRIVATE -O3 -fno-trapping-math -ffp-contract=fast)
  endif()
endforeach()
