set(emulator ${CMAKE_CURRENT_SOURCE_DIR})

# The machine alone. A program adds kernels to it, and their list, with the two functions below.
add_library(gpu_emulator_core OBJECT emulator.c fiber.c instructions.c)
target_compile_options(gpu_emulator_core PRIVATE -O3)

# devd_emulate(TARGET SOURCE [DEFINITION]...) compiles one kernel source as C, into an object library.
function(devd_emulate target source)
  add_library(${target} OBJECT ${source})
  set_source_files_properties(${source} PROPERTIES LANGUAGE C)
  target_compile_definitions(${target} PRIVATE ${ARGN})
  target_compile_options(${target} PRIVATE -xc -include ${DEVD_EMULATOR_PRELUDE} -g1
                         -fno-strict-aliasing -ffp-contract=off)
endfunction()
set(DEVD_EMULATOR_PRELUDE ${emulator}/prelude.h CACHE INTERNAL "")

# devd_list_kernels(FILE SYMBOL...) writes the source of emulator_kernels[].
function(devd_list_kernels file)
  list(JOIN ARGN ", " names)
  list(JOIN ARGN ", &" addresses)
  file(GENERATE OUTPUT ${file} CONTENT "#include \"tests/gpu/emulator/machine.h\"
extern const emulator_kernel_t ${names};
const emulator_kernel_t *const emulator_kernels[] = {&${addresses}, NULL};
")
endfunction()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             ${DEVD_GPU_DEVICE}/objects.txt ${DEVD_GPU_DEVICE}/variants.json)
file(STRINGS ${DEVD_GPU_DEVICE}/objects.txt rows REGEX "^[a-z]")
foreach(row ${rows})
  string(REGEX MATCHALL "[^ ]+" fields "${row}")
  list(POP_FRONT fields name source archs instruction tile_rows tile_columns)
  set(definitions)
  if(instruction)
    set(definitions SYMBOL=dev_${name} ${instruction} TILE_ROWS=${tile_rows}
                    TILE_COLUMNS=${tile_columns})
  endif()
  devd_emulate(emulated_${name} ${DEVD_GPU_DEVICE}/${source} ${definitions})
  list(APPEND objects $<TARGET_OBJECTS:emulated_${name}>)
endforeach()

file(READ ${DEVD_GPU_DEVICE}/variants.json variants)
string(REGEX MATCHALL "dev_[a-z0-9_]+" symbols "${variants}")
devd_list_kernels(${CMAKE_CURRENT_BINARY_DIR}/kernels.c ${symbols})

add_library(gpu_emulator STATIC ${CMAKE_CURRENT_BINARY_DIR}/kernels.c ${objects}
            $<TARGET_OBJECTS:gpu_emulator_core>)
target_link_libraries(gpu_emulator PUBLIC proto_types Threads::Threads m)

set(DEVD_EMULATED_BUNDLES ${PROJECT_BINARY_DIR}/tests/emulated-bundles CACHE INTERNAL "")
set(archs gfx906 gfx908 gfx90a gfx942 gfx936 gfx1100 sm_80)
list(JOIN archs "," arch_list)
list(TRANSFORM archs REPLACE ".+" "${DEVD_EMULATED_BUNDLES}/\\0.kernels" OUTPUT_VARIABLE bundles)
add_custom_command(OUTPUT ${bundles}
  COMMAND ${CMAKE_COMMAND} -E env CC=${CMAKE_C_COMPILER} ${DEVD_BUILD_KERNELS} --strict
          --compiler ${emulator}/placeholder-cc --arch ${arch_list} --out ${DEVD_EMULATED_BUNDLES}
  DEPENDS ${DEVD_BUILD_KERNELS} ${DEVD_GPU_DEVICE}/objects.txt ${DEVD_GPU_DEVICE}/variants.json
          ${DEVD_GPU_DEVICE}/tuning.json
  COMMENT "Making the emulator's kernel bundles" VERBATIM)
add_custom_target(gpu_emulated_bundles ALL DEPENDS ${bundles})
