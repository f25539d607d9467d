# Each library is found by its header and its file, which every packaging of it has. Their CMake
# packages and pkg-config files change name between versions, and some are broken.
function(devd_find_library name header packages)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY NAMES ${ARGN})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    message(FATAL_ERROR "${name} is missing: install ${packages}, or use ./run, which does")
  endif()
  add_library(dep::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(dep::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

find_package(Threads REQUIRED)
devd_find_library(zmq zmq.h "libzmq3-dev or zeromq-devel" zmq)
devd_find_library(msgpack msgpack.h "libmsgpack-dev or msgpack-devel" msgpack-c msgpackc)
devd_find_library(jansson jansson.h "libjansson-dev or jansson-devel" jansson)
devd_find_library(crypto openssl/evp.h "libssl-dev or openssl-devel" crypto)
if(DEVD_DAEMON)
  devd_find_library(inih ini.h "libinih-dev or inih-devel" inih)
  devd_find_library(microhttpd microhttpd.h "libmicrohttpd-dev or libmicrohttpd-devel" microhttpd)
endif()
if(DEVD_TESTS)
  devd_find_library(cmocka cmocka.h "libcmocka-dev or libcmocka-devel" cmocka)
endif()
