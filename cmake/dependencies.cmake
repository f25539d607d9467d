# Each library is found by its header and its file, which every packaging of it has. Their CMake
# packages and pkg-config files change name between versions, and some are broken.
function(devd_find_library name header apt dnf)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY NAMES ${ARGN})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    set(missing_apt "${missing_apt} ${apt}" PARENT_SCOPE)
    set(missing_dnf "${missing_dnf} ${dnf}" PARENT_SCOPE)
  endif()
  add_library(dep::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(dep::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

# Names all that devd_find_library() has missed, so that one command installs them.
function(devd_require_libraries)
  if(missing_apt)
    message(FATAL_ERROR "Some libraries are missing. ./run installs them, as does one of\n"
                        "  apt install${missing_apt}\n  dnf install${missing_dnf}\n")
  endif()
endfunction()

set(missing_apt "")
set(missing_dnf "")
find_package(Threads REQUIRED)
devd_find_library(zmq zmq.h libzmq3-dev zeromq-devel zmq)
devd_find_library(msgpack msgpack.h libmsgpack-dev msgpack-devel msgpack-c msgpackc)
devd_find_library(jansson jansson.h libjansson-dev jansson-devel jansson)
devd_find_library(crypto openssl/evp.h libssl-dev openssl-devel crypto)
if(DEVD_DAEMON)
  devd_find_library(inih ini.h libinih-dev inih-devel inih)
  devd_find_library(microhttpd microhttpd.h libmicrohttpd-dev libmicrohttpd-devel microhttpd)
endif()
if(DEVD_TESTS)
  devd_find_library(cmocka cmocka.h libcmocka-dev libcmocka-devel cmocka)
endif()
devd_require_libraries()
