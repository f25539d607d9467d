# Attention, and the write to its cache.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/attention.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/cache_write.c)
