# The ops that go into and out of the quantised types.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/quantize.c)

devd_vector_sources(quantize dequantize.c groups.c kernel_set.c mx.c rows.c)
# Every kernel set must give the same bits, with fused multiply-add or without.
foreach(isa IN LISTS DEVD_ISAS)
  if(TARGET quantize_${isa})
    target_compile_options(quantize_${isa} PRIVATE -ffp-contract=off)
  endif()
endforeach()
