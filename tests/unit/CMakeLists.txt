# Tests of proto/ and of the daemon's parts.
devd_test(test_memory_pool LIBRARIES proto_types
          SOURCES test_memory_pool.c ${PROJECT_SOURCE_DIR}/server/backends/memory_pool.c)
foreach(name channel codec socket text)
  devd_test(test_${name} SOURCES test_${name}.c LIBRARIES kernels_reference proto_wire proto_types)
endforeach()
devd_test(test_marks SOURCES test_marks.c LIBRARIES server kernels_reference proto_types)
