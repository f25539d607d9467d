# shellcheck shell=bash
# What each job of ./run needs from the system, and `need JOB...`, which installs what is missing.

# A row is: job | how to tell that it is there | apt packages | dnf packages.
requirements='
build  | has_header stdio.h       | gcc libc6-dev                | gcc glibc-devel
build  | has_program make         | make                         | make
build  | has_program cmake        | cmake                        | cmake
build  | has_header zmq.h         | libzmq3-dev                  | zeromq-devel
build  | has_header msgpack.h     | libmsgpack-dev               | msgpack-devel
build  | has_header jansson.h     | libjansson-dev               | jansson-devel
build  | has_header openssl/evp.h | libssl-dev                   | openssl-devel
build  | has_header ini.h         | libinih-dev                  | inih-devel
build  | has_header microhttpd.h  | libmicrohttpd-dev            | libmicrohttpd-devel
test   | has_program c++          | g++                          | gcc-c++
test   | has_header cmocka.h      | libcmocka-dev                | libcmocka-devel
test   | has_header simde/x86/avx512.h | libsimde-dev            | simde-devel
test   | has_sanitizers           | gcc                          | libasan libubsan
test   | has_program git          | git                          | git
test   | has_program pkg-config   | pkg-config                   | pkgconf-pkg-config
test   | has_program mandoc       | mandoc                       | mandoc
test   | has_program abidiff      | abigail-tools                | libabigail
ruby   | ruby -rffi-rzmq -rmsgpack -e0 | ruby ruby-ffi-rzmq ruby-msgpack |
gpu    | has_program clang-22     | clang-22                     |
gpu    | has_program ld.lld-22    | lld-22                       |
llvm   | has_program llvm-readelf-22 | llvm-22                   |
hip    | has_program hipcc        | hipcc libamdhip64-dev        |
python | newest_python            | python3 python3-venv         | python3.11
python | has_python_headers       | python3-dev                  | python3.11-devel
deploy | has_program systemd-analyze | systemd                   | systemd
deploy | has_program promtool     | prometheus                   | golang-github-prometheus
lint   | has_program git          | git                          | git
lint   | has_program clang-format | clang-format                 | clang-tools-extra
lint   | has_program clang-tidy   | clang-tidy                   | clang-tools-extra
lint   | has_program shellcheck   | shellcheck                   | ShellCheck
fuzz   | has_libfuzzer            | clang libclang-rt-dev        | clang compiler-rt
dist   | has_program dpkg-source  | dpkg-dev                     | dpkg-dev
dist   | has_program rpmbuild     | rpm                          | rpm-build
dist   | has_program file         | file                         | file
dist   | has_program bwrap        | bubblewrap                   | bubblewrap
dist   | has_program qemu-aarch64 | qemu-user                    | qemu-user
network | has_program ip          | iproute2                     | iproute
network | has_program nft         | nftables                     | nftables
island | has_program ip           | iproute2                     | iproute
island | has_program ps           | procps                       | procps-ng
island | has_program openssl      | openssl                      | openssl
slurm  | has_program slurmctld    | slurmctld slurmd slurm-client munge | slurm-slurmctld slurm-slurmd
containers | has_program buildah  | buildah                      | buildah
containers | has_program debootstrap | debootstrap               | debootstrap
vm     | has_program debootstrap  | debootstrap                  | debootstrap
vm     | has_program mke2fs       | e2fsprogs                    | e2fsprogs
vm     | has_program qemu-system-x86_64 | qemu-system-x86        | qemu-system-x86
peers  | has_library openblas     | libopenblas-dev              | openblas-devel
peers  | has_library dnnl         | libdnnl-dev                  | onednn-devel
'

has_program() {
    command -v "$1"
}

has_header() {
    echo "#include <$1>" | "${CC:-cc}" -E -x c - >/dev/null
}

links_with() {
    echo 'int main(void) { return 0; }' | "${CC:-cc}" -x c - -o /dev/null "$@"
}

has_library() {
    links_with "-l$1"
}

has_sanitizers() {
    links_with -fsanitize=address,undefined
}

has_libfuzzer() {
    CC=clang links_with -fsanitize=fuzzer-no-link,address
}

# Prints a Python that is new enough for the tests and can make a virtual environment.
newest_python() {
    local python
    for python in python3 python3.13 python3.12 python3.11 python3.10; do
        if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    return 1
}

has_python_headers() {
    [[ -f $("$(newest_python)" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]]
}

# Without a CUDA toolkit, takes its headers from NVIDIA's PyPI packages into build/cuda-headers.
need_cuda_headers() {
    local folder=build/cuda-headers include
    if [[ -f $folder/include/cublas_v2.h || -f /usr/local/cuda/include/cublas_v2.h ]]; then
        return
    fi
    need python
    echo "==> fetching the CUDA headers into $folder" >&2
    mkdir -p $folder/include
    "$(newest_python)" -m venv $folder/venv
    $folder/venv/bin/pip install --quiet --no-deps --target $folder/venv/packages \
        nvidia-{cuda-runtime,cuda-nvcc,cuda-cccl,cublas}-cu12
    for include in "$folder"/venv/packages/nvidia/*/include; do
        cp -R "$include"/. $folder/include
    done
    rm -r $folder/venv
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_with_apt() {
    as_root apt-get update --quiet --quiet
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install --yes --quiet --quiet --no-install-recommends "$@"
}

install_with_dnf() {
    as_root dnf install --assumeyes --setopt=install_weak_deps=False "$@" || {
        echo "On Rocky Linux and its kin some of these come from EPEL and CRB. Enable them with" \
            "'dnf install epel-release && crb enable', and try again."
        return 1
    }
}

need() {
    local manager=apt job check apt dnf words missing=()
    has_program apt-get >/dev/null || manager=dnf
    while IFS='|' read -r job check apt dnf; do
        read -ra words <<<"$check"
        if [[ -z $job || " $* " != *" ${job// /} "* ]] || "${words[@]}" >/dev/null 2>&1; then
            continue
        fi
        [[ $manager == apt ]] || apt=$dnf
        read -ra words <<<"$apt"
        missing+=("${words[@]}")
    done <<<"$requirements"
    ((${#missing[@]})) || return 0

    if [[ $manager == dnf ]] && ! has_program dnf >/dev/null; then
        echo "This system has neither apt nor dnf. Install its own forms of: ${missing[*]}" >&2
        return 1
    fi
    if ((EUID != 0)) && ! has_program sudo >/dev/null; then
        echo "Ask an administrator to run: $manager install ${missing[*]}" >&2
        return 1
    fi
    echo "==> installing with $manager: ${missing[*]}" >&2
    "install_with_$manager" "${missing[@]}" >&2
}
