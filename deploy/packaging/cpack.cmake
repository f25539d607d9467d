# `cpack -G DEB` and `cpack -G RPM`: the client is the package devclient, and the daemon is devd.
set(here ${CMAKE_CURRENT_LIST_DIR})
set(CPACK_PACKAGE_VENDOR "The devd project")
set(CPACK_PACKAGE_CONTACT "The devd project" CACHE STRING "The packages' maintainer")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_COMPONENTS_ALL client)
if(DEVD_DAEMON)
  list(APPEND CPACK_COMPONENTS_ALL daemon)
endif()

set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Matmul and quantisation on a node's accelerators")
set(CPACK_COMPONENT_CLIENT_DESCRIPTION
    "The client: devctl, and libdevclient with its header. It loads no vendor code.")
set(CPACK_COMPONENT_DAEMON_DESCRIPTION
    "The daemon, which serves Hygon, Ascend, AMD and NVIDIA cards, or the CPU.")
foreach(format DEBIAN RPM)
  set(CPACK_${format}_CLIENT_PACKAGE_NAME devclient)
  set(CPACK_${format}_DAEMON_PACKAGE_NAME devd)
endforeach()

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_COMPRESSION_TYPE gzip)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_CLIENT_PACKAGE_CONTROL_EXTRA ${here}/debian/triggers)
set(CPACK_DEBIAN_DAEMON_PACKAGE_CONTROL_EXTRA
    ${here}/debian/postinst ${here}/debian/prerm ${here}/debian/postrm)
set(CPACK_DEBIAN_DAEMON_PACKAGE_RECOMMENDS devclient)
set(CPACK_DEBIAN_DAEMON_PACKAGE_DEPENDS passwd)
if(DEVD_BUNDLED)
  set(CPACK_DEBIAN_CLIENT_PACKAGE_DEPENDS "libc6 (>= 2.28)")
  string(APPEND CPACK_DEBIAN_DAEMON_PACKAGE_DEPENDS ", libc6 (>= 2.28)")
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE amd64)
endif()

set(CPACK_RPM_COMPONENT_INSTALL ON)
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_ARCHITECTURE ${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_RPM_COMPRESSION_TYPE gzip)
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
    /usr/lib/systemd /usr/lib/systemd/system /usr/${CMAKE_INSTALL_LIBDIR}/cmake
    /usr/${CMAKE_INSTALL_LIBDIR}/pkgconfig /usr/share/man /usr/share/man/man1 /usr/share/man/man3
    /usr/share/man/man8)
set(CPACK_RPM_CLIENT_POST_INSTALL_SCRIPT_FILE ${here}/rpm/ldconfig.sh)
set(CPACK_RPM_CLIENT_POST_UNINSTALL_SCRIPT_FILE ${here}/rpm/ldconfig.sh)
set(CPACK_RPM_DAEMON_PACKAGE_REQUIRES_POST /usr/sbin/useradd)
set(CPACK_RPM_DAEMON_POST_INSTALL_SCRIPT_FILE ${here}/rpm/post.sh)
set(CPACK_RPM_DAEMON_PRE_UNINSTALL_SCRIPT_FILE ${here}/rpm/preun.sh)

include(CPack)
