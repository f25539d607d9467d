# Gather and scatter, and the loop nest that they share with the reductions.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/indexing.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/nest.c)

devd_vector_sources(indexing plane.c)
