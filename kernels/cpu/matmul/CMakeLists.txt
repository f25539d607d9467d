foreach(source batch.c matmul.c permute.c plan.c tables.c wave.c)
  target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/${source})
endforeach()

add_compile_options(-ffp-contract=fast) # so that the portable set fuses its multiply-adds
devd_isa_sources(matmul ISAS ${DEVD_ISAS} SOURCES axpy.c blocked.c direct.c dot.c exact.c finish.c
                 magnitude.c pack.c pack_transposed.c)
devd_isa_sources(integer_matmul ISAS ${DEVD_ISAS} SOURCES integer/blocked.c integer/blocks.c
                 integer/dot.c integer/panels.c)
set_source_files_properties(integer/blocks.c PROPERTIES COMPILE_OPTIONS -O3) # it has plain loops
