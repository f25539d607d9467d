# The C API, through the shared library and a real daemon.
add_library(api_fixture STATIC fixture.c)
target_link_libraries(api_fixture PUBLIC devclient::devclient dep::cmocka Threads::Threads)
target_compile_definitions(api_fixture PRIVATE DEVD_PROGRAM="$<TARGET_FILE:devd>")
add_dependencies(api_fixture devd)

foreach(name tensors errors sessions)
  devd_test(test_api_${name} SOURCES test_${name}.c LIBRARIES api_fixture)
endforeach()
