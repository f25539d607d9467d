# The op model, with two more ops than the product has. Their lists come first in a link, so the
# linker leaves the libraries' own unused. None of this is installed.
add_library(more_ops OBJECT more_ops.c)
target_link_libraries(more_ops PUBLIC kernels_cpu)

add_executable(devd_more_ops backends.c ${PROJECT_SOURCE_DIR}/server/main.c)
target_link_libraries(devd_more_ops PRIVATE more_ops server)

devd_test(test_ops_model SOURCES test_model.c LIBRARIES more_ops)
devd_test(test_ops_calls SOURCES test_calls.c ../api/fixture.c LIBRARIES more_ops devclient_static)
target_compile_definitions(test_ops_calls PRIVATE DEVD_PROGRAM="$<TARGET_FILE:devd_more_ops>")
add_dependencies(test_ops_calls devd_more_ops)
