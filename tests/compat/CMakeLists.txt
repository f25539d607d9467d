add_executable(list_codes list_codes.c)
target_link_libraries(list_codes PRIVATE proto_wire proto_types)

# The tests build each release's copy. This keeps the next release's compiling.
add_library(compat_program OBJECT program.c)
