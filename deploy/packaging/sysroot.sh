#!/usr/bin/env bash
# Usage: sysroot.sh FOLDER/ARCH, where ARCH is x86_64 or aarch64. Runs on Debian 12, without root.
# Fills that folder with what toolchain.cmake needs to build programs that ask only for glibc 2.28:
#   tools/       conda-forge's gcc, on its glibc 2.28 sysroot
#   libraries/   static libraries, their headers and their licence notices, from Debian's packages
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
DEVD_SYSROOT=$(realpath --canonicalize-missing "$1")
export DEVD_SYSROOT
arch=${DEVD_SYSROOT##*/}
prefix=$DEVD_SYSROOT/libraries
work=$DEVD_SYSROOT/work
case $arch in
x86_64) conda_arch=64 debian_arch=amd64 ;;
aarch64) conda_arch=aarch64 debian_arch=arm64 ;;
*) echo "$arch is neither x86_64 nor aarch64" >&2 && exit 2 ;;
esac

get_compiler() {
    [[ -d $DEVD_SYSROOT/tools ]] ||
        micromamba create --yes --quiet --prefix "$DEVD_SYSROOT/tools" --channel conda-forge \
            "gxx_impl_linux-$conda_arch=14" "sysroot_linux-$conda_arch=2.28"
    # The compiler would give every program a run path into its own folder.
    sed -i 's/-rpath [^ }]*//' "$DEVD_SYSROOT"/tools/lib/gcc/*/*/specs
}

# apt-get on this host's Debian mirrors, with lists of its own, which leaves the system as it is.
private_apt() {
    apt-get --quiet --quiet -o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null \
        -o Dir::Cache="$work" -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
        -o APT::Architecture="$debian_arch" -o APT::Architectures="$debian_arch" \
        -o APT::Sandbox::User="$(id -un)" "$@"
}

list_packages() {
    local mirrors
    # shellcheck disable=SC2016 # these variables are apt's
    mirrors=$(apt-get indextargets --format '$(REPO_URI) $(RELEASE) main' 'Origin: Debian' | sort -u)
    [[ $mirrors ]] || { echo "apt knows no Debian mirror: run apt-get update, on Debian" >&2 && exit 1; }
    awk '{ print "deb", $0; print "deb-src", $0 }' <<<"$mirrors" >sources.list
    mkdir -p lists/partial
    private_apt update
}

# notice NAME VERSION FILE...
notice() {
    { printf '%s %s\n\n' "$1" "$2" && cat "${@:3}"; } >"$prefix/notices/$1.txt"
}

# unpack NAME PACKAGE LIBRARY [LICENCE]...: Debian's own static library will do.
unpack() {
    private_apt download "$2"
    dpkg-deb --extract "$2"_*.deb "$1"
    cp -r "$1"/usr/include/* "$prefix/include"
    cp "$1"/usr/lib/*/"$3" "$prefix/lib"
    notice "$1" "$(dpkg-deb --field "$2"_*.deb Version)" "$1/usr/share/doc/$2/copyright" "${@:4}"
}

# get_source NAME PACKAGE [LICENCE]...
get_source() {
    private_apt source --download-only "$2"
    dpkg-source -q --no-check --extract "$2"_*.dsc "$1"
    notice "$1" "$(dpkg-parsechangelog -l "$1/debian/changelog" -S Version), Debian's source package $2" \
        "$1/debian/copyright" "${@:3}"
}

# build_with_cmake NAME [OPTION]...
build_with_cmake() {
    cmake -S "$1" -B "$1/out" -Wno-dev -DCMAKE_TOOLCHAIN_FILE="$here/toolchain.cmake" \
        -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib "${@:2}"
    cmake --build "$1/out" --parallel "$(nproc)" --target install
}

# Debian's static libzmq needs Kerberos, which has no static form. In a cross build, which every one
# with toolchain.cmake is, libzmq skips the probes that run a program, and silently does without
# keepalive, close-on-exec and thread names. So it is told what Linux and glibc 2.28 have.
build_libzmq() {
    local probes=(SO_KEEPALIVE TCP_KEEP{CNT,IDLE,INTVL} {SOCK,O,EVENTFD}_CLOEXEC PTHREAD_SETNAME_2)
    probes=("${probes[@]/#/-DZMQ_HAVE_}")
    get_source libzmq zeromq3 "$texts/LGPL-3" "$texts/GPL-3"
    PKG_CONFIG_LIBDIR=/nonexistent build_with_cmake libzmq -DBUILD_SHARED=OFF -DBUILD_TESTS=OFF \
        -DWITH_DOCS=OFF -DENABLE_DRAFTS=OFF -DENABLE_WS=OFF -DWITH_LIBBSD=OFF -DENABLE_PRECOMPILED=OFF \
        -DENABLE_CURVE=ON -DWITH_LIBSODIUM=ON -DSODIUM_INCLUDE_DIRS="$prefix/include" \
        -DSODIUM_LIBRARIES="$prefix/lib/libsodium.a" -DZMQ_CV_IMPL=pthreads "${probes[@]/%/=1}"
}

# Debian's static jansson is not fit for a shared library.
build_jansson() {
    get_source jansson jansson
    build_with_cmake jansson -DJANSSON_BUILD_DOCS=OFF -DJANSSON_EXAMPLES=OFF -DJANSSON_WITHOUT_TESTS=ON
}

# Debian's needs GnuTLS. Without it, the eCos licence applies too, which allows static linking.
build_libmicrohttpd() {
    get_source libmicrohttpd libmicrohttpd libmicrohttpd/COPYING "$texts/GPL-2"
    (cd libmicrohttpd && PATH=$DEVD_SYSROOT/tools/bin:$PATH &&
        ./configure --host="$arch-conda-linux-gnu" --prefix="$prefix" --with-pic --disable-shared \
            --disable-{https,doc,examples,curl,bauth,dauth,postprocessor,httpupgrade} \
            --disable-{nls,dependency-tracking} &&
        make --jobs "$(nproc)" install)
}

stamp=$(sha256sum <"$0")
[[ $(cat "$prefix/stamp" 2>/dev/null) != "$stamp" ]] || exit 0
texts=/usr/share/common-licenses
rm -rf "$prefix" "$work"
mkdir -p "$prefix"/{include,lib,notices} "$work"
cd "$work"
get_compiler
notice libstdc++ "and libgcc, of gcc 14" "$DEVD_SYSROOT/tools/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION" "$texts/GPL-3"
list_packages
unpack libsodium libsodium-dev libsodium.a
unpack msgpack-c libmsgpack-dev libmsgpackc.a
unpack inih libinih-dev libinih.a
unpack openssl libssl-dev libcrypto.a "$texts/Apache-2.0"
cp "$prefix/include/$arch-linux-gnu/openssl"/* "$prefix/include/openssl"
private_apt download libpython3.11-dev # the wheel keeps to the stable ABI of 3.10
dpkg-deb --extract libpython3.11-dev_*.deb python
cp -r python/usr/include/python3.11 "$prefix/include/python"
cp "python/usr/include/$arch-linux-gnu/python3.11/pyconfig.h" "$prefix/include/python"

export CFLAGS='-O2' CXXFLAGS='-O2'
trap '(($? == 0)) || tail -n 40 "$work/build.log" >&3' EXIT
exec 3>&2
for library in libzmq jansson libmicrohttpd; do
    echo "==> building $library for $arch" >&2
    "build_$library" >>build.log 2>&1
done
cd .. && rm -rf "$work"
echo "$stamp" >"$prefix/stamp"
