# Sums, extremes and running sums along a dimension.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/reduce.c)

devd_vector_sources(reduce extremes.c sums.c)
