# The ops that work along rows: the norms, softmax and rope.
target_sources(kernels_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/layers.c)

devd_vector_sources(layers norm.c rope.c softmax.c)
