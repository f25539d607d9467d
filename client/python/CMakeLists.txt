# The extension. Outside a wheel's build, BUILD/python is a folder that PYTHONPATH can name.
if(CMAKE_VERSION VERSION_LESS 3.18)
  find_package(Python 3.10 COMPONENTS Interpreter Development)
else()
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
endif()
if(Python_EXECUTABLE)
  execute_process(OUTPUT_VARIABLE free_threaded OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND
    ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_config_var('Py_GIL_DISABLED') or 0)")
endif()
if(free_threaded OR NOT Python_FOUND)
  set(advice "Python's headers, 3.10 or later, are missing: install python3-dev or python3-devel")
  if(free_threaded)
    string(CONCAT advice "${Python_EXECUTABLE} is a free-threaded Python, and devclient needs the GIL: "
                         "use a standard build of Python")
  endif()
  if(SKBUILD)
    message(FATAL_ERROR ${advice})
  endif()
  message(STATUS "${advice}. Going on without the Python package")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/devclient)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(devclient_python MODULE ${sources})
target_include_directories(devclient_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_link_libraries(devclient_python PRIVATE devclient_static)
# A process may load another version of libdevclient too, so this copy stays private.
target_link_options(devclient_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(devclient_python PROPERTIES
  OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS devclient_python LIBRARY DESTINATION devclient COMPONENT python)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/devclient
       devclient/*.py devclient/torch)
  foreach(entry ${entries})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/devclient/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()
