# Tests of proto/, and of the parts of the daemon and the library. Each file is a program.
file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  devd_test(${name} SOURCES ${source} LIBRARIES server kernels_reference devclient_static)
endforeach()

set(cli ${PROJECT_SOURCE_DIR}/client/devctl/cli)
target_sources(test_devctl_child PRIVATE ${cli}/child.c ${cli}/signals.c ${cli}/output/progress.c)
