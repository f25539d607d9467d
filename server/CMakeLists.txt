# All of the daemon but its list of back ends, so that the tests can link it with a longer one.
file(GLOB sources CONFIGURE_DEPENDS *.c backends/*.c backends/common/*.c backends/cpu/*.c)
file(GLOB_RECURSE parts CONFIGURE_DEPENDS front/*.c store/*.c worker/*.c)
list(FILTER sources EXCLUDE REGEX "/(main|list)[.]c$")
add_library(server STATIC ${sources} ${parts})
target_link_libraries(server
  PUBLIC kernels_cpu dep::crypto dep::inih dep::jansson dep::microhttpd dep::msgpack dep::zmq
         Threads::Threads
  PRIVATE proto_wire proto_types ${CMAKE_DL_LIBS})

add_executable(devd main.c backends/list.c)
target_link_libraries(devd PRIVATE server)

add_library(server_gpu STATIC
  backends/gpu/bundles.c backends/gpu/dispatch.c backends/gpu/gpu_backend.c
  backends/gpu/loader.c
  backends/cuda/cuda_backend.c backends/hip/hip_backend.c)
target_link_libraries(server_gpu PRIVATE server kernels_gpu kernels_gpu_embedded kernels_reference)
target_link_libraries(devd PRIVATE server_gpu)

# Any other back end is a folder with a CMakeLists.txt that links it into devd.
file(GLOB lists CONFIGURE_DEPENDS backends/*/CMakeLists.txt)
foreach(list IN LISTS lists)
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
