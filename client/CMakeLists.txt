file(GLOB_RECURSE sources CONFIGURE_DEPENDS lib/*.c)
add_library(client_objects OBJECT ${sources})
target_link_libraries(client_objects PRIVATE dep::crypto dep::jansson dep::msgpack dep::zmq)

add_library(devclient SHARED)
add_library(devclient_static STATIC)
foreach(library devclient devclient_static)
  target_link_libraries(${library} PRIVATE client_objects proto_wire proto_type_objects
                        dep::crypto dep::jansson Threads::Threads)
  target_include_directories(${library} INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME devclient)
endforeach()
set_target_properties(devclient PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0) # the ABI only grows, whatever the version
# A look-up of a name that timed out runs on in the library's code, so dlclose() must leave that.
target_link_options(devclient PRIVATE LINKER:-z,nodelete)
add_library(devclient::devclient ALIAS devclient)
add_library(devclient::static ALIAS devclient_static)

if(DEVD_DEVCTL)
  add_subdirectory(devctl)
  add_subdirectory(examples)
endif()
