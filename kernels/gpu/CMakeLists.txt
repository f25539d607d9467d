# The host's side of the GPU kernels. An executable that links this also links proto_types.
add_library(kernels_gpu STATIC bundle.c catalog.c fields.c filter.c image.c manifest.c plan.c tuning.c)
target_link_libraries(kernels_gpu PUBLIC dep::jansson)
