#!/usr/bin/env bash
# Runs the kernels' reference tests on NEON, under qemu-user. Needs micromamba and qemu-aarch64.
# The compiler is conda-forge's, which has the AArch64 standard library but is older than the workspace's rust-version.
# Usage: scripts/test_neon.sh [ARGUMENTS OF THE TEST BINARY]
set -euo pipefail
cd "$(dirname "$0")/.."
toolchain=$PWD/target/neon/toolchain
target=aarch64-unknown-linux-gnu

[ -d "$toolchain" ] || micromamba create --quiet --yes --prefix "$toolchain" --override-channels --channel conda-forge \
    rust=1.94 "rust-std-$target" gcc_impl_linux-aarch64

linker=$toolchain/bin/aarch64-conda-linux-gnu-gcc
export QEMU_LD_PREFIX=$toolchain/aarch64-conda-linux-gnu/sysroot
QEMU_SET_ENV=LD_LIBRARY_PATH=$(dirname "$("$linker" -print-file-name=libgcc_s.so.1)")
export QEMU_SET_ENV
# Without optimization, the inlined kernels have large stack frames.
export RUST_MIN_STACK=$((256 << 20))
export RUSTC=$toolchain/bin/rustc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$linker
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
"$toolchain/bin/cargo" test --locked --ignore-rust-version --package dimsight-kernels --lib --target "$target" \
    --target-dir target/neon --config profile.dev.opt-level=0 -- "$@"
