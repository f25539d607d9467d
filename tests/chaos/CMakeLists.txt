# The chaos benchmark, and one of its clients that does as it is told. tests/e2e runs both.
add_library(chaos_tasks STATIC chaos.c tasks.c)
target_link_libraries(chaos_tasks PUBLIC devclient_static)

add_executable(bench_chaos main.c census.c client.c node.c proxy.c)
target_link_libraries(bench_chaos PRIVATE chaos_tasks)
target_compile_definitions(bench_chaos PRIVATE DEVD_PROGRAM="$<TARGET_FILE:devd>")
add_dependencies(bench_chaos devd)

add_executable(puppet puppet.c)
target_link_libraries(puppet PRIVATE chaos_tasks)
