# The man pages are made from each program's --help and from the header, so they cannot drift.
set(write_page ${CMAKE_CURRENT_SOURCE_DIR}/write-page.sh)
file(GLOB scripts CONFIGURE_DEPENDS *.awk *.sh)
set(pages)

# man_page(NAME SECTION COMPONENT SUMMARY SOURCE...); a source is a header, or a command to run.
function(man_page name section component summary)
  set(page ${PROJECT_BINARY_DIR}/man/${name}.${section})
  list(GET ARGN -1 source)
  if(section EQUAL 3)
    set(source ${ARGN})
  endif()
  add_custom_command(OUTPUT ${page}
    COMMAND ${write_page} ${page} ${PROJECT_VERSION} ${summary} ${ARGN}
    DEPENDS ${scripts} ${source} VERBATIM)
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT ${component})
  set(pages ${pages} ${page} PARENT_SCOPE)
endfunction()

man_page(libdevclient 3 client "use a node's accelerators from C"
         ${PROJECT_SOURCE_DIR}/client/include/devclient.h ${PROJECT_SOURCE_DIR}/proto/devclient_types.h)
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "Leaving out the programs' man pages: set CMAKE_CROSSCOMPILING_EMULATOR")
else()
  if(DEVD_DEVCTL)
    man_page(devctl 1 client "inspect, measure and use a node's accelerators"
             ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:devctl>)
  endif()
  if(DEVD_DAEMON)
    man_page(devd 8 daemon "serve this node's accelerators"
             ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:devd>)
    man_page(devd-build-kernels 1 daemon "build GPU kernels for devd" ${DEVD_BUILD_KERNELS})
  endif()
endif()
add_custom_target(devd_man ALL DEPENDS ${pages})
