#!/bin/sh
# Builds the runner for each processor. The same toolchain always gives the same bytes.
#
# build.sh ZIG-FOLDER OUTPUT-FOLDER
set -eu
mkdir -p "$2"
zig=$(cd "$1" && pwd) output=$(cd "$2" && pwd)
cd "$(dirname "$0")"

build() { # NAME TARGET PROCESSOR KERNEL-HEADERS
  "$zig/zig" cc -target "$2" -mcpu="$3" @warnings.txt -Oz -ffreestanding -nostdlib -static -s \
    -isystem "$zig/lib/libc/include/$4-linux-any" -isystem "$zig/lib/libc/include/any-linux-any" \
    -fno-stack-protector -fomit-frame-pointer -fno-unwind-tables -fno-asynchronous-unwind-tables \
    -ffunction-sections -fdata-sections -Wl,--gc-sections -o "$output/runner-$1" ./*.c
  chmod 644 "$output/runner-$1"
}

build x86_64 x86_64-linux-none x86_64 x86
build aarch64 aarch64-linux-none generic aarch64
build armv7 arm-linux-eabi generic+v7a arm
