#!/bin/sh
# Fuzzes the C code under AddressSanitizer and UBSan, with Pillow, zlib and protobuf as judges.
# Needs gcc on Linux. Usage: [TARGETS="decoder inflater"] tests/fuzz/run.sh [processor seconds each [first seed]]
set -eu
cd "$(dirname "$0")/../.."
root=$PWD
PYTHON=$("${PYTHON:-.venv/bin/python}" -c 'import sys; print(sys.executable)')
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
cp -R torch_i1 "$build"
cd "$build"
find torch_i1 -name '*.so' -delete

# KEPT_BUFFER_BYTES=0 gives each image buffers of its exact size, so that no overrun hides in a larger one.
for package in base image tfrecord sources/containers sources/selection; do
    gcc -shared -fPIC -std=gnu11 -O1 -g -Wall -Wextra -Werror -ffp-contract=off \
        -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
        -DKEPT_BUFFER_BYTES=0 -DPy_LIMITED_API=0x030B0000 -DPY_SSIZE_T_CLEAN \
        -I"$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
        -Itorch_i1/csrc torch_i1/$package/csrc/*.c -lm -o torch_i1/$package/native.abi3.so
done

# Python frees little at exit, so leak reports would be noise.
for target in ${TARGETS:-decoder inflater records containers selection}; do
    LD_PRELOAD=$(gcc -print-file-name=libasan.so) PYTHONMALLOC=malloc PYTHONPATH=$build:$root \
        ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_malloc_fill_size=1000000 \
        "$PYTHON" -m tests.fuzz.fuzz_$target "$@"
done
