# The ops that choose from a row: top_k, route and sample.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/sampling.c)

devd_vector_sources(sampling route.c sample.c selection.c sort.c top_k.c)
