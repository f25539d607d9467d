# The op model, with two more ops than the product has. Their lists come first in a link, so the
# linker leaves the libraries' own unused. None of this is installed.
add_library(more_ops OBJECT more_ops.c)
target_link_libraries(more_ops PUBLIC kernels_cpu)

add_executable(devd_more_ops backends.c ${PROJECT_SOURCE_DIR}/server/main.c)
target_link_libraries(devd_more_ops PRIVATE more_ops server)

add_executable(devd_reference reference_rows.c backends.c ${PROJECT_SOURCE_DIR}/server/main.c)
target_link_libraries(devd_reference PRIVATE server)

devd_test(test_ops_model SOURCES test_model.c LIBRARIES more_ops proto_wire)
devd_test(test_ops_calls SOURCES test_calls.c ../api/fixture.c LIBRARIES more_ops devclient_static)
target_compile_definitions(test_ops_calls PRIVATE DEVD_PROGRAM="$<TARGET_FILE:devd_more_ops>")
add_dependencies(test_ops_calls devd_more_ops)

# devctl and the Python extension, from the product's own objects, for tests/e2e/test_new_ops.py.
get_target_property(devctl_libraries devctl LINK_LIBRARIES)
add_executable(devctl_more_ops $<TARGET_OBJECTS:devctl>)
target_link_libraries(devctl_more_ops PRIVATE more_ops ${devctl_libraries})
if(TARGET devclient_python)
  # The linker drops the references and the CPU's rows, which a client does not use.
  add_library(python_more_ops MODULE more_ops.c $<TARGET_OBJECTS:devclient_python>)
  target_compile_options(python_more_ops PRIVATE -ffunction-sections -fdata-sections)
  target_link_options(python_more_ops PRIVATE LINKER:--gc-sections)
  target_link_libraries(python_more_ops PRIVATE devclient_static)
  set_target_properties(python_more_ops PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()
