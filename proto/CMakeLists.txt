# Object libraries, so that libdevclient.a holds all that it needs.

# What the kernels may use too: the base, and the ops.
file(GLOB_RECURSE types CONFIGURE_DEPENDS base/*.c ops/*.c)
list(FILTER types EXCLUDE REGEX "/crypto[.]c$")
add_library(proto_type_objects OBJECT ${types})
target_compile_definitions(proto_type_objects PRIVATE DEV_VERSION="${PROJECT_VERSION}")
# For everything else: unlike objects, an archive follows the libraries that need it into a link.
add_library(proto_types STATIC $<TARGET_OBJECTS:proto_type_objects>)
target_link_libraries(proto_types PUBLIC Threads::Threads)

file(GLOB wire CONFIGURE_DEPENDS base/crypto.c transport/*.c wire/*.c)
add_library(proto_wire OBJECT ${wire})
target_link_libraries(proto_wire PUBLIC dep::crypto dep::msgpack dep::zmq)
if(DEVD_BUNDLED)
  set_source_files_properties(base/crypto.c PROPERTIES COMPILE_DEFINITIONS DEV_BUNDLED_OPENSSL)
endif()
