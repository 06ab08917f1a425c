#!/usr/bin/env bash
# Checks an NVIDIA card with the conformance suite, races PyTorch on it, and writes one report, within 10 minutes.
#
#     scripts/check_card.sh UPAT [--report card.md] [--cpu] [NAME ...]
#
# It builds and downloads nothing. It needs the binary UPAT, and PyTorch in `python3`, or in the one that PYTHON names.
set -euo pipefail

python=$(command -v "${PYTHON:-python3}") || { echo "${PYTHON:-python3} was not found; name a Python in PYTHON" >&2 && exit 1; }
# upat looks for NVIDIA's compilers in the wheels of each Python on the PATH, and PyTorch brings them.
PATH="$(dirname "$python"):$PATH"
exec "$python" -B "$(dirname "$0")/../benches/race/card.py" "$@"
