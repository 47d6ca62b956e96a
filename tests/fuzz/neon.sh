#!/bin/sh
# Checks under qemu that the NEON kernels give the same bytes as the portable ones, and as this machine's.
# On Debian it needs: apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
set -eu
cd "$(dirname "$0")/../../torch_i1/image/csrc"
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

compile() {
    "$@" -std=gnu11 -O3 -Wall -Werror -ffp-contract=off -I. -I../../csrc ../../../tests/fuzz/compare_kernels.c \
        adler32.c decode.c filter.c huffman.c inflater_*.c jpeg.c kernels_*.c lane_encoder.c libjpeg.c placer.c png.c \
        scratch.c -lm
}
compile gcc -o "$build/here"
compile aarch64-linux-gnu-gcc -static -o "$build/arm"

here=$("$build/here")
arm=$(qemu-aarch64 "$build/arm")
printf '%s\n%s\n' "$here" "$arm"
if [ "$arm" != "neon ${here#* }" ]; then
    echo "The two machines disagree." >&2
    exit 1
fi
