# devd with one more back end, which goes wrong on request. It is never installed.
add_executable(devd_faulty faulty_backend.c ${PROJECT_SOURCE_DIR}/server/main.c)
target_link_libraries(devd_faulty PRIVATE server)
