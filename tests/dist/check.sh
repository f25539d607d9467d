#!/usr/bin/env bash
# Usage: check.sh NAME [PYTEST OPTION]... Gets what one slow check needs, and runs it: see ./run check.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools=$PWD/build/check
mkdir -p "$tools"

# from_conda NAME PACKAGE...
from_conda() {
    [[ -d $tools/$1 ]] ||
        micromamba create --yes --quiet --prefix "$tools/$1" --channel conda-forge "${@:2}"
}

bare_debian() {
    [[ ! -d $tools/debian ]] || return 0
    rm -rf "$tools/unfinished"
    debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus bookworm "$tools/unfinished" >/dev/null
    rm "$tools"/unfinished/var/cache/apt/archives/*.deb
    mv "$tools/unfinished" "$tools/debian"
}

# This kernel has its NVMe and ext4 drivers built in, so it needs no initrd.
debian_kernel() (
    [[ ! -d $tools/kernel ]] || exit 0
    cd "$tools"
    apt-get download -qq "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: //p')"
    dpkg-deb --extract linux-image-*.deb kernel
    rm -r linux-image-*.deb kernel/lib
)

# gcc 8 and msgpack-c 6, with the other libraries of ./run dist.
gcc8() {
    local sysroot=$PWD/build/portable/x86_64 libraries
    deploy/packaging/sysroot.sh "$sysroot"
    from_conda gcc8 gcc_impl_linux-64=8 sysroot_linux-64=2.28 libmsgpack-c=6
    libraries=("$sysroot/libraries/lib/libsodium.a" "$sysroot"/tools/lib/gcc/*/*/libstdc++.a)
    cmake -S . -B "$tools/gcc8-build" -DDEVD_WERROR=ON -DAMDGPU_TARGETS= \
        -DCMAKE_C_COMPILER="$tools/gcc8/bin/x86_64-conda-linux-gnu-gcc" \
        -DCMAKE_PREFIX_PATH="$tools/gcc8;$sysroot/libraries" \
        -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$tools/gcc8/lib" \
        -DCMAKE_SHARED_LINKER_FLAGS=-Wl,--exclude-libs,ALL \
        -DCMAKE_C_STANDARD_LIBRARIES="${libraries[*]} -lm -ldl -lrt -pthread"
    cmake --build "$tools/gcc8-build" --parallel "$(nproc)"
    readelf --dynamic "$tools/gcc8-build/bin/devd" | grep libmsgpack-c
    "$tools/gcc8-build/bin/devctl" --local --device cpu:0 test --jobs "$(nproc)"
}

case $1 in
gcc8) gcc8; exit ;;
containers) bare_debian ;;
systemd) bare_debian; debian_kernel ;;
kubernetes) from_conda kubernetes kubernetes-server kubernetes-client etcd ;;
esac
exec "${PYTHON:-python3}" -m pytest --quiet "tests/dist/check_$1.py" "${@:2}"
