set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

add_executable(example_matmul matmul.c)
target_link_libraries(example_matmul PRIVATE devclient::devclient)
