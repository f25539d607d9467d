set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

add_executable(example_matmul matmul.c)
target_link_libraries(example_matmul PRIVATE devclient::devclient)

add_executable(example_expert_layer expert_layer.c)
target_link_libraries(example_expert_layer PRIVATE devclient::devclient m)
