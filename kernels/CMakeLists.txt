# The references, their examples and the verifier.
file(GLOB_RECURSE reference CONFIGURE_DEPENDS reference/*.c)
add_library(kernels_reference STATIC ${reference})
# The plain loops must vectorise, and must round alike with and without fused multiply-add.
target_compile_options(kernels_reference PRIVATE -O3 -fno-trapping-math -ffp-contract=off)
target_link_libraries(kernels_reference PUBLIC proto_types m)

add_library(kernels_limits STATIC cpu/limits.c) # apart, since devctl needs it too
target_link_libraries(kernels_limits PUBLIC proto_types)

if(DEVD_DAEMON)
  add_subdirectory(cpu)
  add_subdirectory(gpu)
endif()
