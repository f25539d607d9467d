# bench_peers: devd against other libraries and the machine's own limits. Only it links the peers.
find_path(OPENBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas openblas-pthread)
find_library(OPENBLAS_LIBRARY NAMES openblasp openblas)
if(NOT OPENBLAS_INCLUDE_DIR OR NOT OPENBLAS_LIBRARY)
  message(FATAL_ERROR "OpenBLAS is missing: name its prefix in CMAKE_PREFIX_PATH, or use ./run bench")
endif()
devd_find_library(dnnl dnnl.h libdnnl-dev onednn-devel dnnl)
devd_require_libraries()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(bench_peers ${sources})
target_include_directories(bench_peers SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIR})
target_link_libraries(bench_peers PRIVATE kernels_cpu devclient_static dep::dnnl ${OPENBLAS_LIBRARY}
                      ${CMAKE_DL_LIBS})
set_target_properties(bench_peers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
set_source_files_properties(floors.c PROPERTIES COMPILE_OPTIONS "-O3;-march=native")
add_dependencies(bench_peers devd)

# What the comparison with llama.cpp needs.
add_executable(delayed model/delayed.c bench.c delay.c)
add_executable(read_bandwidth model/read_bandwidth.c bench.c floors.c)
foreach(tool delayed read_bandwidth)
  target_link_libraries(${tool} PRIVATE kernels_cpu devclient_static)
  set_target_properties(${tool} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
