add_library(server_ascend STATIC
  acl.c ascend_backend.c dispatch.c elementwise.c matmul.c memory.c operators.c quantize.c tables.c)
target_link_libraries(server_ascend PRIVATE server kernels_reference ${CMAKE_DL_LIBS})
target_link_libraries(devd PRIVATE server_ascend)
