add_executable(list_codes list_codes.c)
target_link_libraries(list_codes PRIVATE proto_wire proto_types)
