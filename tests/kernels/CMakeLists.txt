# Tests of kernels/.
add_subdirectory(emulation)

devd_test(test_pool SOURCES test_pool.c LIBRARIES kernels_cpu)
devd_test(test_limits SOURCES test_limits.c LIBRARIES kernels_cpu)

foreach(name test_reference test_sampling test_verify test_verify_quickly)
  devd_test(${name} SOURCES ${name}.c LIBRARIES kernels_reference)
endforeach()

# Through these, tests/e2e/test_formats.py reaches each kernel set.
add_executable(apply_op apply_op.c)
target_link_libraries(apply_op PRIVATE kernels_cpu)
add_executable(apply_op_emulated apply_op.c)
target_link_libraries(apply_op_emulated PRIVATE kernels_cpu_emulated)

devd_test(test_elementwise SOURCES test_elementwise.c LIBRARIES kernels_cpu)
devd_test(test_elementwise_emulated SOURCES test_elementwise.c
          LIBRARIES kernels_cpu_emulated)

devd_test(test_ops SOURCES test_ops.c LIBRARIES kernels_cpu)
devd_test(test_ops_emulated SOURCES test_ops.c LIBRARIES kernels_cpu_emulated)

devd_test(test_pointwise SOURCES test_pointwise.c LIBRARIES kernels_cpu)

set(matmul cases.c check.c extremes.c interface.c quantized.c shapes.c sizes.c)
list(TRANSFORM matmul PREPEND matmul/)
devd_test(test_matmul SOURCES ${matmul} LIBRARIES kernels_cpu)
devd_test(test_matmul_emulated SOURCES ${matmul} LIBRARIES kernels_cpu_emulated)
