# The ops that convert, move and activate. The kernels are plain loops, which the compiler vectorises for each set.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/elementwise.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/move.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/grid.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/strided.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/walk.c)
target_link_libraries(kernels_cpu PUBLIC kernels_reference)

devd_vector_sources(elementwise activate.c convert.c kernel_set.c)
