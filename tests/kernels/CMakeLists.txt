# Tests of kernels/.
add_subdirectory(emulation)

devd_test(test_pool SOURCES test_pool.c LIBRARIES kernels_cpu proto_types)
devd_test(test_limits SOURCES test_limits.c LIBRARIES kernels_cpu proto_types)

devd_test(test_elementwise SOURCES test_elementwise.c LIBRARIES kernels_cpu proto_types)
devd_test(test_elementwise_emulated SOURCES test_elementwise.c
          LIBRARIES kernels_cpu_emulated proto_types)
