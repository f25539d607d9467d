# Tests of kernels/gpu/.
add_subdirectory(emulator)
add_subdirectory(standin)

add_library(gpu_rig OBJECT rig.c)
target_compile_definitions(gpu_rig PRIVATE EMULATED_BUNDLES="${DEVD_EMULATED_BUNDLES}")
target_link_libraries(gpu_rig PUBLIC kernels_gpu kernels_reference dep::cmocka)
add_dependencies(gpu_rig gpu_emulated_bundles)

foreach(name test_gpu_matmul test_gpu_rows)
  devd_test(${name} SOURCES ${name}.c LIBRARIES gpu_rig gpu_emulator proto_types)
endforeach()
