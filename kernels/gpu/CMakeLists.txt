# The host's side of the GPU kernels.
file(GLOB host CONFIGURE_DEPENDS host/*.c)
add_library(kernels_gpu STATIC ${host})
target_link_libraries(kernels_gpu PUBLIC proto_types dep::jansson)

# ---- The bundles ---------------------------------------------------------------------------------

set(AMDGPU_TARGETS "gfx906;gfx908;gfx90a;gfx942;gfx950" CACHE STRING
    "The HIP architectures whose kernels are embedded; may be empty")
set(DEVD_CUDA_TARGETS "" CACHE STRING "The same for CUDA, such as sm_80;sm_90")
find_program(DEVD_HIP_COMPILER clang-22 DOC "Compiles AMDGPU_TARGETS: clang-22 or a hipcc")
find_program(DEVD_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin DOC "Compiles DEVD_CUDA_TARGETS")

set(DEVD_BUILD_KERNELS ${CMAKE_CURRENT_SOURCE_DIR}/devd-build-kernels CACHE INTERNAL "")
set(DEVD_GPU_DEVICE ${CMAKE_CURRENT_SOURCE_DIR}/device CACHE INTERNAL "")
set(shared_headers activations.h formats.h scale_search.h scales.h)
list(TRANSFORM shared_headers PREPEND ${PROJECT_SOURCE_DIR}/kernels/)
file(GLOB device_files CONFIGURE_DEPENDS ${DEVD_GPU_DEVICE}/*)

# Adds a bundle for each architecture to `bundles`, `blobs` and `entries`, or says why there is none.
function(embed_bundles backend setting compiler remedy)
  string(REGEX REPLACE ":[^;, ]*" "" archs "${${setting}}")
  string(REGEX MATCHALL "[^;, ]+" archs "${archs}")
  list(REMOVE_DUPLICATES archs)
  list(JOIN archs " " names)
  if(NOT archs)
    message(STATUS "Embedding no ${backend} kernels: ${setting} names no architecture")
    return()
  elseif(NOT compiler)
    message(STATUS "Leaving out the ${backend} kernels for ${names}: ${remedy}. "
                   "devd-build-kernels can also make them later, on the node")
    return()
  endif()
  message(STATUS "Embedding ${backend} kernels for ${names}")
  # A vendor's compiler may lack an instruction, but the tested ones must build every kernel.
  if(DEVD_WERROR)
    set(options --strict)
  endif()
  if(CMAKE_C_COMPILER_LAUNCHER MATCHES "ccache$")
    list(APPEND options --launcher ${CMAKE_C_COMPILER_LAUNCHER})
  endif()
  foreach(arch ${archs})
    set(bundle ${PROJECT_BINARY_DIR}/bundles/${arch}.kernels)
    add_custom_command(OUTPUT ${bundle}
      COMMAND ${DEVD_BUILD_KERNELS} ${options} --compiler ${compiler} --arch ${arch}
              --out ${PROJECT_BINARY_DIR}/bundles
      DEPENDS ${DEVD_BUILD_KERNELS} ${device_files} ${shared_headers}
      COMMENT "Compiling the GPU kernels for ${arch}" VERBATIM)
    list(APPEND bundles ${bundle})
    string(APPEND blobs "EMBED(${arch}, \"${bundle}\");\n")
    string(APPEND entries "    {\"${backend}\", \"${arch}\", ${arch}_start, ${arch}_end},\n")
  endforeach()
  foreach(result bundles blobs entries)
    set(${result} "${${result}}" PARENT_SCOPE)
  endforeach()
endfunction()

# clang links each code object with the lld that lies beside it.
set(hip_compiler ${DEVD_HIP_COMPILER})
if(hip_compiler MATCHES "clang[^/]*$")
  execute_process(COMMAND ${hip_compiler} -print-prog-name=lld OUTPUT_VARIABLE lld
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT IS_ABSOLUTE "${lld}")
    set(hip_compiler "")
  endif()
endif()
embed_bundles(hip AMDGPU_TARGETS "${hip_compiler}"
              "install clang-22 and lld-22, or set DEVD_HIP_COMPILER")
embed_bundles(cuda DEVD_CUDA_TARGETS "${DEVD_CUDA_COMPILER}"
              "install nvcc, or set DEVD_CUDA_COMPILER")

configure_file(host/embedded.c.in embedded.c @ONLY)
add_library(kernels_gpu_embedded STATIC ${CMAKE_CURRENT_BINARY_DIR}/embedded.c ${bundles})
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/embedded.c PROPERTIES OBJECT_DEPENDS "${bundles}")

# The command finds its sources from its own place, so these paths are fixed.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${DEVD_BUILD_KERNELS} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/devd-build-kernels SYMBOLIC)
if(DEVD_INSTALL)
  install(PROGRAMS ${DEVD_BUILD_KERNELS} DESTINATION bin COMPONENT daemon)
  install(FILES ${device_files} DESTINATION share/devd/src/kernels/gpu/device COMPONENT daemon)
  install(FILES ${shared_headers} DESTINATION share/devd/src/kernels COMPONENT daemon)
  install(FILES ${PROJECT_SOURCE_DIR}/proto/devclient_types.h
          DESTINATION share/devd/src/proto COMPONENT daemon)
endif()
