# The C API, through the shared library and a real daemon.
add_library(api_fixture STATIC fixture.c)
target_link_libraries(api_fixture PUBLIC devclient::devclient dep::cmocka Threads::Threads)
target_compile_definitions(api_fixture PRIVATE DEVD_PROGRAM="$<TARGET_FILE:devd>")
add_dependencies(api_fixture devd)

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  string(REGEX REPLACE ".*/test_(.*)[.]c" "test_api_\\1" name ${source})
  devd_test(${name} SOURCES ${source} LIBRARIES api_fixture)
endforeach()

target_link_libraries(test_api_decoder PRIVATE decoder)
target_link_libraries(test_api_typed_ops PRIVATE m)

foreach(topic between errors faults graphs modules reads sessions tensors)
  add_test(NAME test_api_${topic}_shared COMMAND test_api_${topic})
  set_tests_properties(test_api_${topic}_shared PROPERTIES
    ENVIRONMENT DEVD_TEST_SHARED_MEMORY=1 TIMEOUT 600)
endforeach()
