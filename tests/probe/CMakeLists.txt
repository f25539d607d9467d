# Stand-in vendor libraries that misbehave, and a daemon with two invented kinds of accelerator.
add_library(probe_dependency SHARED dependency.c)
set_target_properties(probe_dependency PROPERTIES OUTPUT_NAME hccl)
add_library(probe_runtime MODULE runtime.c)
add_library(probe_runtime_needing_hccl MODULE runtime.c)
target_link_libraries(probe_runtime_needing_hccl PRIVATE -Wl,--no-as-needed probe_dependency)
set_target_properties(probe_dependency probe_runtime probe_runtime_needing_hccl PROPERTIES
  C_VISIBILITY_PRESET default SKIP_BUILD_RPATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/probe)

add_executable(devd_invented ${PROJECT_SOURCE_DIR}/server/main.c invented_backends.c)
target_link_libraries(devd_invented PRIVATE server)
