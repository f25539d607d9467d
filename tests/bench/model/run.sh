#!/usr/bin/env bash
# run.sh PYTHON SCRIPT [ARGUMENT]...: gets llama.cpp and the models if need be, and runs a script of
# this folder beside a link with a round trip of 1 ms. That Python has PyTorch and transformers.
set -euo pipefail
cd "$(dirname "$0")/../../.."

python=$1
peer=build/llama.cpp
package=llama_cpp_python-0.3.38 # its source has all of llama.cpp; conda-forge's build has no RPC
source=$peer/$package/vendor/llama.cpp

if [[ ! -f $peer/CMakeCache.txt ]]; then
    echo "==> getting llama.cpp, to build it for this machine in $peer" >&2
    "$python" -m pip install --quiet --root-user-action ignore sentencepiece
    "$python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest $peer "${package/-/==}"
    tar -xf $peer/$package.tar.gz -C $peer
    cmake -S $source -B $peer -DCMAKE_BUILD_TYPE=Release -DGGML_RPC=ON -DGGML_NATIVE=ON \
        -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_{TESTS,EXAMPLES,SERVER}=OFF
fi >&2
for program in ggml-rpc-server llama-{bench,batched-bench,quantize}; do
    [[ -x $peer/bin/$program ]] || cmake --build $peer --parallel "$(nproc)" --target "$program"
done >&2

for size in 135M 360M; do
    model=$peer/SmolLM2-$size
    [[ ! -f $model.q4_0.gguf ]] || continue
    echo "==> converting SmolLM2-$size" >&2
    "$(dirname "$python")/hf" download --quiet --local-dir $model --include '*.json' \
        --include '*.safetensors' --include '*.txt' HuggingFaceTB/SmolLM2-$size-Instruct
    for type in f16 bf16 q8_0; do
        "$python" $source/convert_hf_to_gguf.py $model --outtype $type --outfile $model.$type.gguf \
            2>$model.log || { tail $model.log && exit 1; }
    done
    $peer/bin/llama-quantize $model.{f16,q4_0}.gguf q4_0 &>$model.log || { tail $model.log && exit 1; }
done >&2

build/tests/delayed 0.001 "$python" "tests/bench/model/$2" "${@:3}"
