# Attention, and the write to its cache.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/attention.c
                                   ${CMAKE_CURRENT_SOURCE_DIR}/cache_write.c)

add_compile_options(-O3 -ffp-contract=fast)
devd_isa_sources(attention ISAS portable avx2 avx512 avx512_bf16 neon
                 SOURCES decode.c prompt.c rows.c)
