#!/usr/bin/env bash
# Installs what the tests need, then runs the linters and the tests. With --all it runs the slow tests at full size too.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each program or file, and the Debian package that has it.
declare -A packages=(
    [gcc]=gcc [clang-19]=clang-19 [z3]=z3 [chromium]=chromium [shellcheck]=shellcheck [g++]=g++ [cmake]=cmake [make]=make
    [/usr/bin/time]=time [ld.lld-19]=lld-19 [llvm-readelf-19]=llvm-19 [/usr/include/hsa/hsa.h]=libhsa-runtime-dev
    [oclgrind]=oclgrind [/etc/OpenCL/vendors/pocl.icd]="pocl-opencl-icd ocl-icd-libopencl1"
    [/usr/share/vulkan/icd.d/lvp_icd.x86_64.json]="mesa-vulkan-drivers libvulkan1"
    [qemu-aarch64]=qemu-user [aarch64-linux-gnu-gcc]="gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
)
missing=()
for program in "${!packages[@]}"; do
    read -ra names <<<"${packages[$program]}"
    command -v "$program" >/dev/null || [[ -e $program ]] || missing+=("${names[@]}")
done
if ((${#missing[@]})); then
    if command -v apt-get >/dev/null && ((EUID == 0)); then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
    else
        echo "Not installed, so the checks that need them are skipped: ${missing[*]}" >&2
    fi
fi

tools=target/python
if [[ ! -x $tools/bin/mypy ]]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check 'ruff==0.17.*' 'mypy==2.5.*' numpy
fi
if ! compgen -G "$tools/lib/python*/site-packages/onnx-1.24.*" >/dev/null; then
    "$tools/bin/pip" install --quiet --disable-pip-version-check 'onnx==1.24.0' pillow
fi
if ! compgen -G "$tools/lib/python*/site-packages/nvidia/*/bin/nvdisasm" >/dev/null && [[ $(uname) == Linux ]]; then
    "$tools/bin/pip" install --quiet --disable-pip-version-check --no-deps \
        'nvidia-cuda-nvrtc==13.0.*' 'nvidia-nvjitlink==13.0.*' nvidia-cuda-nvdisasm
fi
if [[ ${1:-} == --all ]]; then
    "$tools/bin/pip" install --quiet --disable-pip-version-check torch transformers timm onnxscript onnxruntime
    export UPAT_THOROUGH=1
fi
export PATH="$PWD/$tools/bin:$PATH"
# A whole build is quicker so, and gives faster code.
export CARGO_INCREMENTAL=0

cargo fmt --all --check
cargo clippy --workspace --all-targets --locked -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --no-deps --lib --locked
scripts/list_api.py | diff tests/api.txt - || { echo "If that is meant: scripts/list_api.py >tests/api.txt" >&2 && exit 1; }
if command -v shellcheck >/dev/null; then shellcheck .ci/run scripts/*.sh; fi
if command -v npm >/dev/null; then
    if [[ ! -x target/node/node_modules/.bin/prettier ]]; then
        npm install --silent --prefix target/node eslint@9 @eslint/js@9 globals@16 prettier@3.10.3
    fi
    target/node/node_modules/.bin/prettier --print-width 120 --check src/trace/page/*.js
    cp scripts/eslint.config.mjs target/node
    cat src/trace/page/*.js | (cd target/node && node_modules/.bin/eslint --stdin)
fi
python=(scripts benches/race examples/gpt2 tests/export)
ruff check --no-cache "${python[@]}" benches examples
# The same whether or not PyTorch is there.
mypy --cache-dir target/mypy --ignore-missing-imports --follow-imports skip --disallow-untyped-defs "${python[@]}"

if [[ ${1:-} == --all ]]; then
    cargo clippy --no-default-features --locked -- -D warnings
    cargo build --release --lib --bin upat --example gpt2 --locked
    command -v mdbook >/dev/null || micromamba create -qy -p "$PWD/target/mdbook" -c conda-forge mdbook
    PATH=$PATH:target/mdbook/bin mdbook build
    scripts/check_manual.py target/release
    scripts/check_onnx.py target/release/upat --device x86 --right 1700
    scripts/check_onnx.py target/release/upat --device cpu --right 1700
    scripts/check_models.py target/release/upat
    scripts/check_gpu_models.py target/release/upat
    scripts/check_card.sh target/release/upat --cpu --report target/card.md
    examples/gpt2/compare.py target/release/examples/gpt2
    scripts/check_released.sh
    scripts/check_oldest_rust.sh
    scripts/check_install.sh
    scripts/check_apple.sh
fi

# With --all these take the longest, so they come last.
cargo test --workspace --locked -- --nocapture
scripts/check_onnx.py target/debug/upat --device interp --right 1700
scripts/check_float8.py target/debug/upat interp cpu
