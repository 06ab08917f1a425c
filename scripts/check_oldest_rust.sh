#!/usr/bin/env bash
# Builds the library and the command with the oldest Rust that Cargo.toml and the README name.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
grep -q "Rust $version or later" README.md || { echo "The README does not name Rust $version" >&2 && exit 1; }
if rustup toolchain install --profile minimal --no-self-update "$version"; then
    export RUSTUP_TOOLCHAIN=$version
else
    [[ -x target/rust-$version/bin/cargo ]] || micromamba create -qy -p "$PWD/target/rust-$version" -c conda-forge "rust=$version"
    export PATH="$PWD/target/rust-$version/bin:$PATH"
fi
rustc --version | grep "^rustc $version\."
CARGO_PROFILE_DEV_OPT_LEVEL=0 cargo build --target-dir target/oldest --locked
target/oldest/debug/upat run examples/rope.uop --check
