# Object libraries, so that libdevclient.a holds all that it needs.

# What the kernels may use too: types, shapes and the op table.
add_library(proto_types OBJECT error.c layout.c op.c op_checks.c op_checks_matmul.c units.c)
target_compile_definitions(proto_types PRIVATE DEV_VERSION="${PROJECT_VERSION}")
