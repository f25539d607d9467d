# Two components, client and daemon. No installed file names the prefix, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# What libdevclient.a asks of an application's link, by the names that the linker looks for.
set(static_archive $<TARGET_FILE:devclient_static>)
set(static_needs)
foreach(library zmq msgpack jansson crypto)
  string(REGEX REPLACE "^.*/lib([^/.]+)[.][^/]*$" "\\1" name ${${library}_LIBRARY})
  list(APPEND static_needs ${name})
endforeach()
if(DEVD_BUNDLED)
  include(deploy/packaging/bundled.cmake)
endif()
list(APPEND static_needs m pthread)

# ---- The client ----------------------------------------------------------------------------------

install(TARGETS devclient LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT client)
install(FILES ${static_archive} TYPE LIB COMPONENT client)
install(FILES client/include/devclient.h proto/devclient_types.h TYPE INCLUDE COMPONENT client)
file(GLOB examples CONFIGURE_DEPENDS client/examples/*.c)
install(FILES ${examples} DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/devclient/examples COMPONENT client)
install(DIRECTORY client/examples/decoder DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/devclient/examples
        COMPONENT client)
if(DEVD_DEVCTL)
  install(TARGETS devctl DESTINATION bin COMPONENT client)
endif()

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN static_needs " -l" static_flags)
configure_file(cmake/devclient.pc.in devclient.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/devclient.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT client)

set(package ${PROJECT_BINARY_DIR}/package/devclient-config)
configure_package_config_file(cmake/devclient-config.cmake.in ${package}.cmake
  INSTALL_DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/devclient
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(${package}-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${package}.cmake ${package}-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/devclient COMPONENT client)

# ---- The daemon ----------------------------------------------------------------------------------

if(DEVD_DAEMON)
  install(TARGETS devd DESTINATION bin COMPONENT daemon)
  install(PROGRAMS deploy/devd-start DESTINATION bin COMPONENT daemon)
  install(FILES deploy/systemd/devd.service DESTINATION lib/systemd/system COMPONENT daemon)
  install(DIRECTORY deploy/ DESTINATION share/devd/deploy USE_SOURCE_PERMISSIONS COMPONENT daemon
          REGEX "/deploy/(packaging|devd-start|systemd/devd.service)$" EXCLUDE)
endif()

add_subdirectory(docs/man)
if(top_level)
  include(deploy/packaging/cpack.cmake)
endif()
