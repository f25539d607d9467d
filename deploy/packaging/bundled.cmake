# What a build with toolchain.cmake installs besides: the notices of the libraries in $DEVD_BUNDLED,
# and a libdevclient.a that holds them.
set(notices jansson libsodium libstdc++ libzmq msgpack-c openssl)
list(TRANSFORM notices REPLACE ".+" "${DEVD_BUNDLED}/notices/\\0.txt")
install(FILES ${notices} DESTINATION share/doc/devclient/notices COMPONENT client)
if(DEVD_DAEMON)
  install(DIRECTORY ${DEVD_BUNDLED}/notices DESTINATION share/doc/devd COMPONENT daemon)
endif()

set(fold ${CMAKE_CURRENT_LIST_DIR}/fold-archive.sh)
set(folded ${PROJECT_BINARY_DIR}/folded/libdevclient.a)
add_custom_command(OUTPUT ${folded}
  COMMAND ${fold} ${CMAKE_C_COMPILER} ${folded} ${static_archive} ${zmq_LIBRARY} ${msgpack_LIBRARY}
          ${jansson_LIBRARY} ${crypto_LIBRARY} ${DEVD_BUNDLED}/lib/libsodium.a
  DEPENDS ${fold} devclient_static VERBATIM)
add_custom_target(devclient_folded ALL DEPENDS ${folded})
set(static_archive ${folded})
set(static_needs dl rt)
