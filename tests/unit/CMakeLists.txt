# Tests of proto/ and of the daemon's parts.
devd_test(test_memory_pool LIBRARIES proto_types
          SOURCES test_memory_pool.c ${PROJECT_SOURCE_DIR}/server/backends/memory_pool.c)
