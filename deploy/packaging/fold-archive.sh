#!/bin/sh
# Usage: fold-archive.sh PREFIX-gcc OUT.a libdevclient.a LIBRARY.a...
# Makes an archive that needs only glibc and defines only dev_*, so that an application can link it
# beside its own libzmq, OpenSSL or libstdc++.
set -eu
tools=${1%gcc} out=$2 own=$3
shift 3
object=${out%.a}.o
mkdir -p "$(dirname "$out")"

# Common symbols, groups and weak references would each be left for the application's link to settle.
"${tools}gcc" -r -nostdlib -o "$object" -Wl,-d,--force-group-allocation,-u,__cxa_pure_virtual \
    -Wl,--whole-archive "$own" \
    -Wl,--no-whole-archive,--start-group "$@" -l:libstdc++.a -lgcc_eh -lgcc -Wl,--end-group
# C++'s unique symbols cannot be made local, so they are renamed.
"${tools}nm" --portability "$object" | awk '$2 == "u" { print $1, "dev_bundled_" $1 }' >"$object.names"
"${tools}objcopy" --strip-debug --redefine-syms "$object.names" --wildcard \
    --keep-global-symbol 'dev_*' "$object"
rm -f "$out"
"${tools}ar" rcsD "$out" "$object"
