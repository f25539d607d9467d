add_library(standin_core SHARED blas.c device.c memory.c modules.c streams.c)
target_link_libraries(standin_core PRIVATE gpu_emulator kernels_reference)

# The faces are laid out as toolkits are, under tests/standin, so that devd's own search finds them.
add_custom_target(gpu_standins DEPENDS gpu_emulated_bundles)
function(standin_face folder file source)
  string(MAKE_C_IDENTIFIER standin_${folder}_${source} target)
  add_library(${target} MODULE ${source})
  target_compile_definitions(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PRIVATE standin_core)
  set_target_properties(${target} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/standin/${folder})
  add_dependencies(gpu_standins ${target})
endfunction()

standin_face(dtk/lib libgalaxyhip.so.5 hip.c NEW_PROPERTIES=hipGetDeviceProperties_v2)
standin_face(rocm5/hip/lib libamdhip64.so.5 hip.c)
standin_face(rocm7/lib libamdhip64.so.7 hip.c NEW_PROPERTIES=hipGetDevicePropertiesR0600)
standin_face(rocm7/lib librocblas.so.5 rocblas.c)
standin_face(cuda/lib64 libcuda.so.1 cuda.c)
standin_face(cuda/lib64 libcublas.so.12 cublas.c)
