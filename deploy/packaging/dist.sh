#!/usr/bin/env bash
# Usage: dist.sh ARCH. Makes that CPU's tarballs, packages and wheel in build/dist: see ./run dist.
set -euo pipefail
cd "$(dirname "$0")/../.."
umask 022
arch=$1
export DEVD_SYSROOT=$PWD/build/portable/$arch
export CMAKE_TOOLCHAIN_FILE=$PWD/deploy/packaging/toolchain.cmake
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH
build=$DEVD_SYSROOT/build
stage=$DEVD_SYSROOT/stage
out=$PWD/build/dist

# build_for LIBDIR
build_for() {
    cmake -S . -B "$build" -DCMAKE_INSTALL_LIBDIR="$1" -DDEVD_WERROR=ON --log-level=WARNING \
        -DCMAKE_C_FLAGS_RELWITHDEBINFO='-O2 -DNDEBUG' # no -g, as the files are stripped
    cmake --build "$build" --parallel "$(nproc)"
}

# tarball COMPONENT NAME
tarball() {
    local folder=$2-$version-linux-$arch
    cmake --install "$build" --component "$1" --prefix "$stage/$folder" --strip
    tar --create --gzip --file "$stage/$folder.tar.gz" --directory "$stage" --sort=name \
        --owner=0 --group=0 --numeric-owner --mode=go-w --mtime="@$SOURCE_DATE_EPOCH" "$folder"
}

# packages DEB|RPM
packages() {
    cpack --config "$build/CPackConfig.cmake" -G "$1" -B "$stage"
}

# In an isolated build, pip would fetch its tools for the wheel's CPU.
wheel() {
    local headers=$DEVD_SYSROOT/libraries/include/python
    _PYTHON_HOST_PLATFORM=linux-$arch python3 -m pip wheel . --quiet --no-deps --wheel-dir "$stage" \
        --no-build-isolation --check-build-dependencies \
        --config-settings cmake.define.Python_INCLUDE_DIR="$headers"
    # auditwheel may find that an older glibc would do, but this is the one that is tested.
    python3 -m wheel tags --remove --platform-tag "manylinux_2_28_$arch" "$stage"/*.whl
}

deploy/packaging/sysroot.sh "$DEVD_SYSROOT"
rm -rf "$stage"
echo "==> building for $arch" >&2
build_for lib
version=$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")
tarball client devclient >/dev/null
tarball daemon devd >/dev/null
packages DEB
build_for lib64 >/dev/null
packages RPM
wheel

mkdir -p "$out"
declare -A debian_names=([x86_64]=amd64 [aarch64]=arm64)
rm -f "$out"/*{"$arch","${debian_names[$arch]}"}.*
mv "$stage"/*.{tar.gz,deb,rpm,whl} "$out"
cd "$out" && sha256sum dev* >SHA256SUMS
