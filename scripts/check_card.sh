#!/usr/bin/env bash
# Checks an NVIDIA card with the conformance suite, and then races PyTorch on it. Arguments go to race.py.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=target/card
if [[ ! -x $tools/bin/python ]]; then python3 -m venv "$tools"; fi
"$tools/bin/pip" install --quiet --disable-pip-version-check numpy torch setuptools nvidia-cuda-nvrtc nvidia-nvjitlink
export PATH="$PWD/$tools/bin:$PATH"

cargo build --release --locked
target/release/upat selftest --device cuda
benches/race/race.py --upat target/release/upat --device cuda --peers eager,inductor "$@"
