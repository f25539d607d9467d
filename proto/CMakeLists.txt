# Object libraries, so that libdevclient.a holds all that it needs.

# What the kernels may use too: types, shapes and the op table.
add_library(proto_types OBJECT error.c layout.c op.c op_checks.c op_checks_matmul.c units.c)
target_compile_definitions(proto_types PRIVATE DEV_VERSION="${PROJECT_VERSION}")

add_library(proto_wire OBJECT bulk.c caps.c channel.c codec.c command.c endpoint.c info.c message.c
            socket.c stream.c view.c)
target_link_libraries(proto_wire PUBLIC dep::msgpack dep::zmq)
