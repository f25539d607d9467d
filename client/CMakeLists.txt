add_library(client_objects OBJECT lib/call.c lib/dial.c lib/handles.c lib/kernels.c lib/link.c lib/node.c
            lib/ops.c lib/outbox.c lib/queue.c lib/replies.c lib/session.c lib/tensor.c lib/timer.c
            lib/transfer.c lib/diagnosis.c)
target_link_libraries(client_objects PRIVATE dep::msgpack dep::zmq)

add_library(devclient SHARED)
add_library(devclient_static STATIC)
foreach(library devclient devclient_static)
  target_link_libraries(${library} PRIVATE client_objects proto_wire proto_types Threads::Threads)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME devclient)
endforeach()
set_target_properties(devclient PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
add_library(devclient::devclient ALIAS devclient)

add_subdirectory(devctl)
add_subdirectory(examples)
