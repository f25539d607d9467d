# Gather and scatter.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/indexing.c)

devd_vector_sources(indexing halves.c tiles.c)
