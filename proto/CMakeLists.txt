# Object libraries, so that libdevclient.a holds all that it needs.

# What the kernels may use too: types, shapes and the op table.
set(types error.c file_path.c layout.c op.c op_checks.c op_checks_matmul.c op_values.c text.c
          units.c)
add_library(proto_type_objects OBJECT ${types})
target_compile_definitions(proto_type_objects PRIVATE DEV_VERSION="${PROJECT_VERSION}")
# For everything else: unlike objects, an archive follows the libraries that need it into a link.
add_library(proto_types STATIC $<TARGET_OBJECTS:proto_type_objects>)

file(GLOB wire CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM wire ${types})
add_library(proto_wire OBJECT ${wire})
target_link_libraries(proto_wire PUBLIC dep::msgpack dep::zmq)
