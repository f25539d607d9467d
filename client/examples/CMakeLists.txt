set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

file(GLOB examples CONFIGURE_DEPENDS *.c)
foreach(source ${examples})
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE devclient::devclient Threads::Threads m)
endforeach()

# devctl bench model runs this same decoder.
file(GLOB sources CONFIGURE_DEPENDS decoder/*.c)
list(FILTER sources EXCLUDE REGEX "/generate[.]c$")
add_library(decoder OBJECT ${sources})
target_include_directories(decoder PRIVATE ../include)
target_link_libraries(decoder PRIVATE dep::jansson m)
add_executable(example_generate decoder/generate.c)
target_link_libraries(example_generate PRIVATE decoder devclient::devclient)
