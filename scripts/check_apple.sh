#!/usr/bin/env bash
# Type-checks and lints everything for Apple silicon, from any machine. Nothing is run.
set -euo pipefail
cd "$(dirname "$0")/.."

target=aarch64-apple-darwin
if [[ ! -d $(rustc --print target-libdir --target $target) ]] && ! rustup target add $target; then
    if [[ ! -x target/apple/bin/cargo ]]; then
        micromamba create -qy -p "$PWD/target/apple" -c conda-forge rust=1.96.0 rust-std-$target=1.96.0
    fi
    export PATH="$PWD/target/apple/bin:$PATH"
fi
cargo clippy --target $target --target-dir target/apple-build --locked -- -D warnings
