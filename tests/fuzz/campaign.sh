#!/usr/bin/env bash
# Runs fuzz targets under libFuzzer and the sanitizers, one after another. It needs clang and its
# runtime libraries. Each target's corpus and findings stay in build/fuzz, so a later run goes on.
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-600}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
    echo "Usage: $0 [SECONDS_EACH [TARGET]...]    for example: $0 60 fuzz_safetensors" >&2
    exit 2
fi
targets=("${@:2}")
if ((${#targets[@]} == 0)); then
    mapfile -t targets < <(basename --suffix .c tests/fuzz/fuzz_*.c)
fi
if ! clang=$(command -v "${CLANG:-clang}" || command -v clang-14); then
    echo "clang is missing: install clang and libclang-rt-dev (or compiler-rt), or set CLANG" >&2
    exit 1
fi

build=build/fuzz
cmake -S . -B $build -DCMAKE_C_COMPILER="$clang" -DDEVD_TESTS=ON -DDEVD_FUZZ=ON \
    -DCMAKE_C_FLAGS=-fsanitize=fuzzer-no-link -DDEVD_SANITIZE=address,undefined -DAMDGPU_TARGETS=
cmake --build $build --parallel "$(nproc)" --target "${targets[@]}"

failed=()
for target in "${targets[@]}"; do
    corpus=$build/corpus/$target findings=$build/findings/$target
    mkdir -p "$corpus" "$findings"
    DEVD_FUZZ_CORPUS=$corpus "$build/tests/$target" "$corpus" -max_total_time="$seconds" \
        -timeout=30 -artifact_prefix="$findings/" -print_final_stats=1 || failed+=("$target")
done
if ((${#failed[@]} > 0)); then
    echo "Faults in ${failed[*]}. To see one again: $build/tests/TARGET $build/findings/TARGET/FILE" >&2
    exit 1
fi
echo "No faults in ${targets[*]}."
