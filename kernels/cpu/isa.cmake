# The kernel sets of isa.h, and the flags that each is compiled with.
include(CheckCCompilerFlag)

set(DEVD_ISAS portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND DEVD_ISAS avx2 avx512 avx512_vnni)
  check_c_compiler_flag(-mavx512bf16 DEVD_COMPILER_HAS_BF16)
  if(DEVD_COMPILER_HAS_BF16)
    list(APPEND DEVD_ISAS avx512_bf16)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND DEVD_ISAS neon neon_dot)
endif()
set(DEVD_ISA_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(DEVD_ISA_FLAGS_avx512 ${DEVD_ISA_FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(DEVD_ISA_FLAGS_avx512_vnni ${DEVD_ISA_FLAGS_avx512} -mavx512vnni)
set(DEVD_ISA_FLAGS_avx512_bf16 ${DEVD_ISA_FLAGS_avx512_vnni} -mavx512bf16)
# gcc's first scheduling pass would hoist loads until the microkernel's sums spill.
set(DEVD_ISA_FLAGS_neon $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
set(DEVD_ISA_FLAGS_neon_dot ${DEVD_ISA_FLAGS_neon} -march=armv8.2-a+dotprod)

list(LENGTH DEVD_ISAS DEVD_ISA_HIGHEST)
math(EXPR DEVD_ISA_HIGHEST "${DEVD_ISA_HIGHEST} - 1")

# devd_isa_sources(NAME ISAS set... SOURCES file...) compiles the files into kernels_cpu once for
# each of those sets that this build has. The tests compile them again, with emulated intrinsics.
function(devd_isa_sources name)
  cmake_parse_arguments(ARG "" "" "ISAS;SOURCES" ${ARGN})
  list(TRANSFORM ARG_SOURCES PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  foreach(isa IN LISTS ARG_ISAS)
    list(FIND DEVD_ISAS ${isa} level)
    if(level LESS 0)
      continue()
    endif()
    add_library(${name}_${isa} OBJECT ${ARG_SOURCES})
    target_compile_definitions(${name}_${isa} PRIVATE
      DEV_ISA_LEVEL=${level} DEV_ISA_SUFFIX=${isa} DEV_ISA_HIGHEST=${DEVD_ISA_HIGHEST})
    target_compile_options(${name}_${isa} PRIVATE ${DEVD_ISA_FLAGS_${isa}})
    target_sources(kernels_cpu PRIVATE $<TARGET_OBJECTS:${name}_${isa}>)
    set_property(GLOBAL APPEND PROPERTY DEVD_ISA_TARGETS ${name}_${isa})
  endforeach()
endfunction()

# devd_vector_sources(NAME file...) compiles them for each width of vector, and has plain loops
# vectorised. Every Arm CPU has NEON, so there the portable set uses it.
function(devd_vector_sources name)
  set(isas portable avx2 avx512)
  devd_isa_sources(${name} ISAS ${isas} SOURCES ${ARGN})
  foreach(isa IN LISTS isas)
    if(TARGET ${name}_${isa})
      target_compile_options(${name}_${isa} PRIVATE
        -O3 -fno-trapping-math -fno-math-errno -ffp-contract=fast)
    endif()
  endforeach()
endfunction()
