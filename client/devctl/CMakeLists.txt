# The command-line client. A command is a file here and a row of COMMANDS in main.c.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(devctl ${sources})
target_link_libraries(devctl PRIVATE kernels_limits kernels_reference decoder devclient_static
                      dep::jansson Threads::Threads m)
