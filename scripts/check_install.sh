#!/usr/bin/env bash
# Installs the last commit as users do, from git and from packages, and uses it outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# With the default features, but unoptimised, which builds sooner.
flags=(--debug --target-dir "$root/target/install")
export CARGO_PROFILE_DEV_OPT_LEVEL=0

cargo package --manifest-path "$root/Cargo.toml" --workspace --exclude upat-rust-backend --exclude ptx-interpreter --no-verify --allow-dirty --target-dir "$work"
cd "$work"
mkdir .cargo
echo '[patch.crates-io]' >.cargo/config.toml
for package in package/*.crate; do
    tar -xmf "$package"
    folder=$(basename "$package" .crate)
    echo "${folder%-*} = { path = \"$work/$folder\" }" >>.cargo/config.toml
done
package=$(echo "$work"/upat-[0-9]*)

cargo install --path "$package" --root packaged "${flags[@]}"
# That build is of the checkout alone.
mv .cargo patches
cargo install --git "file://$root" --locked --root cloned "${flags[@]}"
mv patches .cargo

curl -fsSLo minilm.onnx https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx
for binary in {packaged,cloned}/bin/upat; do
    "$binary" run "$package/examples/softmax.uop" --check
    "$binary" run minilm.onnx --dim batch_size=1 --dim sequence_length=2 --input attention_mask=1 --input token_type_ids=0 --check
done

cargo new --quiet --vcs none user
cargo add --quiet --manifest-path user/Cargo.toml --path "$package" --rename other --no-default-features
cat >user/src/main.rs <<'END'
other::upat! {
    rules mine {
        twice: (x: int) + x => x << 1;
    }
}

fn main() {
    other::Rewriter::new(mine()).assert_rewrites("a: u32", "a + a", "a << 1");
}
END
cargo run --manifest-path user/Cargo.toml --target-dir "$root/target/install"
