# Lays the stand-in out as several CANN installations under build/tests/cann. See README.md.
set(CMAKE_C_VISIBILITY_PRESET default)
set(cann ${PROJECT_BINARY_DIR}/tests/cann)

# The state and the maths. It has none of ACL's symbols, so dlsym finds each only where CANN has it.
add_library(acl_core SHARED core/call.c core/memory.c core/number.c core/process.c core/product.c
                            core/queue.c core/view.c)
target_compile_options(acl_core PRIVATE -O3 -ffp-contract=off)
target_link_options(acl_core PUBLIC LINKER:-z,nodelete)
target_link_libraries(acl_core PUBLIC m pthread)

add_library(acl_runtime OBJECT api/devices.c api/streams.c api/transfers.c)
add_library(acl_base OBJECT api/descriptors.c)
add_library(acl_math OBJECT api/arithmetic.c api/conversions.c api/reductions.c)
add_library(acl_nn OBJECT api/activations.c api/index_select.c api/matmul.c api/mx.c)
add_library(acl_transformer OBJECT api/grouped_matmul.c)
add_library(acl_custom OBJECT api/custom.c)
add_library(acl_hccl OBJECT api/hccl.c)

add_custom_target(acl_standin)

# cann_library(TREE FOLDER NAME object-library...) builds TREE/FOLDER/libNAME.so.
function(cann_library tree folder name)
  set(target cann_${tree}_${name})
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name}
                                             LIBRARY_OUTPUT_DIRECTORY ${cann}/${tree}/${folder})
  target_link_libraries(${target} PRIVATE acl_core)
  add_dependencies(acl_standin ${target})
endfunction()

foreach(tree single no-hccl)
  cann_library(${tree} lib64 ascendcl acl_runtime)
  cann_library(${tree} lib64 opapi acl_math acl_nn acl_transformer)
endforeach()
foreach(tree split split-no-hccl custom)
  foreach(part math nn transformer)
    cann_library(${tree} lib64 opapi_${part} acl_${part})
  endforeach()
endforeach()
foreach(tree split split-no-hccl custom toolkit)
  cann_library(${tree} lib64 acl_rt acl_runtime)
endforeach()
foreach(tree single no-hccl split split-no-hccl custom toolkit)
  cann_library(${tree} lib64 nnopbase acl_base)
endforeach()

cann_library(custom opp/vendors/example/op_api/lib cust_opapi acl_custom)
file(GENERATE OUTPUT ${cann}/custom/opp/vendors/config.ini CONTENT "load_priority=example\n")

# Linked by name, not as a target, so that no run path leads to the library.
cann_library(single lib64 hccl acl_hccl)
cann_library(split lib64 hccl acl_hccl)
foreach(target cann_no-hccl_opapi cann_split-no-hccl_opapi_transformer)
  target_link_options(${target} PRIVATE -L${cann}/single/lib64 LINKER:--no-as-needed,-lhccl)
  add_dependencies(${target} cann_single_hccl)
endforeach()

add_library(acl_rig OBJECT tests/rig.c)
target_link_libraries(acl_rig PUBLIC dep::cmocka pthread ${CMAKE_DL_LIBS})
foreach(part runtime operators)
  devd_test(test_acl_${part} SOURCES tests/test_${part}.c
            LIBRARIES acl_rig acl_core acl_runtime acl_base acl_math acl_nn acl_transformer)
endforeach()
target_compile_definitions(test_acl_runtime PRIVATE CANN_TREES="${cann}")
add_dependencies(test_acl_runtime acl_standin)
