# kernels_cpu_emulated: every kernel set, with its intrinsics in plain C, so that any x86-64 CPU can
# test them all. Its objects come first in a link, so the linker leaves kernels_cpu's own unused.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512.h)
if(NOT SIMDE_INCLUDE_DIR)
  message(FATAL_ERROR "SIMDe is missing: install libsimde-dev or simde-devel, or use ./run test")
endif()

add_library(kernels_cpu_emulated INTERFACE)
add_library(emulated_cpuid OBJECT cpuid.c)
target_sources(kernels_cpu_emulated INTERFACE $<TARGET_OBJECTS:emulated_cpuid>)
target_link_libraries(kernels_cpu_emulated INTERFACE kernels_cpu)
target_compile_definitions(kernels_cpu_emulated INTERFACE DEV_EMULATED)

get_property(native_targets GLOBAL PROPERTY DEVD_ISA_TARGETS)
list(FILTER native_targets EXCLUDE REGEX "_portable$")
foreach(native IN LISTS native_targets)
  set(emulated ${native}_emulated)
  get_target_property(sources ${native} SOURCES)
  get_target_property(definitions ${native} COMPILE_DEFINITIONS)
  add_library(${emulated} OBJECT ${sources})
  target_compile_definitions(${emulated} PRIVATE ${definitions} DEV_EMULATED)
  target_include_directories(${emulated} SYSTEM PRIVATE . ${SIMDE_INCLUDE_DIR})
  # The instructions wrap around, and SIMDe computes them in signed integers.
  target_compile_options(${emulated} PRIVATE -O1 -g1 -Wno-psabi -fwrapv)
  set_target_properties(${emulated} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_sources(kernels_cpu_emulated INTERFACE $<TARGET_OBJECTS:${emulated}>)
endforeach()
