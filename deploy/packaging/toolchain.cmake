# Builds for glibc 2.28 with what sysroot.sh has put in $DEVD_SYSROOT, whose last part names the CPU.
set(DEVD_SYSROOT $ENV{DEVD_SYSROOT} CACHE PATH "")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES DEVD_SYSROOT)
get_filename_component(CMAKE_SYSTEM_PROCESSOR ${DEVD_SYSROOT} NAME)
set(CMAKE_SYSTEM_NAME Linux)
set(triple ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${DEVD_SYSROOT}/tools/bin/${triple}-gcc)
set(CMAKE_CXX_COMPILER ${DEVD_SYSROOT}/tools/bin/${triple}-g++)

cmake_host_system_information(RESULT host QUERY OS_PLATFORM)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL host)
  set(CMAKE_CROSSCOMPILING_EMULATOR env)
else()
  set(CMAKE_CROSSCOMPILING_EMULATOR
      qemu-${CMAKE_SYSTEM_PROCESSOR} -L ${DEVD_SYSROOT}/tools/${triple}/sysroot)
endif()

set(DEVD_BUNDLED ${DEVD_SYSROOT}/libraries)
set(CMAKE_FIND_ROOT_PATH ${DEVD_BUNDLED})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# Every library but glibc is linked in and hidden. A shared libstdc++, under any file name, would
# lend its symbols to the vendor runtimes that a worker opens later.
set(CMAKE_C_STANDARD_LIBRARIES_INIT
    "${DEVD_BUNDLED}/lib/libsodium.a -l:libstdc++.a -lm -ldl -lrt -pthread")
set(hidden "-static-libgcc -Wl,--exclude-libs,ALL,--gc-sections,--as-needed,-z,relro,-z,now")
string(APPEND hidden ",-u,__cxa_pure_virtual") # a weak reference, which alone would pull in nothing
set(CMAKE_EXE_LINKER_FLAGS_INIT "${hidden} -pie")
# libcrypto leaves handlers with the C library, so its code must stay mapped.
set(CMAKE_SHARED_LINKER_FLAGS_INIT "${hidden} -Wl,-z,defs,-z,nodelete")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "${hidden} -Wl,-z,nodelete")
set(CMAKE_C_FLAGS_INIT "-fPIC -fstack-protector-strong -ffunction-sections")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT}")
