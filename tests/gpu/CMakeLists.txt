# Tests of kernels/gpu/.
add_subdirectory(emulator)
add_subdirectory(standin)

add_library(gpu_rig OBJECT rig.c)
target_compile_definitions(gpu_rig PRIVATE EMULATED_BUNDLES="${DEVD_EMULATED_BUNDLES}")
target_link_libraries(gpu_rig PUBLIC kernels_gpu kernels_reference dep::cmocka)
add_dependencies(gpu_rig gpu_emulated_bundles)

foreach(name test_gpu_bundle test_gpu_choice test_gpu_large test_gpu_matmul test_gpu_rows)
  devd_test(${name} SOURCES ${name}.c LIBRARIES gpu_rig gpu_emulator)
endforeach()

# Through this, tests/e2e/test_gpu_code.py sees what the host makes of each bundle.
add_executable(describe_bundles describe_bundles.c)
target_link_libraries(describe_bundles PRIVATE kernels_gpu kernels_gpu_embedded gpu_emulator)

# mutant(NAME INSTRUCTION FILE FROM TO) builds the tiled kernel as dev_NAME, with a fault put in FILE.
function(mutant name instruction file from to)
  set(root ${CMAKE_CURRENT_BINARY_DIR}/mutants/${name})
  set(source ${DEVD_GPU_DEVICE}/tiled.hip)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${DEVD_GPU_DEVICE}/${file})
  file(READ ${DEVD_GPU_DEVICE}/${file} text)
  string(REPLACE "${from}" "${to}" mutated "${text}")
  if(mutated STREQUAL text)
    message(FATAL_ERROR "The mutant ${name} needs updating: ${file} no longer has \"${from}\"")
  endif()
  file(WRITE ${root}/text "${mutated}")
  configure_file(${root}/text ${root}/kernels/gpu/device/${file} COPYONLY)
  if(file STREQUAL "tiled.hip")
    set(source ${root}/kernels/gpu/device/${file})
  endif()
  devd_emulate(mutant_${name} ${source} SYMBOL=dev_${name} ${instruction} TILE_ROWS=32 TILE_COLUMNS=64)
  target_include_directories(mutant_${name} BEFORE PRIVATE ${root})
  target_compile_options(mutant_${name} PRIVATE -O0)
  set(mutants ${mutants} mutant_${name} PARENT_SCOPE)
  set(symbols ${symbols} dev_${name} PARENT_SCOPE)
endfunction()

set(symbols dev_mmac_bf16_32x64)
mutant(no_barrier_after_staging FMA tiled.hip "dev_barrier(); /* the step is staged */" "")
mutant(no_barrier_before_staging MMAC_BF16 tiled.hip "dev_barrier(); /* the step is spent */" "")
mutant(no_check_of_stores FMA finish.h "row >= tile->rows || " "")
mutant(no_check_of_loads FMA tiled.hip "share.line < lines && share.k < depth" "share.k < depth")
mutant(no_check_of_counts FMA tile.h "count < 0 || count > left" "count < 0")
mutant(no_check_of_alignment FMA run.h "bytes < size || !dev_is_aligned(to, size)" "bytes < size")
mutant(amd_layout_on_hygon MMAC_BF16 engine_matrix.h "#if defined(MMAC_F16) || defined(MMAC_BF16)" "#if 0")
devd_list_kernels(${CMAKE_CURRENT_BINARY_DIR}/mutants/list.c ${symbols})
devd_test(test_gpu_mutants SOURCES test_gpu_mutants.c ${CMAKE_CURRENT_BINARY_DIR}/mutants/list.c
          LIBRARIES ${mutants} gpu_rig gpu_emulator)

devd_test(test_gpu_transfers SOURCES test_gpu_transfers.c LIBRARIES server_gpu ${CMAKE_DL_LIBS})
target_compile_definitions(test_gpu_transfers PRIVATE EMULATED_BUNDLES="${DEVD_EMULATED_BUNDLES}"
  STANDIN_HIP="${PROJECT_BINARY_DIR}/tests/standin/dtk/lib/libgalaxyhip.so.5")
add_dependencies(test_gpu_transfers gpu_standins)
