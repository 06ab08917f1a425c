#!/usr/bin/env python3
"""Holds the casts of 8-bit floats to `ml_dtypes`, through files. The arguments are upat's binary and any devices."""

import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

KINDS = {"f8e4m3": ml_dtypes.float8_e4m3fn, "f8e5m2": ml_dtypes.float8_e5m2}
WIDER = {"f16": np.float16, "f32": np.float32}


def cast(x: np.ndarray, source: str, target: str, device: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.uop").write_text(f"fn main(x: {source}[n]) {{ {target}(x) }}")
        np.save(Path(folder, "x.npy"), x)
        flags = ["--device", device, "--input", "x=x.npy", "--output", "y.npy"]
        subprocess.run([Path(sys.argv[1]).resolve(), "run", "a.uop", *flags], cwd=folder, check=True, stdout=subprocess.PIPE)
        return np.load(Path(folder, "y.npy")).view((KINDS | WIDER)[target])


def check(x: np.ndarray, source: str, target: str, device: str) -> None:
    ours: np.ndarray = cast(x, source, target, device).astype(np.float64)
    theirs: np.ndarray = x.astype((KINDS | WIDER)[target]).astype(np.float64)
    same = np.where(np.isnan(theirs), np.isnan(ours), (ours == theirs) & (np.signbit(ours) == np.signbit(theirs)))
    if not same.all():
        sys.exit(f"on {device}, {target} of {source} {x[~same]} is {ours[~same]}, not {theirs[~same]}")


np.seterr(all="ignore")
for device in sys.argv[2:]:
    for name, kind in KINDS.items():
        every = np.arange(256, dtype=np.uint8).view(kind)
        finite = np.unique(every.astype(np.float32)[np.isfinite(every)])
        # With the next value past each end, so that the ties which overflow are there too.
        past = 2 * finite[-1] - finite[-2]
        steps = np.concatenate([[-past], finite, [past]])
        ties = (steps[1:] + steps[:-1]) / 2
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        edges = np.array([-np.inf, np.inf, 1e30, 1e-30], np.float32)
        check(np.concatenate([every.astype(np.float32), ties, *near, edges]), "f32", name, device)
        check(np.arange(65536, dtype=np.uint16).view(np.float16), "f16", name, device)
        for wider in WIDER:
            check(every, name, wider, device)
    print(f"{device}: each cast agrees with ml_dtypes")
