#!/usr/bin/env python3
"""Builds the export of each named example with CMake, checks it, and times it beside `upat bench`.

time_export.py target/release/upat mlp attention
"""

import ctypes
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def run(*words: object) -> str:
    return subprocess.run([str(word) for word in words], check=True, capture_output=True, text=True).stdout


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a huge page, as upat's own buffers do."""
    room: np.ndarray = np.empty(array.nbytes + (4 << 20), np.uint8)
    copy = room[-room.ctypes.data % (2 << 20) :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def compare(upat: str, name: str, folder: Path) -> str:
    source = Path(__file__).resolve().parent.parent / f"examples/{name}.uop"
    run(upat, "export", source, "--name", name, "-o", folder)
    run("cmake", "-S", folder, "-B", folder / "build")
    run("cmake", "--build", folder / "build")
    arrays: list[np.ndarray] = []
    flags = []
    for param, shape in re.findall(r"(\w+): f32(\[.*\])", (folder / f"{name}.h").read_text()):
        arrays.append(aligned(np.random.default_rng(len(arrays)).standard_normal(json.loads(shape), np.float32)))
        np.save(folder / param, arrays[-1])
        flags.append(f"--input={param}={folder / param}.npy")
    run(upat, "run", source, *flags, "--check", "-o", folder / "wanted.npy")
    wanted = np.load(folder / "wanted.npy")
    arrays.append(aligned(np.zeros_like(wanted)))
    function = ctypes.CDLL(str(folder / f"build/lib{name}.so"))[f"{name}_run"]
    args = [*(ctypes.c_void_p(array.ctypes.data) for array in arrays), None, ctypes.c_size_t(0)]

    def once() -> float:
        start = time.perf_counter()
        assert function(*args) == 0
        return (time.perf_counter() - start) * 1e6

    def bench() -> float:
        return json.loads(run(upat, "bench", source, *flags, "--json"))["median_us"]

    exported, own = map(min, zip(*[(statistics.median(once() for _ in range(100)), bench()) for _ in range(3)], strict=True))
    assert np.linalg.norm(arrays[-1] - wanted) <= 2e-5 * np.linalg.norm(wanted)
    return f"{name}: {exported:.0f} us, against {own:.0f} us: {own / exported:.0%} of the speed"


for example in sys.argv[2:]:
    with tempfile.TemporaryDirectory() as scratch:
        print(compare(sys.argv[1], example, Path(scratch)))
