# Cast, unary, binary, select and arange. The kernels are plain loops, vectorised for each set.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/pointwise.c)

devd_vector_sources(pointwise floats.c integers.c run.c)
