# The tuned CPU kernels.
include(isa.cmake)

add_library(kernels_cpu STATIC cpu.c cpuid.c isa.c list.c pool.c)
target_compile_definitions(kernels_cpu PUBLIC DEV_ISA_HIGHEST=${DEVD_ISA_HIGHEST})
target_link_libraries(kernels_cpu PUBLIC kernels_limits kernels_reference Threads::Threads m)

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
